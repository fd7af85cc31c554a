"""What the UI needs of the terminal and the desktop, beyond what Textual does."""

import contextlib
import os
import re
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
import termios
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from moorage.core.errors import MoorageError

ANSWER_SECONDS = 1.0
CLIPBOARD_SECONDS = 5

Rgb = tuple[int, int, int]

_ASK_BACKGROUND, _ASK_IDENTITY = "\x1b]11;?\x1b\\", "\x1b[c"
_BACKGROUND = re.compile(r"\x1b]11;rgba?:([0-9a-f]{2})\w*/([0-9a-f]{2})\w*/([0-9a-f]{2})", re.IGNORECASE)
_IDENTITY = re.compile(rb"\x1b\[\?[\d;]*c")
_SEQUENCES = re.compile(r"\x1b][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO?.")
_THEMES: dict[str, Rgb] = {"dark": (24, 24, 24), "light": (255, 255, 255)}
_COPIERS = {"WAYLAND_DISPLAY": ["wl-copy"], "DISPLAY": ["xclip", "-selection", "clipboard"]}
_XCLIP = ["xclip", "-selection", "clipboard", "-o", "-t"]
# The command that lists the clipboard's types, and the one that prints it in a type.
_PASTERS = {
    "WAYLAND_DISPLAY": (["wl-paste", "--list-types"], ["wl-paste", "--type"]),
    "DISPLAY": ([*_XCLIP, "TARGETS"], _XCLIP),
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp")


class TerminalProbe:
    """Asks the terminal for its background at once, and reads the answer when the slow imports are done.

    It also asks for the terminal's identity, which every terminal gives, so the wait ends even if the first question
    is ignored. What the user types meanwhile is kept.
    """

    def __init__(self) -> None:
        self._input = sys.stdin.fileno()
        self._attributes = termios.tcgetattr(self._input)
        self._received = b""
        quiet = termios.tcgetattr(self._input)
        quiet[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON)
        termios.tcsetattr(self._input, termios.TCSANOW, quiet)
        print(_ASK_BACKGROUND + _ASK_IDENTITY, end="", flush=True)
        self._deadline = time.monotonic() + ANSWER_SECONDS

    def finish(self) -> None:
        while select.select([self._input], [], [], self._wait_seconds())[0] and (data := os.read(self._input, 1 << 16)):
            self._received += data
        termios.tcsetattr(self._input, termios.TCSANOW, self._attributes)

    @property
    def background(self) -> Rgb | None:
        if chosen := _THEMES.get(os.environ.get("MOORAGE_THEME", "").strip().lower()):
            return chosen
        found = _BACKGROUND.search(self._received.decode(errors="replace"))
        return (int(found[1], 16), int(found[2], 16), int(found[3], 16)) if found else None

    @property
    def typed(self) -> str:
        kept = ""
        for character in _SEQUENCES.sub("", self._received.decode(errors="replace")):
            kept = kept[:-1] if character in "\x7f\b" else kept + character
        return kept.rstrip("\r\n")

    def _wait_seconds(self) -> float:
        return 0 if _IDENTITY.search(self._received) else max(0, self._deadline - time.monotonic())


def colours() -> int:
    if os.environ.get("NO_COLOR"):
        return 0
    if os.environ.get("COLORTERM", "").lower() in ("truecolor", "24bit"):
        return 1 << 24
    return 256 if os.environ.get("TERM", "").endswith(("256color", "kitty")) else 16


def copy_on_desktop(text: str) -> None:
    """Copies with the desktop's own program, for terminals that ignore the escape sequence for copying."""
    commands = [["pbcopy"]] if sys.platform == "darwin" else [c for name, c in _COPIERS.items() if name in os.environ]
    if "TMUX" in os.environ:
        commands.append(["tmux", "load-buffer", "-w", "-"])
    for command in commands:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            silent = subprocess.DEVNULL
            subprocess.run(command, input=text.encode(), stdout=silent, stderr=silent, timeout=CLIPBOARD_SECONDS)


def clipboard_image() -> bytes | None:
    """Reads the desktop's clipboard, which the terminal passes on only if it holds text."""
    if sys.platform == "darwin":  # it prints the image in hexadecimal
        found = re.search(rb"PNGf([0-9A-F]+)", _output_of(["osascript", "-e", "the clipboard as «class PNGf»"]))
        return bytes.fromhex(found[1].decode()) if found else None
    for listing, reading in (commands for name, commands in _PASTERS.items() if name in os.environ):
        offered = _output_of(listing).decode(errors="replace").split()
        if kind := next((kind for kind in _IMAGE_TYPES if kind in offered), None):
            return _output_of([*reading, kind]) or None
    return None


def _output_of(command: list[str]) -> bytes:
    try:
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=CLIPBOARD_SECONDS
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def edit(text: str) -> str:
    """Blocks until the user's editor has ended."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or next(filter(shutil.which, ("nano", "vi")), None)
    if editor is None:
        raise MoorageError("usage", "There is no editor. Set $EDITOR.")
    with _scratch_file(text) as path:
        if status := subprocess.run(f"{editor} {shlex.quote(str(path))}", shell=True).returncode:
            raise MoorageError("usage", f"{editor} ended with status {status}, so the draft is unchanged.")
        return path.read_text("utf-8-sig", "replace").rstrip("\n")


@contextlib.contextmanager
def _scratch_file(text: str) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(prefix="moorage-") as folder:
            Path(folder, "message.md").write_text(text, "utf-8")
            yield Path(folder, "message.md")
    except OSError as error:
        raise MoorageError("usage", f"The draft cannot be edited: {error.strerror}.") from None
