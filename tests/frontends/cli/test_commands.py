import json
import os

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.rig import bash, gated, is_alive, steps


def test_detach_send_withdraw_and_wait_drive_a_session_from_a_script(rig):
    rig.model.play([Reply(calls=[bash(gated())]), "One.", "Two."])
    session = rig.cli("run", "--detach", "First.").stdout.strip()
    rig.started()
    assert rig.cli("run", "--session", session, "Too soon.").returncode == 1
    key = f"key-{session}"
    assert [rig.cli("send", name, "Second.", "--id", key).stdout for name in (session, session[:8])] == [f"{key}\n"] * 2
    assert "different command" in rig.cli("send", session, "Other.", "--id", key).stderr
    rig.cli("send", "--steer", "-", input="Steer.")
    rig.cli("withdraw", rig.cli("send", "Never.").stdout.strip())
    waiting = rig.spawn("wait", session)
    rig.file("go", "")
    assert waiting.communicate()[0] == "Two.\n"
    assert rig.model.requests[-1].prompts == ["First.", "Steer.", "Second."]


def test_stop_ends_the_turn_and_hands_back_what_was_queued(rig):
    rig.start(steps(bash(gated())))
    pid = rig.started()
    rig.send("Queued work.")
    done = rig.cli("stop")
    assert (done.stdout, done.stderr) == ("Stopped.\n", "Withdrawn: Queued work.\n")
    assert not is_alive(pid)
    assert (rig.cli("wait").returncode, rig.cli("stop").stdout) == (130, "Nothing was running.\n")


def test_sessions_are_listed_shown_archived_and_deleted(rig):
    rig.turn(steps(bash("true"), "All \x1b[31mdone."), "Tidy the\nREADME")
    session = rig.sessions[-1]
    [row] = rig.json("sessions", "list", "--here")
    assert (row["id"], row["title"], row["status"], row["cwd"]) == (
        session,
        "Tidy the README",
        "idle",
        str(rig.workspace),
    )
    assert session in rig.cli("sessions").stdout
    assert rig.cli("sessions", "show").stdout.endswith("> Tidy the\n> README\n• Bash true\nAll \\x1b[31mdone.\n")
    rig.cli("sessions", "archive")
    assert rig.json("sessions", "--here") == []
    assert len(rig.json("sessions", "--here", "--all")) == 1
    newer = rig.session()
    assert rig.cli("sessions", "archive", "--undo").stdout == f"Restored {session}.\n"
    rig.cli("sessions", "delete", session[:6])
    assert [row.id for row in rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions] == [newer]


def test_watch_waits_for_a_host_that_was_stopped_and_misses_nothing(own):
    session = own.session()
    watcher = own.spawn("watch", "--json")
    assert json.loads(watcher.stdout.readline())["seq"] == 1
    own.cli("host", "stop")
    assert own.json("host", "status")["state"] == "stopped"
    own.turn(["Back."], session=session)
    assert [json.loads(watcher.stdout.readline())["seq"] for _ in range(7)] == list(range(2, 9))


def test_call_sends_any_operation(rig):
    made = json.loads(rig.cli("call", "session.create").stdout)
    found = json.loads(rig.cli("call", "session.query", json.dumps({"sessionId": made["id"]})).stdout)
    assert found["session"]["cwd"] == str(rig.workspace)
    assert "turn.start" in json.loads(rig.cli("call", "schema").stdout)["operations"]


def test_help_whose_reader_has_left_ends_quietly(rig):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stdout:
        assert rig.cli("-h", stdout=stdout).stderr == ""


@pytest.mark.e2e
def test_the_demo_says_that_its_model_is_scripted_and_survives_the_kill(own):
    own.root.config.unlink()
    done = own.cli("demo")
    assert done.returncode == 0
    for line in ("uses a scripted model", "kills the host", "a new host", "2 test runs, and 2 happened", "now pass"):
        assert line in done.stderr


@pytest.mark.e2e
def test_the_demo_uses_a_configured_model_and_reports_its_failure_honestly(own):
    own.model.play(["I fixed it."])
    done = own.cli("demo")
    assert (done.returncode, done.stdout) == (1, "I fixed it.\n")
    assert "uses your model" in done.stderr and "still fail" in done.stderr
