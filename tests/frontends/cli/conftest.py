import shutil
import subprocess
import tempfile

import pytest

from tests.rig import until


class Terminal:
    """A tmux server of its own, with one pane in the rig's workspace."""

    def __init__(self, rig, folder):
        self._rig, self._socket = rig, f"{folder}/tmux"

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", self._socket, *words]
        return subprocess.run(command, env=self._rig.environment, capture_output=True, text=True).stdout

    def open(self, *command):
        self.tmux("new-session", "-d", "-x", "100", "-y", "50", "-c", str(self._rig.workspace), *command)

    def shows(self, text):
        return until(lambda: text in (screen := self.tmux("capture-pane", "-p")) and screen, repr(text))

    def type(self, text, then="Enter"):
        self.tmux("send-keys", "-l", "--", text)
        self.tmux("send-keys", then)


@pytest.fixture
def terminal(rig):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory() as folder:
        made = Terminal(rig, folder)
        yield made
        made.tmux("kill-server")
