"""A command's output as text. Nothing is kept between calls, so a new host sees what the old one did."""

import contextlib
import re

MAX_SCROLLED_LINES = 400

_SEQUENCE = r"(\x1b\[[0-?]*[ -/]*[@-~])"


def plain_text(output: str) -> str:
    return re.sub(_SEQUENCE, "", output).replace("\0", "\ufffd")


def screen_text(old: bytes, new: bytes, size: tuple[int, int]) -> str:
    """The screen after both, below the lines that `new` has pushed off its top."""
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
