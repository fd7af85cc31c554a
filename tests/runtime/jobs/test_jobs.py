import base64
import contextlib
import re
import subprocess
import sys
from functools import partial

import pytest

from moorage import protocol as p
from moorage.root import Root, is_locked
from moorage.testing import Call, Reply
from tests.rig import FULL_MODE, bash, gated, is_alive, refusal, steps, until

pytestmark = pytest.mark.e2e

PYTHON = f"{sys.executable} -q"


def start(rig, command, mode=None, **arguments):
    """A job of the agent's, in a new session."""
    arguments = {"command": command, "run_in_background": True, **arguments}
    return rig.use("Bash", arguments, mode=mode).call_id


def type_into(rig, ref, text="", **arguments):
    return rig.use("WriteStdin", {"ref": ref, "input": text, **arguments}, session=rig.sessions[-1])


def read_until(rig, ref, wanted):
    return until(lambda: wanted in (text := type_into(rig, ref, wait_ms=50).text) and text, wanted)


def typed_by_a_person(rig, command, *, mode=None, **options):
    return rig.client.call(p.JobStart(session_id=rig.session(mode=mode), command=command, **options)).id


def ended(rig):
    with contextlib.closing(rig.client.follow(rig.sessions[-1], after=0)) as items:
        return next(item.job for item in items if isinstance(item, p.JobChanged) and not item.job.is_running)


def news(rig):
    """All that the model was told of jobs, apart from the results of its calls."""
    messages = [event.text for event in rig.events(p.UserMessage) if event.origin == "job"]
    return messages + [event.text for event in rig.events(p.HostNotice) if event.topic.startswith("job")]


def test_an_agent_drives_the_python_repl_across_a_host_restart(own):
    lines = [
        "import os, time; total = 40\n",
        "total += 1; open('started', 'a').write('1'); exec('while not os.path.exists(\"go\"): time.sleep(0.01)')\n",
        "print('the total is', total + 1); exit(3)\n",
    ]

    def script(request):
        if not request.results:
            return Reply(calls=[bash(PYTHON, pty=True)])
        if (step := len(request.results) - 1) == len(lines):
            return "Done."
        ref = re.search(r"ref (\w+)", request.results[0])[1]
        return Reply(
            calls=[Call("WriteStdin", {"ref": ref, "input": lines[step], "wait_ms": [None, 1500, 30_000][step]})]
        )

    own.start(script, mode="auto")
    own.started()
    before = own.kill_host()
    own.file("go", "")
    assert own.wait().status == "completed"
    assert own.status().host_epoch != before.host_epoch
    results = own.events(p.ToolFinished)
    assert [result.status for result in results] == ["ok"] * 4
    assert ">>> import os, time; total = 40" in results[-1].text
    assert "\nthe total is 42\n" in results[-1].text
    assert results[-1].text.endswith("[The job exited with status 3.]")
    assert (own.file("started").read_text(), news(own)) == ("1", [])


@pytest.mark.parametrize("away", ["idle", "killed"])
def test_an_exit_brings_the_host_back_and_wakes_the_agent_once(own, away):
    own.configure("[host]\nidle_exit_seconds = 0.4" if away == "idle" else "")
    start(own, f"{gated()}; echo built; exit 2")
    own.started()
    own.model.play(["I saw it."])
    if away == "killed":
        own.kill_host()
    own.client.close()
    until(lambda: not is_locked(own.root.host_lock), "the host to go")
    asked = len(own.model.requests)
    own.file("go", "")
    until(lambda: len(own.model.requests) > asked, "the agent to be woken")
    assert own.wait().answer == "I saw it."
    [text] = news(own)
    assert "exited with status 2" in text
    assert text.endswith("\nbuilt")


