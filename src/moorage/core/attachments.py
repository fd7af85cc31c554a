"""How attached files are written at the end of a message's text, and told apart from it again.

As text they reach every model, outside agent and linked machine. Each states its length, so its content cannot
end it early.
"""

import re
from collections.abc import Sequence
from itertools import islice

from moorage.core.text import one_line
from moorage.core.values import AttachedFile

TITLE_WIDTH = 72
MAX_NAME_CHARACTERS = 300
MAX_OPENINGS = 100  # that are tried in one text

_OPENING = re.compile(rf'\n\n<attachment name="([^"\n]{{1,{MAX_NAME_CHARACTERS}}})" characters="(\d{{1,9}})">\n')
_CLOSING = "\n</attachment>"


def with_files(text: str, files: Sequence[AttachedFile]) -> str:
    for file in files:
        name = one_line(file.name, MAX_NAME_CHARACTERS).replace('"', "'") or "file"
        text += f'\n\n<attachment name="{name}" characters="{len(file.text)}">\n{file.text}{_CLOSING}'
    return text


def split_files(whole: str) -> tuple[str, tuple[AttachedFile, ...]]:
    """Return what the person wrote, and the files."""
    for first in islice(_OPENING.finditer(whole), MAX_OPENINGS) if whole.endswith(_CLOSING) else ():
        files, at = [], first.start()
        while (found := _OPENING.match(whole, at)) and whole.startswith(_CLOSING, end := found.end() + int(found[2])):
            files.append(AttachedFile(name=found[1], text=whole[found.end() : end]))
            at = end + len(_CLOSING)
        if at == len(whole):
            return whole[: first.start()], tuple(files)
    return whole, ()


def summary_of(message: str, width: int) -> str:
    """One line of what the person wrote, or else the names of the files."""
    text, files = split_files(message)
    return one_line(text.lstrip() or ", ".join(file.name for file in files), width)


def title_of(first_message: str) -> str:
    return summary_of(first_message, TITLE_WIDTH)
