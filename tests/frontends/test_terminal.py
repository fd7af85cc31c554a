"""`run` on a real terminal."""

import shlex
import shutil
import subprocess
import tempfile
import threading

import pytest

from moorage.testing import Call, Reply
from tests.rig import BIN, bash, steps, until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")


class Terminal:
    def __init__(self, rig, folder):
        self._rig, self._socket = rig, f"{folder}/tmux"

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", self._socket, *words]
        return subprocess.run(command, env=self._rig.environment, capture_output=True, text=True).stdout

    def run(self, *words, before=""):
        command = f"{before}{shlex.join([str(BIN / 'moorage'), 'run', *words])}; echo status=$?; cat"
        self.tmux("new-session", "-d", "-x", "100", "-y", "50", "-c", str(self._rig.workspace), "bash", "-c", command)

    def shows(self, text):
        return until(lambda: text in (screen := self.tmux("capture-pane", "-p")) and screen, repr(text))

    def type(self, text):
        self.tmux("send-keys", text, "Enter")


@pytest.fixture
def terminal(rig):
    with tempfile.TemporaryDirectory() as folder:
        made = Terminal(rig, folder)
        yield made
        made.tmux("kill-server")


def test_approvals_and_questions_are_asked_in_place(rig, terminal):
    question = Call("AskUserQuestion", {"questions": [{"question": "Colour?", "options": ["red", "blue"]}]})
    write = Call("Write", {"path": "f", "content": "[bold]new\n"})
    rig.model.play(steps(write, bash("touch m"), question, "A **Vec<T>** it is."))
    terminal.run("-", "--mode", "ask", before="echo Go | ")
    assert "+[bold]new" in terminal.shows("[y]es")
    terminal.type("y")
    terminal.shows("touch m\nIn ask mode")
    terminal.type("use make instead")
    terminal.shows("A number")
    terminal.type("2")
    assert "A Vec<T> it is." in terminal.shows("status=0")
    denial, choice = rig.model.requests[-1].results[1:]
    assert denial.endswith("use make instead") and choice.endswith("blue")
    assert (rig.file("f").exists(), rig.file("m").exists()) == (True, False)


def test_the_prompt_goes_away_when_another_client_answers(rig, terminal):
    rig.model.play(steps(bash("touch m"), "Made."))
    terminal.run("Go.", "--mode", "ask")
    terminal.shows("[y]es")
    rig.cli("answer", rig.json("pending")[0]["id"], "allow")
    assert "settled elsewhere" in terminal.shows("status=0")


def test_text_streams_live_and_is_dropped_when_its_stream_is_cut(rig, terminal):
    release = threading.Event()
    rig.model.play([Reply("A false start", stall=release, cut=True), "The real answer."])
    terminal.run("Go.")
    terminal.shows("A false start")
    release.set()
    screen = terminal.shows("status=0")
    assert "The real answer." in screen and "A false start" not in screen