def test_a_job_that_is_lost_with_the_keeper_is_ended_and_never_run_again(own):
    ref = start(own, f"echo so far; trap '' HUP; {gated()}", pty=True)
    pid = own.started()
    query = p.JobQuery(session_id=own.sessions[-1], job_id=ref)
    until(lambda: own.client.call(query).data == b"so far\r\n", "the keeper to read the output")
    own.model.play(["I will check."])
    own.kill_host(keeper_too=True)
    job = ended(own)
    assert (job.status, job.output) == ("unknown", "so far")
    assert own.wait().answer == "I will check."
    until(lambda: not is_alive(pid), "the job to end")
    assert own.started() == pid


def test_pty_data_comes_in_frames_with_their_own_sequence_and_a_client_can_type(rig):
    job, session = typed_by_a_person(rig, "read name; stty size; echo hello $name", pty=True), rig.sessions[-1]
    about = {"session_id": session, "job_id": job}
    with rig.wire() as wire:
        wire.call("subscription.open", sessionId=session, after=rig.snapshot().session.last_seq)
        rig.client.call(p.JobResize(columns=50, rows=7, **about))
        for _ in range(2):
            rig.client.call(p.JobWrite(command_id=job, input="wor", **about))
        frames = [wire.read()]
        assert refusal(lambda: rig.client.call(p.JobWrite(command_id=job, input="x", **about))).code == "conflict"
        rig.client.call(p.JobWrite(input="ld\r", **about))
        while frames[-1]["kind"] == "subscription.pty":
            frames.append(wire.read())
    assert [frame["sequence"] for frame in frames] == list(range(1, len(frames) + 1))
    assert frames.pop()["event"]["job"]["status"] == "exited"
    assert [frame["ptySequence"] for frame in frames] == list(range(1, len(frames) + 1))
    data = b""
    for frame in frames:
        assert (frame["jobId"], frame["startOffset"]) == (job, len(data))
        data += base64.b64decode(frame["data"])
    output = rig.client.call(p.JobQuery(**about))
    assert data == output.data == b"world\r\n7 50\r\nhello world\r\n"
    assert (output.end_offset, output.columns, output.rows) == (len(data), 50, 7)
    assert rig.client.call(p.JobWrite(command_id=job, input="wor", **about)) == p.Done()
    assert "has ended" in refusal(lambda: rig.client.call(p.JobWrite(input="wor", **about))).message


def test_what_a_person_ran_wakes_nobody_and_is_told_once_with_the_next_request(rig):
    typed_by_a_person(rig, "cat; echo mine; touch ../outside", mode="auto")
    assert not ended(rig).is_confined
    assert (rig.model.requests, rig.workspace.with_name("outside").exists()) == ([], True)
    for _ in range(2):
        rig.turn(["Done."], session=rig.sessions[-1])
    [text] = news(rig)
    assert text.startswith("The user ran `cat; echo mine")
    assert text.endswith("\nmine")


def test_a_shell_in_the_sandbox_has_job_control_and_a_stop_ends_all_that_it_started(rig):
    ref = start(rig, "PS1='> ' exec bash --norc", "auto", pty=True)
    type_into(rig, ref, "(trap '' HUP TERM; exec flock held sleep 999) & touch running; sleep 999\n", wait_ms=0)
    until(rig.file("running").exists)
    type_into(rig, ref, keys=["Ctrl-C"])
    type_into(rig, ref, "echo $((6 * 7))", keys=["enter"], wait_ms=0)
    assert "no job control" not in read_until(rig, ref, "\n42\n")
    until(lambda: is_locked(rig.file("held")))
    assert rig.use("StopBackgroundTask", {"ref": ref}, session=rig.sessions[-1]).text.endswith("[The job was stopped.]")
    until(lambda: not is_locked(rig.file("held")), "its child to end")
    assert news(rig) == []


