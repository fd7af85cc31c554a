"""Mends how Textual reads the keyboard. It has no setting for either fault, so two of its names are replaced."""

import codecs
import re
from collections.abc import Iterable
from functools import partial

from textual._xterm_parser import BRACKETED_PASTE_END, BRACKETED_PASTE_START, XTermParser
from textual.drivers import linux_driver
from textual.message import Message

_PASTE_MARK = re.compile(f"({re.escape(BRACKETED_PASTE_START)}|{re.escape(BRACKETED_PASTE_END)})")
_LATE_ANSWER = re.compile(r"\x1b]11;[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[\?[\d;]*c")  # to `terminal.Probe`
_ALT_ARROW = re.compile(r"\x1b\x1b[\[O]([A-DHF])")
_ALT_EDITING_KEY = re.compile(r"\x1b\x1b\[(\d)~")
_MODIFIED_KEY = re.compile(r"\x1b\[27;(\d+);(\d+)~")
_ALT_CHARACTER = re.compile(r"\x1b(?![\[Obf])([\r -~])")  # [ and O begin other keys, and Textual knows b and f


class KeyParser(XTermParser):
    """Older terminals send Alt as an Esc before the key. Textual would read Alt-Left as Esc, which stops a turn, and
    Alt-Enter as Enter, which sends half a message. So such keys are first rewritten as newer terminals send them.
    """

    _is_pasting = False

    def feed(self, data: str) -> Iterable[Message]:
        rewritten = ""
        for piece in _PASTE_MARK.split(data):
            if piece in (BRACKETED_PASTE_START, BRACKETED_PASTE_END):
                self._is_pasting = piece == BRACKETED_PASTE_START
            rewritten += piece if self._is_pasting else _modernised(piece)
        return super().feed(rewritten) if rewritten or not data else ()  # no data means the end of input


def mend_textual() -> None:
    driver = vars(linux_driver)
    driver["XTermParser"] = KeyParser
    # Its decoder is strict, so one byte that is not UTF-8, as in a paste from an old file, would end the UI.
    driver["getincrementaldecoder"] = lambda name: partial(codecs.getincrementaldecoder(name), "replace")


def _modernised(typed: str) -> str:
    typed = _LATE_ANSWER.sub("", typed)
    typed = _ALT_ARROW.sub("\x1b[1;3\\1", typed)
    typed = _ALT_EDITING_KEY.sub("\x1b[\\1;3~", typed)
    typed = _MODIFIED_KEY.sub("\x1b[\\2;\\1u", typed)
    return _ALT_CHARACTER.sub(lambda found: f"\x1b[{ord(found[1])};3u", typed)
