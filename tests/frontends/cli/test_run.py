import fcntl
import json
import os
import signal
import subprocess
import threading

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.pictures import picture, sent_images
from tests.rig import bash, gated, is_alive, steps, until


def test_the_answer_goes_to_stdout_and_progress_to_stderr(rig):
    rig.model.play([Reply("Looking.", [bash("echo \x1b[2J; exit 4")]), "The **answer**."])
    done = rig.cli("exec", "two", "--max-steps", "5", "words")
    assert (done.returncode, done.stdout) == (0, "The **answer**.\n")
    assert done.stderr.splitlines()[1:] == ["Looking.", r"• Bash echo \x1b[2J; exit 4", "  Exit status 4."]
    assert rig.model.requests[0].prompts == ["two words"]


def test_a_dash_adds_stdin_and_five_megabytes_work(rig):
    rig.model.play(["Read it."])
    text = "é line\n" * 700_000
    assert rig.cli("run", "Summarise:", "-", input="\ufeff" + text).stdout == "Read it.\n"
    assert rig.model.requests[0].prompts == [f"Summarise:\n\n{text}"]


@pytest.mark.e2e
def test_a_silent_pipe_on_stdin_is_given_up_on_with_a_message(rig):
    rig.model.play(["Done."])
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "w"):
        done = rig.cli("run", "Go.", stdin=stdin)
    assert done.stdout == "Done.\n" and "Nothing came on stdin in 3 s" in done.stderr


def test_json_prints_the_log_and_nothing_else(rig):
    rig.model.play(steps(bash("echo hi"), "a\u2028b"))
    lines = [json.loads(line) for line in rig.cli("run", "--json", "Go.").stdout.splitlines()]
    assert [line["seq"] for line in lines] == list(range(1, len(lines) + 1))
    assert (lines[-1]["type"], lines[-1]["outcome"]) == ("turn.ended", "completed")
    stored = rig.cli("watch", lines[0]["sessionId"][:8], "--json", "--no-follow", "--after", 2).stdout
    assert [json.loads(line) for line in stored.splitlines()] == lines[2:]


def test_continue_takes_this_folder_s_latest_session_with_its_settings(rig, tmp_path):
    rig.model.play(lambda _: "Yes.")
    rig.cli("run", "Older.")
    rig.cli("run", "Here.", "-m", "scripted/special", "--tools", "read, grep", "--mode", "ASK")
    rig.cli("run", "Elsewhere.", "-C", tmp_path)
    assert "ask" in rig.cli("run", "-c", "Again.").stderr
    last = rig.model.requests[-1]
    assert (last.prompts, last.body["model"], last.tools) == (["Here.", "Again."], "special", ["Read", "Grep"])


def test_an_image_is_attached(rig):
    rig.model.play(["A square."])
    rig.cli("run", "What is it?", "--image", rig.file("shot.png", picture((5, 5))))
    assert [image.size for image in sent_images(rig.model.requests[0])] == [(5, 5)]


