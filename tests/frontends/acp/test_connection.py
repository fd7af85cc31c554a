"""Bad input, cancels, and the end of the editor or the host."""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.acp.rpc import MAX_LINE_BYTES
from moorage.frontends.acp.session import CANCEL_SECONDS
from moorage.root import is_locked
from moorage.testing import Reply
from tests.frontends.acp.editor import failure, statuses, stop_reason, text
from tests.rig import PATIENCE, bash, gated, is_alive, steps, until

pytestmark = pytest.mark.e2e

INITIALIZE = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}}


def run_gated(editor):
    editor.new()
    prompting = editor.start(steps(bash("echo kept"), bash(gated()), "Done."))
    return prompting, editor.rig.started()


def exchange(child, method, **params):
    print(
        json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=child.stdin, flush=True
    )
    return None if method == "session/prompt" else json.loads(child.stdout.readline())["result"]


def test_bad_lines_in_mid_turn_get_errors_and_the_turn_goes_on(rig, editor):
    prompting, _ = run_gated(editor)
    wrong = [
        (b"{not json", None, -32700),
        (b"\xff\xfe\x00", None, -32700),
        (b"[" * 100_000, None, -32700),
        (b"[]", None, -32600),
        (b" " * (MAX_LINE_BYTES + 1), None, -32600),
        (INITIALIZE | {"jsonrpc": "1.0", "id": "a"}, "a", -32600),
        (INITIALIZE | {"id": 1.5}, None, -32600),
        ({"jsonrpc": "2.0", "id": "b"}, "b", -32600),
        ({"jsonrpc": "2.0", "id": "c", "method": "session/nonesuch"}, "c", -32601),
        ({"jsonrpc": "2.0", "id": "d", "method": "session/new", "params": {"cwd": 1}}, "d", -32602),
    ]
    harmless = [b"", b"\r", {"jsonrpc": "2.0", "method": "_news"}, {"jsonrpc": "2.0", "id": 99, "result": {}}]
    for line in [*harmless, *(line for line, _, _ in wrong)]:
        editor.write(line)
    editor.until(lambda: any(line.get("id") == "d" for line in editor.lines))
    assert [(line["id"], line["error"]["code"]) for line in editor.lines if "error" in line] == [w[1:] for w in wrong]
    rig.file("go", "")
    assert stop_reason(prompting) == "end_turn"


def test_stdout_carries_only_the_protocol_and_initialize_needs_no_host(own):
    stray = "import sys, moorage.frontends.cli.main as m; sys.setprofile(lambda f, *_: "
    stray += "f.f_code.co_name == '_initialize' and print('stray', flush=True)); m.main()"
    lines = own.file(
        "in", b"\xef\xbb\xbf" + json.dumps(INITIALIZE).encode() + b"\r\n\n" + json.dumps(INITIALIZE).encode()
    )
    with lines.open() as given:
        done = own.cli("-c", stray, "acp", program=sys.executable, stdin=given)
    assert [json.loads(line)["result"]["protocolVersion"] for line in done.stdout.splitlines()] == [1, 1]
    assert done.returncode == 0 and "stray" in done.stderr and not is_locked(own.root.host_lock)


def test_a_cancel_ends_a_long_command_and_the_next_prompt_works(rig, editor):
    prompting, pid = run_gated(editor)
    editor.cancel()
    assert stop_reason(prompting) == "cancelled" and not is_alive(pid)
    assert statuses(editor.calls()[1]) == ["pending", "in_progress", "failed"]
    editor.cancel()
    assert editor.prompt(["Next."]) == "end_turn"
    rig.model.play([Reply(stall=threading.Event())])
    prompt = {"sessionId": editor.session, "prompt": [{"type": "text", "text": "Go."}]}
    editor.write({"jsonrpc": "2.0", "id": "p", "method": "session/prompt", "params": prompt})
    editor.write({"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": "p"}})
    (response,) = editor.until(lambda: [line for line in editor.lines if line.get("id") == "p"])
    assert response["result"] == {"stopReason": "cancelled"} and rig.wait().status == "cancelled"


def test_a_prompt_may_come_right_behind_a_cancel_and_be_cancelled_itself(rig, editor):
    prompting, _ = run_gated(editor)
    about = {"sessionId": editor.session}
    cancel = {"jsonrpc": "2.0", "method": "session/cancel", "params": about}
    prompt = {"jsonrpc": "2.0", "method": "session/prompt", "params": about | {"prompt": [text("Go.").model_dump()]}}
    with editor.frozen():
        for line in (cancel, prompt | {"id": "a"}, cancel, prompt | {"id": "b"}):
            editor.write(line)
    editor.until(lambda: any(line.get("id") == "b" for line in editor.lines))
    ends = [line.get("result", line).get("stopReason") for line in editor.lines if line.get("id") in ("a", "b")]
    assert [stop_reason(prompting), *ends] == ["cancelled", "cancelled", "end_turn"]
    assert len(rig.events(p.TurnStarted)) == 2


