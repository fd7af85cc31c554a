import contextlib
import json
import os
import signal
import subprocess
import threading
from functools import partial

import apsw
import pytest

from moorage import protocol as p
from moorage.processes import start_time
from moorage.store.log import session_key
from moorage.testing import Call, Reply
from tests.pictures import picture
from tests.rig import bash, gated, is_alive, refusal, steps, until


def test_with_no_client_the_keeper_restarts_the_host_and_the_model_gets_the_real_result(own):
    assert own.spawn("host", "start").wait() == 0  # so that the hosts and the keeper start in the ordinary way
    own.start(steps(bash(f"echo before; {gated()}; echo after; exit 7"), "Finished."))
    pid = own.started()
    old = own.kill_host()
    assert is_alive(pid)
    own.file("go", "")
    assert own.model.wait_for_request(2).results == ["before\nafter\n[Exit status 7.]"]
    assert own.wait().answer == "Finished."
    assert (own.started(), own.status().keeper_pid) == (pid, old.keeper_pid)


def test_an_idle_host_that_is_killed_is_not_restarted(own):
    own.turn(["Done."])
    until(lambda: own.status().running_sessions == 0)
    old = own.kill_host()
    until(lambda: not is_alive(old.keeper_pid))
    assert own.json("host", "status")["state"] == "stopped"


def test_a_time_limit_keeps_counting_while_there_is_no_host(own):
    own.start(steps(bash(gated(), timeout_ms=1500), "Gave up."))
    pid = own.started()  # None if the limit has passed already
    own.stop_host()
    until(lambda: not (pid and is_alive(pid)), "the command to end")
    own.wait()
    assert "Timed out" in own.model.requests[-1].results[0]


def test_a_cut_stream_is_asked_for_again_and_an_attached_run_prints_only_the_whole_answer(own):
    own.model.play([Reply("A false start", stall=threading.Event()), "The answer."])
    own.status()
    client = own.spawn("run", "Go.")
    own.model.wait_for_request(1)
    own.kill_host()
    assert client.communicate()[0] == "The answer.\n"
    assert own.model.requests[0].raw == own.model.requests[1].raw
    attempts = own.events(p.ModelFinished, own.json("sessions", "show")["id"])
    assert [attempt.status for attempt in attempts] == ["interrupted", "ok"]


@pytest.mark.parametrize("keeper_too", [False, True])
def test_attached_clients_carry_on_with_no_gap_and_no_duplicate(own, keeper_too):
    own.model.play(steps(bash(gated()), "Done."))
    own.status()
    running = own.spawn("run", "--json", "Go.")
    own.started()
    watching = own.spawn("watch", "--json")
    watched = [watching.stdout.readline()]
    own.kill_host(keeper_too=keeper_too)
    own.file("go", "")
    lines = running.communicate()[0].splitlines(keepends=True)
    assert [json.loads(line)["seq"] for line in lines] == list(range(1, 16))
    assert watched + [watching.stdout.readline() for _ in lines[1:]] == lines


@pytest.mark.parametrize("call", [bash("touch m"), Call("AskUserQuestion", {"questions": [{"question": "Well?"}]})])
def test_the_queue_and_open_interactions_survive_with_their_ids(own, call):
    own.start([Reply(calls=[call]), "One.", "Two."], mode="ask")
    asked = own.asked()
    later = own.send("Later.")
    own.send("Steer.", steer=True)
    before = own.snapshot()
    own.kill_host(keeper_too=True)
    assert own.snapshot() == before
    own.answer(asked, answers=("Yes.",) * len(asked.questions))
    assert own.wait(turn=later).answer == "Two."
    assert own.model.requests[-1].prompts == ["Do it.", "Steer.", "Later."]


@pytest.mark.parametrize("host_too", [False, True])
def test_when_the_keeper_dies_the_outcome_is_unknown_and_the_command_is_ended_not_repeated(own, host_too):
    own.start([Reply(calls=[bash(f"echo so far; {gated()}")]), Reply(calls=[bash("echo next")]), "Done."])
    pid = own.started()
    own.next_event(p.Delta)
    own.kill_host(keeper_too=True) if host_too else os.kill(own.status().keeper_pid, signal.SIGKILL)
    assert own.wait().status == "completed"
    unknown, following = own.events(p.ToolFinished)
    assert unknown.status == "unknown" and unknown.text.startswith("so far\n[The outcome is unknown")
    assert (following.text, own.started()) == ("next\n", pid)
    until(lambda: not is_alive(pid))