def test_a_job_with_no_terminal_reads_its_input_and_each_part_of_its_output_is_shown_once(rig):
    ref = start(rig, "cat -n")
    assert type_into(rig, ref, "one\n").text == "     1\tone\n[The job is still running.]"
    assert type_into(rig, ref).text == "[No new output.]\n[The job is still running.]"
    last = type_into(rig, ref, "two\n", keys=["Ctrl-D"], wait_ms=30_000)
    assert last.text == "     2\ttwo\n[The job exited with status 0.]"
    assert "Nothing was typed: the job has ended" in type_into(rig, ref, "three\n").text
    assert "there is no job 'nope'" in type_into(rig, "nope").text
    assert news(rig) == []


def test_a_terminal_command_that_ends_by_itself_is_an_ordinary_call(rig):
    result = rig.use("Bash", {"command": r"test -t 0 && printf '10%%\r\033[31m100%%\n'; exit 1", "pty": True})
    assert (result.text, rig.snapshot().jobs) == ("100%\n[Exit status 1.]", ())


@pytest.mark.parametrize(
    ("began", "now", "outcome"),
    [
        ("auto", "auto", "ok"),
        ("auto", "auto-edit", "ask"),
        ("auto", "read-only", "error"),  # in these the job has been stopped
        ("read-only", "read-only", "ok"),
        ("full", "auto", "error"),
    ],
)
def test_typing_is_judged_by_the_mode_now_and_by_what_the_job_can_do(rig, began, now, outcome):
    rig.configure('[permissions]\nallow = ["Bash"]')
    ref = start(rig, "sh", began)
    rig.client.call(p.SessionConfigure(session_id=rig.sessions[-1], mode=now))
    rig.once(lambda snapshot: snapshot.jobs[0].is_running == (outcome != "error"))
    rig.turn(
        [Reply(calls=[Call("WriteStdin", {"ref": ref, "input": "touch m\n", "wait_ms": 0})]), "Done."],
        session=rig.sessions[-1],
        mode=now,
    )
    assert ("ask" if rig.snapshot().interactions else rig.events(p.ToolFinished)[-1].status) == outcome
    assert outcome == "ok" or not rig.file("m").exists()


def test_a_deny_rule_holds_for_what_is_typed_even_in_pieces(rig):
    rig.configure('[permissions]\ndeny = ["Bash(touch *)"]')
    ref = start(rig, "sh")
    assert type_into(rig, ref, "true; tou", wait_ms=0).status == "ok"
    assert type_into(rig, ref, "x\x7fch m", keys=["Enter"]).status == "denied"
    assert not rig.file("m").exists()


def test_a_stop_of_the_turn_spares_jobs_and_a_stop_of_the_session_ends_them_quietly(rig):
    rig.start(steps(bash(gated(), run_in_background=True), bash("touch second; sleep 999"), "Done."))
    pid = rig.started()
    until(rig.file("second").exists)
    rig.stop()
    assert is_alive(pid)
    assert rig.cli("stop").stdout == "Stopped.\n"
    assert (ended(rig).status, is_alive(pid), news(rig)) == ("stopped", False, [])


def left_behind(name):
    """It holds a lock for as long as it lives, and only SIGKILL ends it."""
    child = f"trap '' TERM; exec flock {name} sh -c 'touch {name}.up; exec sleep 999'"
    return bash(f"({child}) & until [ -e {name}.up ]; do sleep 0.01; done")


@pytest.mark.parametrize(
    ("mode", "ending"),
    [("auto", partial(p.TurnStop, withdraw_queued=True)), ("full", p.SessionArchive), ("full", p.SessionDelete)],
)
def test_what_a_command_left_behind_ends_with_its_stopped_turn_or_with_its_session(rig, mode, ending):
    rig.turn([Reply(calls=[left_behind("theirs")]), "Done."], mode=mode)
    rig.turn([Reply(calls=[left_behind("earlier")]), "Done."], mode=mode)
    other, session = rig.sessions
    rig.start([Reply(calls=[left_behind("stopped"), bash(gated())])], session=session)
    rig.started()
    rig.stop()
    until(lambda: not is_locked(rig.file("stopped")), "what the stopped turn left to end")
    assert is_locked(rig.file("earlier"))
    rig.client.call(ending(session_id=session))
    until(lambda: not is_locked(rig.file("earlier")), "what an earlier turn left to end")
    assert is_locked(rig.file("theirs"))
    rig.client.call(p.SessionDelete(session_id=other))


