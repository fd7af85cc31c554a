"""Turns the names of keys into what a terminal sends, and applies line editing to typed text."""

import re
from collections.abc import Sequence

from moorage.workspace.errors import ToolError

MAX_LINE_CHARACTERS = 4096
INTERRUPT = "\x03"

_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D"}
_KEYS = {
    "enter": "\n",
    "return": "\n",
    "tab": "\t",
    "space": " ",
    "escape": "\x1b",
    "esc": "\x1b",
    "backspace": "\x7f",
    **{name: f"\x1b[{n}~" for n, name in enumerate(("home", "insert", "delete", "end", "pageup", "pagedown"), 1)},
    **{name: f"\x1b[{letter}" for name, letter in _ARROWS.items()},
    **{f"f{n}": f"\x1b[[{letter}" for n, letter in enumerate("ABCDE", 1)},
    **{f"f{n}": f"\x1b[{code}~" for n, code in enumerate((17, 18, 19, 20, 21, 23, 24), 6)},
}


def pressed(names: Sequence[str]) -> str:
    return "".join(map(_key, names))


def _key(name: str) -> str:
    if len(name) == 1:
        return name
    if found := re.fullmatch(r"(?i)(?:(?:ctrl|control|c)[-+]|\^)([a-z@\[\\\]^_])", name):
        return chr(ord(found[1].upper()) - 64)
    if found := re.fullmatch(r"(?i)(?:alt|meta|m)[-+](\w+|.)", name):
        return f"\x1b{_key(found[1])}"
    if key := _KEYS.get(re.sub(r"[ _-]|^arrow", "", name.lower())):
        return key
    raise ToolError(f"there is no key {name[:40]!r}. The keys are Ctrl-X, Alt-X, one character, and {', '.join(_KEYS)}")


def as_read(text: str) -> str:
    """Returns the text as a program reads it, after backspace, Ctrl-U and Ctrl-C."""
    kept: list[str] = []
    for character in text.replace("\r", "\n"):
        if character in "\x7f\b" and kept[-1:] != ["\n"]:
            del kept[-1:]
        elif character in "\x15\x03":
            while kept and kept[-1] != "\n":
                kept.pop()
        else:
            kept.append(character)
    return "".join(kept)


def unfinished_line(text: str) -> str:
    return re.sub(r"\\\n", "", as_read(text)).rpartition("\n")[2][-MAX_LINE_CHARACTERS:]
