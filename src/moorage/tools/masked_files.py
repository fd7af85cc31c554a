"""Changes a file that holds secrets, which the model has seen only as masks.

A change is applied to the file as the model saw it, and each mask then gets its value back. The contents that are
stored for recovery have a tag in each secret's place, so no value enters the log.
"""

import hashlib
import re
from collections.abc import Callable, Sequence

from moorage.core.history import HistoryEntry, Step
from moorage.core.text import MASK
from moorage.workspace.errors import ToolError
from moorage.workspace.textfile import TextFile

_TAG = re.compile(r"\[secret:[0-9a-f]{20}]")
_LAST_WORD = re.compile(r"([\w.-]+)\W*\Z")
_CONTEXT_CHARACTERS = 200
_HOW = "Copy a value with a command, as in `grep ^NAME= .env >> FILE`, or have the code read it from a variable"


class MaskedFile:
    """`content` is the file as the model sees it. `_values` and `_places` hold each mask's text and its context."""

    def __init__(self, content: bytes | None, secrets: Sequence[str]) -> None:
        self._values: list[str] = []
        self._places: list[tuple[str, str]] = []
        self.content = content and _rewritten(content, lambda text: self._mask(text, secrets))

    def restore(self, after: bytes, arguments: object, history: Sequence[HistoryEntry]) -> bytes:
        """Put the secrets back into `after`, which a call with these arguments made from `content`."""
        return _rewritten(after, lambda text: self._restore(text, history, names_a_mask=MASK in repr(arguments)))

    def _mask(self, text: str, secrets: Sequence[str]) -> str:
        def hide(lead: str, value: str) -> str:
            self._values.append(value)
            return lead + MASK

        text = _replace(text, [*secrets, MASK], hide)  # a literal mask in the file stands for itself
        self._places = _places(text)
        return text

    def _restore(self, text: str, history: Sequence[HistoryEntry], *, names_a_mask: bool) -> str:
        places, has_secrets = _places(text), any(value != MASK for value in self._values)
        if not has_secrets:
            if places and not self._values and has_seen_masks(history):
                raise ToolError(f"the new text holds `{MASK}`, which only stands for a value that is hidden. {_HOW}")
            return text
        if not names_a_mask:
            if len(places) != len(self._values):
                raise ToolError(
                    f"it would lose the value behind a `{MASK}`. To remove one, use Edit, with the mask in old_string"
                )
            values = iter(self._values)
        else:
            values = iter(self._match(places))
        return re.sub(re.escape(MASK), lambda _: next(values), text)

    def _match(self, places: list[tuple[str, str]]) -> list[str]:
        """Identify each mask by its unchanged line, else by the name before it, else as the only one left."""
        unused = list(range(len(self._places)))
        chosen: dict[int, int] = {}
        for part in (0, 1):
            for number, place in enumerate(places):
                same = [old for old, known in enumerate(self._places) if known[part] == place[part]]
                free = [old for old in same if old in unused]
                is_clear = len({self._values[old] for old in free or same}) == 1
                is_in_order = part == 0 and len(same) == sum(other[0] == place[0] for other in places)
                if number not in chosen and (is_clear or is_in_order):
                    chosen[number] = (free or same)[0]
                    unused = [old for old in unused if old != chosen[number]]
        unknown = [number for number in range(len(places)) if number not in chosen]
        if len(unknown) == len(unused) == 1:
            chosen[unknown[0]] = unused[0]
        elif unknown:
            raise ToolError(
                f"it is not clear which hidden value the `{MASK}` after {places[unknown[0]][1]!r} stands for. Change "
                f"one such line at a time. {_HOW}"
            )
        return [self._values[chosen[number]] for number in range(len(places))]


def has_seen_masks(history: Sequence[HistoryEntry]) -> bool:
    return any(MASK in result.text for step in history if isinstance(step, Step) for result in step.results.values())


def seal(content: bytes, secrets: Sequence[str], salt: str) -> bytes:
    return _rewritten(content, lambda text: _replace(text, secrets, lambda lead, value: lead + _tag(value, salt)))


def unseal(content: bytes, secrets: Sequence[str], salt: str, *, must_know_all: bool) -> bytes:
    def value_of(found: re.Match[str]) -> str:
        values = (secret.rpartition("\0")[2] for secret in secrets)
        value = next((value for value in values if _tag(value, salt) == found[0]), None)
        if value is None and must_know_all:
            raise ToolError("it holds a secret that is no longer known, so it was left as it is. Read it again")
        return value or found[0]

    return _rewritten(content, lambda text: _TAG.sub(value_of, text))


def _tag(value: str, salt: str) -> str:
    return f"[secret:{hashlib.sha256(f'{salt} {value}'.encode(errors='surrogatepass')).hexdigest()[:20]}]"


def _replace(text: str, secrets: Sequence[str], by: Callable[[str, str], str]) -> str:
    """Replace each secret with the result of `by`, which gets the context before the secret and its value."""
    present = {secret.replace("\0", ""): secret for secret in secrets if secret.replace("\0", "") in text}
    if not present:
        return text
    pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    return re.sub(pattern, lambda found: by(*present[found[0]].rpartition("\0")[::2]), text)


def _places(text: str) -> list[tuple[str, str]]:
    """For each mask, return its line up to the mask, and the last word of that text."""
    places = []
    for found in re.finditer(re.escape(MASK), text):
        lead = text[max(0, found.start() - _CONTEXT_CHARACTERS) : found.start()].rpartition("\n")[2]
        word = _LAST_WORD.search(lead)
        places.append((lead, word[1] if word else ""))
    return places


def _rewritten(content: bytes, change: Callable[[str], str]) -> bytes:
    """Apply `change` to the file's text. A binary file is left as it is."""
    try:
        file = TextFile.decode(content)
    except ToolError:
        return content
    text = change(file.text)
    return content if text == file.text else file.encode(text)
