"""Where a remote caller may work, and what becomes of its work when the owner raises a mode or revokes it."""

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.gateway.site import as_caller, paired
from tests.rig import bash, gated, refusal, steps


@pytest.fixture
def phone(rig):
    _, pairing = paired(rig, "auto")
    with as_caller(rig, "auto", pairing) as client:
        client.pairing = pairing
        yield client


def test_a_caller_works_only_in_projects_that_the_owner_has_used(rig, phone):
    for name in ("used/.git/HEAD", "used/lib/a", "other/.git/HEAD"):
        rig.file(name, "")

    def create(name):
        return phone.call(p.SessionCreate(cwd=str(rig.file(name))))

    rig.session()
    assert "no project that the owner has used" in refusal(lambda: create("used")).message
    rig.session(cwd=str(rig.file("used/lib")))
    assert create("used").mode == "auto"
    assert refusal(lambda: create("other")).code == "forbidden"


@pytest.mark.parametrize("steer", [False, True])
def test_a_caller_s_queued_message_runs_within_its_access_after_the_session_is_raised(rig, phone, steer):
    outside = rig.file("../outside")
    script = [Reply(calls=[bash(gated())]), *["Done."] * (not steer), Reply(calls=[bash(f"touch {outside}")]), "Done."]
    session = rig.start(script, mode="auto")
    rig.started()
    phone.call(p.MessageSend(session_id=session, text="Next.", steer=steer))
    rig.client.call(p.SessionConfigure(session_id=session, mode="full"))
    rig.file("go", "")
    assert rig.idle().session.mode == "auto" and len(rig.events(p.ToolFinished)) == 2 and not outside.exists()
    assert any("back in auto mode" in warning.text for warning in rig.events(p.HostWarning))


def test_raising_the_mode_pauses_a_caller_s_goal_until_the_owner_resumes_it(rig, phone):
    session = rig.session(mode="auto")
    rig.model.play(steps(bash(gated()), "Done."))
    phone.call(p.GoalSet(session_id=session, condition="It is done", check="true"))
    rig.started()
    rig.client.call(p.SessionConfigure(session_id=session, mode="full"))
    assert "set with auto access" in rig.snapshot().goal.reason
    rig.client.call(p.GoalResume(session_id=session))
    assert rig.snapshot().goal.is_active


def test_revoking_a_device_stops_its_work_and_pauses_its_automations_and_leaves_the_owner_s(rig, phone):
    theirs, ours = rig.session(mode="auto"), rig.session(mode="auto")
    later = Call("Automation", {"action": "create", "prompt": "Again.", "after_seconds": 9000})
    rig.model.play(steps(later, bash("sleep 300", run_in_background=True), bash(gated()), "Done."))
    phone.call(p.TurnStart(session_id=theirs, text="Go."))
    rig.started()
    rig.start(session=ours)
    rig.once(lambda snapshot: snapshot.jobs, ours)
    phone.call(p.MessageSend(session_id=ours, text="And this."))
    rig.client.call(p.PairingRevoke(pairing_id=phone.pairing.id))
    assert rig.wait(theirs).status == "cancelled"
    rig.once(lambda snapshot: snapshot.jobs[0].status == "stopped", theirs)
    kept = rig.snapshot(ours)
    assert (kept.turn.status, kept.queue, kept.jobs[0].status) == ("running", (), "running")
    made = [rig.client.call(p.AutomationList(session_id=session)).automations[0] for session in (theirs, ours)]
    assert [automation.status for automation in made] == ["paused", "active"] and "revoked" in made[0].reason
    for automation in made:
        rig.client.call(p.AutomationDelete(automation_id=automation.id))