@pytest.mark.parametrize(
    ("flags", "script", "status"),
    [
        ([], [Reply("No.", status=400)], 1),
        (["--mode", "ask"], steps(bash("touch m")), 3),
        (["--mode", "ask", "--on-approval", "deny"], steps(bash("touch m"), "Fine."), 0),
        (["--max-steps", "1"], steps(bash("true")), 4),
        (["--timeout", "0.2s"], [Reply(stall=threading.Event())], 4),
    ],
)
def test_the_exit_status_tells_how_the_turn_ended_and_wait_agrees(rig, flags, script, status):
    rig.model.play(script)
    assert (rig.cli("run", "Go.", *flags).returncode, rig.cli("wait").returncode) == (status, status)
    assert not rig.file("m").exists()


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["rnu", "x"], "Did you mean `moorage run`?"),
        (["fix the test"], "moorage run"),
        (["run"], "no prompt"),
        (["run", "x", "--tools", "Bsah"], "Did you mean Bash?"),
        (["run", "x", "-m", "nowhere/m"], "[connections.nowhere]"),
        (["run", "x", "-C", "missing"], "no folder"),
        (["run", "x", "-C", "~nobody-here"], "no folder"),
        (["run", "x", "--image", "missing.png"], "missing.png cannot be read"),
        (["run", "x", "--image", __file__], "not a PNG"),
        (["run", "x", "-c"], "has no session yet"),
        (["run", "x", "--session", "zz"], "No session's id starts with zz"),
        (["run", "x", "--ephemeral", "--detach"], "keeps nothing"),
        (["run", "x", "--goal", " "], "--goal needs a text"),
        (["sessions", "delete"], "required: SESSION"),
        (["answer", "zz", "allow"], "no interaction zz"),
        (["call", "host.status", "{"], "not valid JSON"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2_and_leaves_nothing(rig, words, says):
    done = rig.cli(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert says in done.stderr
    assert not rig.model.requests and not rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions


@pytest.mark.parametrize("flags", [["-m", "nowhere/m"], ["--image", __file__]], ids=["session", "turn"])
def test_a_run_that_is_refused_leaves_no_worktree(rig, flags):
    commit = "git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first"
    subprocess.run(commit, shell=True, cwd=rig.workspace, check=True)
    assert rig.cli("run", "Go.", "--worktree", *flags).returncode == 2
    assert not rig.client.call(p.WorktreeList()).worktrees


@pytest.mark.parametrize(("config", "says"), [("", "No model is configured"), ("mdoel = 1", "`mdoel`")])
def test_a_bad_configuration_gets_one_line_that_names_its_file(rig, config, says):
    rig.root.config.write_text(config)
    done = rig.cli("run", "Go.")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert says in done.stderr and str(rig.root.config) in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_turn(rig, number):
    rig.model.play(steps(bash(gated())))
    client = rig.spawn("run", "Go.")
    pid = rig.started()
    client.send_signal(number)
    assert client.wait() == 130
    assert not is_alive(pid)
    assert rig.json("sessions", "show")["turn"]["status"] == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_client_that_is_killed_or_hung_up_leaves_the_turn_running(rig, number):
    rig.model.play(steps(bash(gated()), "Finished."))
    client = rig.spawn("run", "Go.")
    rig.started()
    client.send_signal(number)
    client.wait()
    rig.file("go", "")
    assert rig.cli("wait").stdout == "Finished.\n"


def test_an_approval_can_be_given_from_another_shell(rig):
    rig.model.play(steps(bash("touch m"), "Made."))
    client = rig.spawn("run", "Go.", "--mode", "ask", "--on-approval", "wait")
    key = next(line for line in client.stderr if "moorage answer" in line).split()[-2]
    [row] = rig.json("pending")
    assert (row["id"], row["kind"], row["sessionId"]) == (key, "approval", rig.json("sessions", "show")["id"])
    assert "touch m" in rig.cli("pending").stdout
    assert rig.cli("answer", key, "alow").returncode == 2
    assert rig.cli("answer", key[:6], "Allow").returncode == 0
    assert (client.stdout.read(), client.wait(), rig.file("m").exists()) == ("Made.\n", 0, True)
    assert "already" in rig.cli("answer", key, "deny").stderr


def test_a_question_is_answered_by_an_option_s_number_or_in_words(rig):
    questions = [{"question": "Which?", "options": ["red", "blue"]}, {"question": "Why?"}]
    rig.model.play(steps(Call("AskUserQuestion", {"questions": questions}), "Thanks."))
    assert rig.cli("run", "Go.").returncode == 3
    key = rig.json("pending")[0]["id"]
    assert rig.cli("answer", key, "2").returncode == 2
    rig.cli("answer", key, "2", "it is calm")
    assert rig.cli("wait").stdout == "Thanks.\n"
    assert rig.model.requests[-1].results == ["Which?\nThe user answered: blue\n\nWhy?\nThe user answered: it is calm"]


def test_an_ephemeral_run_denies_approvals_and_leaves_nothing(own, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    own.model.play(steps(bash("touch m"), "Denied."))
    environment = own.environment | {"TMPDIR": str(scratch)}
    assert own.cli("run", "--ephemeral", "--mode", "ask", "Go.", env=environment).stdout == "Denied.\n"
    own.model.play(steps(bash("sleep 600 > /dev/null 2>&1 & echo $! $PPID > pids"), "Done."))
    assert own.cli("run", "--ephemeral", "--mode", "full", "Go.", env=environment).returncode == 0
    until(lambda: not any(map(is_alive, own.file("pids").read_text().split())))
    with own.file("held", "").open() as held:  # a pid from a sandbox says nothing outside it
        own.model.play(steps(bash("exec 3< held; flock 3 && { sleep 600 > /dev/null 2>&1 & } && touch up"), "Done."))
        assert own.cli("run", "--ephemeral", "Go.", env=environment).returncode == 0 and own.file("up").exists()
        fcntl.flock(held, fcntl.LOCK_EX)
    assert (list(scratch.iterdir()), list(own.root.path.iterdir())) == ([], [own.root.config])
    assert not own.file("m").exists()
