import threading
import time
from concurrent.futures import ThreadPoolExecutor

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.testing import Call, Reply
from tests.rig import bash, gated, is_alive, refusal, steps, until

HOUR = 3600


def lease(rig, session, seconds):
    rig.client.call(p.SessionLease(session_id=session, until=None if seconds is None else time.time() + seconds))


def test_a_lease_that_lapses_ends_the_turn_and_its_command(rig):
    lease(rig, session := rig.session(), HOUR)
    rig.start(steps(bash(gated()), "Done."), session=session)
    command = rig.started()
    rig.send("And then this.")
    lease(rig, session, 0.2)
    turn = rig.wait()
    assert (turn.status, turn.error.code, is_alive(command)) == ("failed", "lease_expired", False)
    assert (rig.snapshot().queue, len(rig.model.requests)) == ((), 1)


def test_nothing_runs_under_a_lapsed_lease_until_it_is_renewed_or_lifted(rig):
    lease(rig, session := rig.session(), -1)
    assert rig.turn(lambda _: "Done.", session=session).error.code == "lease_expired"
    assert rig.model.requests == []
    for seconds in (HOUR, None):
        lease(rig, session, seconds)
        assert rig.turn(session=session).status == "completed"


def test_a_leased_session_cannot_leave_an_automation_behind(rig):
    lease(rig, session := rig.session(), HOUR)
    arguments = {"action": "create", "prompt": "Again.", "every_seconds": HOUR, "new_session": True}
    assert rig.use("Automation", arguments, session=session).status != "ok"
    assert "Automation" not in rig.model.requests[0].tools


def test_a_copy_is_free_of_the_lease(rig):
    session = rig.start(lambda _: "Done.")
    rig.wait()
    lease(rig, session, -1)
    rig.client.call(p.SessionExport(session_id=session, path=str(rig.file("export"))))
    copy = rig.client.call(p.SessionImport(path=str(rig.file("export")), cwd=str(rig.workspace)))
    assert rig.turn(session=copy.id).status == "completed"


def test_a_host_that_starts_after_the_lapse_does_not_resume_the_turn(own):
    own.start([Reply(stall=threading.Event()), "Done."])
    own.model.wait_for_request(1)
    lease(own, own.sessions[-1], 1)
    lapse = time.time() + 1
    own.kill_host(keeper_too=True)
    until(lambda: time.time() > lapse, "the lapse")
    assert (own.wait().error.code, len(own.model.requests)) == ("lease_expired", 1)


def test_a_check_runs_once_for_its_id_in_the_sessions_sandbox(rig, tmp_path):
    session = rig.session(mode="auto")
    check = p.SessionCheck(session_id=session, command=f"echo ran >> runs; touch {tmp_path}/outside; echo red; exit 3")
    first, again = rig.client.call(check), rig.client.call(check)
    assert (first.exit_status, "\nred\n" in first.output, again) == (3, True, first)
    assert (rig.file("runs").read_text(), (tmp_path / "outside").exists()) == ("ran\n", False)


def test_a_check_that_needs_approval_runs_only_if_it_is_approved_and_has_a_sandbox(rig):
    def check(mode, approved):
        return rig.client.call(p.SessionCheck(session_id=rig.session(mode=mode), command="touch m", approved=approved))

    assert refusal(lambda: check("auto-edit", False)).code == "forbidden"
    assert check("auto-edit", True).exit_status == 0
    rig.without_a_sandbox()
    assert refusal(lambda: check("auto", True)).code == "forbidden"


def test_a_lapse_stops_child_agents_between_turns(rig):
    def script(request):
        if request.prompts[0] == "Help.":
            return Reply(calls=[bash(gated())])
        return steps(Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Help."}), "Waiting.")(
            request
        )

    lease(rig, session := rig.session(), HOUR)
    rig.start(script, session=session)
    command = rig.started()
    rig.next_event(p.TurnEnded)
    lease(rig, session, -1)
    until(lambda: rig.snapshot().session.status == "idle", "the tree to stop")
    assert ([agent.status for agent in rig.snapshot().agents], is_alive(command)) == (["cancelled"], False)


def test_a_check_waits_for_no_turn_and_ends_with_the_lease(rig):
    session = rig.start([Reply(stall=threading.Event())])
    assert refusal(lambda: rig.client.call(p.SessionCheck(session_id=session, command="true"))).code == "session_busy"
    rig.stop()
    lease(rig, session, HOUR)
    with BlockingClient(rig.root) as holder, ThreadPoolExecutor(1) as pool:
        check = pool.submit(holder.call, p.SessionCheck(session_id=session, command=gated()))
        rig.started()
        lease(rig, session, 0.1)
        assert check.result().status == "stopped"
