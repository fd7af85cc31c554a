"""Corrects how Textual reads the keyboard. It has no setting for these faults, so two of its names are replaced."""

import os
import re
import signal
from collections.abc import Iterable
from encodings import utf_8
from typing import TYPE_CHECKING

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.drivers import linux_driver
from textual.events import Paste
from textual.message import Message

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_LATE_ANSWER = re.compile(r"\x1b]11;[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[\?[\d;]*c")  # to `terminal.TerminalProbe`
_ALT_FUNCTION_KEY = re.compile(r"\x1b\x1b[\[O](\d{0,2})(?:;(\d))?([A-DFHP-S~])")
_MODIFIED_KEY = re.compile(r"\x1b\[27;(\d+);(\d+)~")
_ALT_CHARACTER = re.compile(r"\x1b(?![\[Obf])([^\0-\x1f\x7f]|\r)")  # [ and O begin other keys; Textual knows b, f


class KeyParser(XTermParser):
    """Older terminals send Alt as an Esc before the key. Textual would read Alt-Left as Esc, which stops a turn, and
    Alt-Enter as Enter, which sends half a message. So such keys are first rewritten as newer terminals send them.

    Textual would also type out a paste that holds colour codes, line ends and all. So it is never given one.
    """

    _pasted: list[str] | None = None
    _tail = ""  # of what has been read, since a read may end within a paste's mark

    def feed(self, data: str) -> Iterable[Message]:
        if not data:  # the end of input
            yield from super().feed(data)
        while data:
            mark = BRACKETED_PASTE_START if self._pasted is None else BRACKETED_PASTE_END
            before, found, rest = (self._tail + data).partition(mark)
            piece, data = data[: len(data) - len(rest)], rest
            self._tail = "" if found else before[-len(mark) :]
            if self._pasted is None:
                self._pasted = [] if found else None
                if keys := _as_modern_keys(piece) + (BRACKETED_PASTE_END if found else ""):
                    yield from (message for message in super().feed(keys) if not isinstance(message, Paste))
            else:
                self._pasted.append(piece)
                if found:
                    text, self._pasted = "".join(self._pasted).removesuffix(mark), None
                    yield Paste(text.replace("\0", ""))


class InputDecoder(utf_8.IncrementalDecoder):
    """Textual's is strict, so one byte that is not UTF-8, as in a paste from an old file, would end the UI.

    If the terminal is closed and no SIGHUP arrives, Textual would also go on reading from it for ever, at full speed.
    """

    def __init__(self) -> None:
        super().__init__("replace")

    def decode(self, input: "ReadableBuffer", final: bool = False) -> str:  # noqa: FBT001, FBT002
        if not input and not os.isatty(0):
            os._exit(128 + signal.SIGHUP)  # an orderly exit would write to the terminal
        return super().decode(input, final)


def patch_textual() -> None:
    driver = vars(linux_driver)
    driver["XTermParser"] = KeyParser
    driver["getincrementaldecoder"] = lambda _: InputDecoder


def _as_modern_keys(typed: str) -> str:
    typed = _LATE_ANSWER.sub("", typed)
    typed = _ALT_FUNCTION_KEY.sub(_with_alt, typed)
    typed = _MODIFIED_KEY.sub("\x1b[\\2;\\1u", typed)
    return _ALT_CHARACTER.sub(lambda found: f"\x1b[{ord(found[1])};3u", typed)


def _with_alt(key: re.Match[str]) -> str:
    held = int(key[2] or 1) - 1  # a bit for each modifier, of which Alt's is 2
    return f"\x1b[{key[1] or 1};{(held | 2) + 1}{key[3]}"
