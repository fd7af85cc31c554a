"""Takes the tour in docs/tour.md, in a real shell and browser, in the default mode.

The page is the script. An `sh` block is run in the shell, a quoted line is typed into the terminal UI, and a <kbd> key
is pressed. A `text` block must then be on the screen, where … stands for any text.
"""

import contextlib
import re
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from moorage.frontends.tui.prompt_box import ARMING_SECONDS
from moorage.testing import Call, Reply
from tests.frontends.gateway.web.browser import Device, chromium, expect, send
from tests.frontends.tui.console import Console
from tests.rig import bash

PROJECT = Path(__file__).parents[1]
STEP = re.compile(r"(?ms)^```(?P<fence>\w+)\n(?P<block>.*?)^```|^> (?P<typed>[^\n]+)|<kbd>(?P<key>.+?)</kbd>")
KEYS = {"Enter": "\r", "Esc": "\x1b", "→": "\x1b[C"}
NEED_THE_INTERNET = ["uv tool install .", "tailscale serve --bg 7420"]

FIX = Call("Edit", {"path": "tides.py", "old_string": "draught - clearance", "new_string": "draught + clearance"})
TESTS = bash("python3 -m unittest")
REPLIES = [
    *(Reply(calls=[call]) for call in (TESTS, Call("Read", {"path": "tides.py"}), FIX, TESTS)),
    "Both tests pass now.",
    Reply(calls=[Call("Write", {"path": "~/tides-note.md", "content": "The clearance was subtracted.\n"})]),
    "I wrote the note.",
    "The clearance had the wrong sign.",
]


def shows(screen, excerpt):
    """Its lines must come in order. They may be wrapped, and a long path may be wrapped in the middle of a word."""
    rest = "".join(screen.split())
    for piece in re.split("[…\n]", excerpt):
        if (at := rest.find(wanted := "".join(piece.split()))) < 0:
            return False
        rest = rest[at + len(wanted) :]
    return True


class Reader:
    """Does what the page says, and waits as a person would."""

    def __init__(self, console, rig):
        self.console, self._rig = console, rig
        self.left_out = []
        self.port = None
        self._commands = 0

    def follow(self, step):
        if step["fence"] == "sh":
            for line in step["block"].splitlines():
                self.run(line)
        elif step["fence"]:
            self.console.until(lambda: shows(self.console.text, step["block"]))
        elif step["typed"]:
            self.console.until(lambda: "Ask anything" in self.console.text and "esc stops" not in self.console.text)
            self.console.type(f"{step['typed']}\r")
        else:
            time.sleep(ARMING_SECONDS)  # the UI ignores an Enter that comes sooner
            self.console.type(KEYS[step["key"]])

    def run(self, line):
        if line in NEED_THE_INTERNET:
            self.left_out.append(line)
        elif line.startswith("moorage serve"):
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
            assert "The gateway is at" in self._rig.spawn(*shlex.split(line)[1:], "--port", self.port).stdout.readline()
        else:
            self.wait_for_the_shell()
            self.console.type(f"{line}\r")
            self._commands += 1

    def wait_for_the_shell(self):
        """The prompt has the next command's number, and the exit status of the last."""
        self.console.until(f"[{self._commands + 1} 0]")


@pytest.mark.e2e
def test_the_tour_shows_what_its_page_says(own, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    home = tmp_path / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    own.root.config.write_text(own.model.config())
    own.model.play(REPLIES, side=lambda _: "Add the clearance to the draught")
    environment = {**own.environment, "HOME": str(home), "PS1": r"[\# $?] "}

    def git(*words):
        return subprocess.check_output(["git", *words], cwd=home / "tides", text=True)

    with contextlib.ExitStack() as cleanup:
        console = cleanup.enter_context(Console(["bash", "--norc"], PROJECT, environment, size=(109, 60)))
        reader = Reader(console, own)
        for step in STEP.finditer((PROJECT / "docs/tour.md").read_text()):
            reader.follow(step)
        reader.wait_for_the_shell()
        assert reader.left_out == NEED_THE_INTERNET
        assert not (home / "tides-note.md").exists()
        assert git("log", "--format=%s") == "Add the clearance to the draught\nAdd the tide table\n"
        assert "draught + clearance" in git("show", "HEAD:tides.py")
        assert git("status", "--short") == ""

        # The phone goes straight to the port that the tunnel would lead to.
        code = re.search(r"Link: \S+(#pair=\S+)", console.text)[1]
        reader.run("moorage resume")
        phone = Device(cleanup.enter_context(chromium()), "phone")
        page = phone.visit(f"http://127.0.0.1:{reader.port}/{code}")
        page.get_by_role("link", name="Fix the failing test.").click()
        send(page, "What was wrong?")
        expect(page.get_by_text(REPLIES[-1]).first).to_be_visible()
        console.until(REPLIES[-1])
        assert phone.faults == []