def test_ending_a_session_spares_the_commands_of_its_copy_in_another_root(rig, tmp_path):
    rig.turn(steps(bash("echo $MOORAGE_COMMAND > mark"), "Done."))
    mark = rig.file("mark").read_text().strip()
    marks = (mark.replace(rig.root.tag, Root(tmp_path / "copy").tag), mark)
    theirs, ours = (subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"MOORAGE_COMMAND": m}) for m in marks)
    with theirs, ours:
        rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))
        until(lambda: ours.poll() is not None, "this root's process to end")
    assert theirs.returncode == 0


def test_deleting_a_session_ends_its_jobs(rig):
    start(rig, gated())
    pid = rig.started()
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))
    until(lambda: not is_alive(pid), "the job to end")


def test_a_stopped_terminal_s_processes_have_time_to_clean_up_though_its_shell_dies_at_once(rig):
    rig.file("tidy.sh", f"trap '' HUP; trap 'sleep 0.05; touch tidied; exit' TERM; {gated()}")
    ref = start(rig, "sh tidy.sh; echo never", mode="auto", pty=True)
    rig.started()
    rig.use("StopBackgroundTask", {"ref": ref}, session=rig.sessions[-1])
    assert rig.file("tidied").exists()


def test_a_flood_is_capped_and_its_end_is_kept(rig):
    typed_by_a_person(rig, "yes | head -c 20000000; echo last")
    job = ended(rig)
    output = rig.client.call(p.JobQuery(session_id=rig.sessions[-1], job_id=job.id))
    assert (output.end_offset, output.data[-7:], job.output[-6:]) == (20_000_005, b"y\nlast\n", "y\nlast")
    assert len(job.output) < 21_000


@pytest.mark.settings(FULL_MODE)
def test_a_key_is_masked_in_the_file_and_the_frames_though_it_is_printed_in_pieces(rig):
    rig.environment["OPENAI_API_KEY"] = "sk-made-up-for-this-test"
    ref = start(rig, "printf ${OPENAI_API_KEY:0:9}; read -s; echo ${OPENAI_API_KEY:9}; read", pty=True)
    type_into(rig, ref, "\n", wait_ms=0)
    read_until(rig, ref, "[secret]")
    output = rig.client.call(p.JobQuery(session_id=rig.sessions[-1], job_id=ref)).data
    assert output == (rig.root.outputs / rig.sessions[-1] / f"{ref}.log").read_bytes() == b"[secret]\r\n"


def test_a_time_limit_ends_a_job_and_wakes_the_agent(rig):
    rig.model.play(
        lambda request: (
            "Done." if request.results else Reply(calls=[bash("sleep 999", run_in_background=True, timeout_ms=50)])
        )
    )
    rig.start()
    assert ended(rig).status == "timeout"
    rig.wait()
    assert ["was ended at its time limit" in text for text in news(rig)] == [True]


def test_the_command_line_lists_shows_types_and_stops(rig):
    job = typed_by_a_person(rig, "read line; echo got $line; sleep 999", pty=True)
    assert [(row["id"], row["status"]) for row in rig.json("jobs", "list")] == [(job, "running")]
    rig.cli("jobs", "send", job[:6], "this")
    until(lambda: rig.cli("jobs", "show", job).stdout == "this\ngot this\n")
    assert rig.cli("jobs", "stop", job).stdout == "Stopped.\n"
    assert rig.cli("jobs", "show", job).stderr == "The job was stopped.\n"
