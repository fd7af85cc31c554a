import threading

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import steps


def listed(rig):
    return {row.id: row.attention for row in rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions}


def test_the_list_shows_what_needs_input_first_and_quiet_sessions_settle(rig):
    rig.turn(steps(Call("AskUserQuestion", {"questions": [{"question": "Which?"}]})))
    rig.start([Reply("Hm.", stall=threading.Event())])
    rig.model.wait_for_request(2)
    rig.turn(["Done."])
    asking, working, done = rig.sessions
    assert listed(rig) == {asking: "needs_input", working: "working", done: "finished"}
    rows = rig.cli("sessions", "--here").stdout.splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [[asking, "needs"], [working, "running"], [done, "finished"]]
    rig.configure("[host]\nsettle_after_seconds = 0.001")
    assert listed(rig) == {asking: "needs_input", working: "working", done: "settled"}


def test_a_snooze_ends_at_its_time_or_when_a_person_answers(rig):
    rig.turn(steps(Call("AskUserQuestion", {"questions": [{"question": "Which?"}]}), "Done."))
    (session,) = rig.sessions
    assert "is hidden until" in rig.cli("sessions", "snooze", "tomorrow").stdout
    assert listed(rig) == {}
    assert [row["attention"] for row in rig.json("sessions", "list", "--here", "--all")] == ["snoozed"]
    assert "not a time to come" in rig.cli("sessions", "snooze", session, "2001-01-01").stderr
    rig.answer(rig.asked(), answers=("This.",))
    assert rig.idle().session.snoozed_until is None
    rig.client.call(p.SessionSnooze(session_id=session, until=1))
    assert listed(rig) == {session: "finished"}


def test_the_table_shows_the_latest_sessions_and_any_older_one_that_needs_a_person(own):
    own.turn(steps(Call("AskUserQuestion", {"questions": [{"question": "Which?"}]})))
    asking, forgotten, *latest = own.sessions[0], *(own.session() for _ in range(51))
    done = own.cli("sessions")
    assert [row.split()[0] for row in done.stdout.splitlines()[1:]] == [asking, *reversed(latest)]
    assert "There are older ones" in done.stderr
    assert len(own.json("sessions")) == 52
    assert own.json("sessions", "--limit", "51")[-1]["id"] == forgotten
