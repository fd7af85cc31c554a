"""Real outside agents as the engine, and a real outside client. Each test runs this file in a namespace."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply, ScriptedModel
from tests.frontends.acp import peers
from tests.rig import BIN, FULL_MODE, Rig, bash, gated, steps

COMMAND = "sh job.sh"
JOB = f"{gated()}; echo once >> tally; echo RESULT-$((6 * 7))"


@pytest.mark.e2e
@pytest.mark.parametrize("peer", ["opencode", "codex", "claude", "gemini", "untrusted-gemini", "acpx"])
def test_a_turn_with_a_tool_call_completes(peer, tmp_path):
    if reason := peers.missing():
        pytest.skip(reason)
    done = peers.isolate(__file__, peer, home=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "checked\n"), done.stderr


def as_the_engine(rig, name):
    command, variables = getattr(peers, name)(rig.model.url)
    rig.configure(f"[engines.{name}]\ncommand = {json.dumps(command)}")
    rig.environment |= variables
    if name == "codex":
        call = Call("exec_command", {"cmd": COMMAND, "sandbox_permissions": "require_escalated", "justification": "A"})
    else:
        call = Call({"claude": "Bash", "gemini": "run_shell_command"}.get(name, "bash"), {"command": COMMAND})
    rig.model.play(lambda request: "All done." if request.results else Reply(calls=[call]), side=lambda _: "A title")
    rig.start(None, "The first prompt.", session=rig.session(engine=name, mode="ask"))
    asked = rig.asked()
    assert COMMAND in asked.title + asked.detail and not rig.file("started").exists()
    rig.kill_host()
    rig.answer(asked)
    rig.started()
    rig.kill_host()
    rig.file("go", "")
    turn, (result,) = rig.wait(), rig.events(p.ToolFinished)
    assert (turn.status, turn.answer, result.name, result.status) == ("completed", "All done.", "Bash", "ok"), turn
    assert "RESULT-42" in result.text

    (record,) = rig.root.commands.glob("relay-*")
    engine = int(subprocess.check_output(["pgrep", "-P", record.read_text().split()[0]]))
    rig.model.play(lambda _: os.killpg(engine, signal.SIGKILL) or "Unheard.", side=lambda _: "A title")
    assert rig.turn(None, "Die.", session=rig.sessions[-1]).error.code == "engine_died"
    rig.model.play(lambda _: "Back.", side=lambda _: "A title")
    assert rig.turn(None, "Go on.", session=rig.sessions[-1], mode="full").answer.endswith("Back.")
    last = [request for request in rig.model.requests if request.tools or request.results][-1]
    assert "RESULT-42" in last.results[0] and len(rig.events(p.EngineAttached)) == 1
    assert rig.file("tally").read_text() == "once\n"


def in_an_untrusted_folder(rig):
    command, variables = peers.gemini(rig.model.url, checks_trust=True)
    rig.configure(f"[engines.gemini]\ncommand = {json.dumps(command)}")
    rig.environment |= variables
    rig.model.play(lambda _: "All done.", side=lambda _: "A title")
    done = rig.cli("run", "--engine", "gemini", "--mode", "auto", "Go.")
    assert (done.returncode, done.stdout) == (0, "All done.\n") and "runs in its mode default" in done.stderr, done


def as_the_client(rig):
    def acpx(*words):
        agent = ["--agent", f"{BIN}/moorage acp --mode ask", "--approve-all"]
        done = rig.cli(*agent, *words, program=peers.MODULES / ".bin/acpx")
        assert done.returncode == 0, done
        return done.stdout

    rig.file("go", "")
    rig.model.play(steps(bash(COMMAND), "All done."))
    assert "RESULT-42" in (shown := acpx("exec", "Do it.")) and "All done." in shown
    assert rig.file("tally").read_text() == "once\n"
    acpx("sessions", "new")
    rig.model.play(lambda request: f"That makes {sum(text in ('One.', 'Two.') for text in request.prompts)}.")
    assert "That makes 1." in acpx("prompt", "One.")
    acpx("set-mode", "full")
    assert "That makes 2." in (shown := acpx("prompt", "Two.")), shown
    assert rig.json("sessions", "list")[0]["mode"] == "full"


if __name__ == "__main__":
    peers.enter()
    with (
        ScriptedModel() as model,
        contextlib.closing(Rig(Path.home() / "root", Path.home() / "ws", model, settings=FULL_MODE)) as made,
    ):
        made.file("job.sh", JOB)
        check = {"acpx": as_the_client, "untrusted-gemini": in_an_untrusted_folder}.get(sys.argv[1])
        check(made) if check else as_the_engine(made, sys.argv[1])
    print("checked")
