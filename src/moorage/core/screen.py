"""Renders a command's terminal output as text. It keeps no state, so a new host renders what the old one did."""

import contextlib
import re

MAX_SCROLLED_LINES = 400
MAX_SILENT_FRAMES = 3
REDRAWN = "[Carriage returns redrew the next line. Only its last form is shown.]"

_SEQUENCE = r"(\x1b\[[0-?]*[ -/]*[@-~])"
_OTHER_SEQUENCES = (
    r"\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0AB]|\x1b[78=>]"  # titles, links, character sets, modes
)


def plain_text(output: str) -> str:
    return re.sub(f"{_SEQUENCE}|{_OTHER_SEQUENCES}", "", output).replace("\0", "\ufffd")


def last_frames(text: str) -> str:
    """Keep only the last form of each line that carriage returns redrew, as a progress bar's do."""
    if "\r" not in text:
        return text
    lines = []
    for line in text.split("\n"):
        frames = [frame for frame in line.split("\r") if frame.strip()]
        lines += [REDRAWN] if len(frames) > MAX_SILENT_FRAMES else []
        lines.append(frames[-1] if len(frames) > 1 else line)
    return "\n".join(lines)


def screen_text(old: bytes, new: bytes, size: tuple[int, int]) -> str:
    """Render the screen after `old` and `new`, preceded by the lines that `new` scrolled off its top."""
    import pyte

    from moorage.core.emulator import Emulator

    screen = Emulator(*size, MAX_SCROLLED_LINES)
    stream = pyte.ByteStream(screen)
    for data in (old, new):
        screen.scrolled.clear()
        screen.scrolled_count = 0
        for piece in re.split(_SEQUENCE.encode(), data):
            with contextlib.suppress(TypeError, ValueError, IndexError):  # pyte raises on some sequences
                stream.feed(piece)
    lines = [*screen.scrolled, *map(screen.row, range(screen.lines))]
    return "\n".join(["[…]"] * (screen.scrolled_count > MAX_SCROLLED_LINES) + lines).strip("\n")