def test_a_leftover_record_never_ends_another_process_with_the_same_pid(own):
    own.root.create()
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        (own.root.commands / "old").write_text(f"{stranger.pid} {start_time(stranger.pid)}0")
        own.status()
        is_spared = stranger.poll() is None
        stranger.kill()
    assert is_spared and not any(own.root.commands.iterdir())


@pytest.mark.parametrize("allow", [True, False])
def test_a_turn_cut_off_long_ago_waits_for_a_person(own, allow):
    own.start([Reply(stall=threading.Event()), "Resumed."])
    own.model.wait_for_request(1)
    own.configure("[host]\nresume_within_seconds = 0.001")
    own.kill_host(keeper_too=True)
    assert own.cli("wait").returncode == 3
    asked = own.asked()
    assert (asked.kind, len(own.model.requests)) == ("resume", 1)
    own.cli("answer", asked.id, "allow" if allow else "deny")
    assert own.wait().status == ("completed" if allow else "cancelled")


def test_a_command_that_is_still_running_is_not_stale_however_long_it_takes(own):
    own.configure("[host]\nresume_within_seconds = 0.001")
    own.start(steps(bash(gated()), "Done."))
    own.started()
    own.kill_host()
    assert own.snapshot().interactions == ()


def test_a_session_that_keeps_killing_the_host_is_set_aside_and_the_others_go_on(own):
    def script(request):
        if request.prompts == ["Poison."]:
            os.kill(int(own.root.host_lock.read_text()), signal.SIGKILL)
            return Reply(cut=True)
        return "Done." if request.results else Reply(calls=[bash(gated())])

    innocent = own.start(script, "Work.")
    own.started()
    done = own.cli("run", "Poison.")
    assert done.returncode == 1 and "is set aside. The host died 6 times" in done.stderr
    own.file("go", "")
    assert own.wait(innocent).status == "completed"
    [poison] = [row["id"] for row in own.json("sessions", "list") if row["status"] == "set_aside"]
    assert poison in own.cli("doctor").stdout
    assert "6 times" in own.json("sessions", "show", poison)["reason"]
    own.model.play(["Cured."])
    own.cli("sessions", "retry", poison)
    assert own.cli("wait", poison).stdout == "Cured.\n"


def test_crashes_with_progress_between_them_never_set_a_session_aside(own):
    kill = bash(f"kill -9 $(cat {own.root.host_lock}); echo $RANDOM$RANDOM")
    assert own.turn(steps(*[kill] * 7, "Survived.")).answer == "Survived."


def test_a_damaged_session_is_set_aside_with_its_reason_and_the_others_go_on(own):
    damaged = {}
    for damage in ("UPDATE events SET body = x'7a00'", "UPDATE events SET body = 'p{}'", "DELETE FROM events"):
        damaged[own.start(steps(bash("touch m"), "Done."), mode="ask")] = damage
        own.asked()
    sound = own.start(steps(bash(gated()), "Done."))
    own.started()
    own.stop_host()
    with contextlib.closing(apsw.Connection(str(own.root.database))) as db:
        for session, damage in damaged.items():
            db.execute(f"{damage} WHERE session = ? AND seq = 3", (session_key(db, session),))
    own.file("go", "")
    for session in damaged:
        assert "event 3" in refusal(partial(own.snapshot, session)).message
    assert own.wait(sound).status == "completed"
    statuses = {row["id"]: row["status"] for row in own.json("sessions", "list")}
    assert statuses == dict.fromkeys(damaged, "set_aside") | {sound: "idle"}
    report = own.cli("doctor").stdout
    for session in damaged:
        assert f"sessions delete {session}" in report
        own.client.call(p.SessionDelete(session_id=session))
    assert own.cli("doctor").returncode == 0


def test_a_damaged_row_beside_the_events_harms_no_other_session_and_doctor_finds_it(own):
    own.model.play(steps(bash("touch m"), "Done."))
    asked = []
    for images in ((), (picture((4, 4)),), ()):
        own.start(mode="ask", images=images)
        asked.append(own.asked())
    bad_interaction, bad_image, sound = asked
    own.stop_host()
    with contextlib.closing(apsw.Connection(str(own.root.database))) as db:
        for table in ("interactions", "blobs"):
            db.execute(f"UPDATE {table} SET body = x'7a00' WHERE rowid = 1")
    assert own.cli("answer", sound.id, "allow").returncode == 0
    report = own.cli("doctor").stdout
    assert all(f"The log of {bad.session_id} is damaged" in report for bad in (bad_interaction, bad_image))
    own.answer(bad_image)
    assert refusal(lambda: own.wait(bad_image.session_id)).code == "session_set_aside"