def test_an_empty_list_and_an_empty_object_stand_for_each_other(rig, connect):
    editor = connect(rig)
    assert "result" in editor.exchange("initialize", {"protocolVersion": 1, "clientCapabilities": {"session": []}})
    assert "result" in editor.exchange("session/new", {"cwd": str(rig.workspace), "mcpServers": {}})
    assert "$.cwd" in editor.exchange("session/new", {"cwd": []})["error"]["message"]


def test_completion_may_win_the_race_with_a_cancel(rig, editor):
    prompting, _ = run_gated(editor)
    with editor.frozen():
        editor.cancel()
        rig.file("go", "")
        assert rig.wait().status == "completed"
    assert stop_reason(prompting) == "end_turn" and editor.said() == "Done."


@pytest.mark.parametrize("end", [None, signal.SIGTERM, signal.SIGKILL])
def test_the_editors_end_stops_only_the_turn_that_it_started(rig, connect, end):
    editor = connect(rig)
    theirs = rig.start([Reply("Theirs.", stall=(release := threading.Event()))])
    rig.model.wait_for_request(1)
    editor.reopen("load", theirs)
    _, pid = run_gated(editor)
    assert (editor.kill(end) if end else editor.hang_up()) == (-end if end == signal.SIGKILL else 0)
    assert rig.wait().status == "cancelled" and not is_alive(pid)
    assert [event.status for event in rig.events(p.ToolFinished)] == ["ok", "cancelled"]
    release.set()
    assert rig.wait(theirs).status == "completed"


def test_with_keep_running_the_turn_goes_on(rig, connect):
    editor = connect(rig, "--keep-running")
    run_gated(editor)
    assert editor.hang_up() == 0
    rig.file("go", "")
    assert rig.wait().answer == "Done."


def test_a_failed_write_stops_the_turn(rig):
    child = rig.spawn("acp", stdin=subprocess.PIPE)
    session = exchange(child, "session/new", cwd=str(rig.workspace), mcpServers=[])["sessionId"]
    rig.model.play(steps(bash(f"{gated()}; echo more; sleep 60"), "Done."))
    exchange(child, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go."}])
    rig.started()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), child.stdout.fileno())  # nobody reads the pipe any more
    rig.file("go", "")
    assert child.wait(PATIENCE) == 0 and rig.wait(session).status == "cancelled"


def test_an_editor_that_falls_far_behind_catches_up_from_the_log(rig, editor):
    editor.new()
    pieces = [f"{number:07}\n" * 20_000 for number in range(60)]  # with its stored copy, twice what the host buffers
    prompting = editor.start([Reply(calls=[bash(gated())]), Reply(pieces)])
    rig.started()
    with editor.frozen():
        rig.file("go", "")
        assert rig.wait().status == "completed"
    assert stop_reason(prompting) == "end_turn"
    assert (editor.said() == "".join(pieces), statuses(editor.calls()[0])[1:]) == (True, ["in_progress", "completed"])


def test_the_hosts_death_does_not_show_and_a_log_that_is_gone_does(own, connect):
    editor = connect(own)
    editor.new()
    own.model.play(
        [Reply(calls=[bash(f"{gated()}; echo real")]), Reply("Half", stall=threading.Event()), "Half, whole."]
    )
    prompting = editor.start()
    own.started()
    own.kill_host()
    own.file("go", "")
    editor.until(lambda: editor.said() == "Half")
    own.kill_host()
    assert stop_reason(prompting) == "end_turn" and editor.said() == "Half, whole."
    assert [statuses(call) for call in editor.calls()] == [["pending", "in_progress", "completed"]]
    assert len(own.file("started").read_text().split()) == 1

    own.file("started").unlink()
    own.file("go").unlink()
    prompting, _ = run_gated(editor)
    with editor.frozen():
        own.kill_host()
        own.file("go", "")
        own.wait()
        own.client.call(p.SessionDelete(session_id=editor.session))
    assert failure(lambda: stop_reason(prompting)).data == {"code": "not_found"}


def test_a_cancel_that_the_host_does_not_confirm_is_an_error(own, connect):
    editor = connect(own, "--keep-running")  # or its watchdog would start a host after the test has ended
    prompting, pid = run_gated(editor)
    os.kill(host := own.status().pid, signal.SIGSTOP)
    try:
        editor.cancel()
        assert failure(lambda: prompting.result(CANCEL_SECONDS + PATIENCE)).data == {"code": "cancel_unconfirmed"}
    finally:
        os.kill(host, signal.SIGCONT)
    until(lambda: not is_alive(pid), "the cancel to arrive")


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_reply_that_cannot_be_stored_is_never_reported_as_complete(own, connect):
    editor = connect(own)
    editor.new()
    prompting = editor.start([Reply("Never stored.", stall=(release := threading.Event()))])
    editor.until(lambda: editor.said() == "Never stored.")
    host = own.status().pid
    resource.prlimit(host, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    release.set()
    assert failure(lambda: stop_reason(prompting)).data == {"code": "store_failed"}
    resource.prlimit(host, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
