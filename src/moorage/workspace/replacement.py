"""Replaces a piece of text in a file. Nothing outside the replaced span changes."""

import json
import re
from collections.abc import Callable
from itertools import islice
from operator import methodcaller

from moorage.workspace.errors import ToolError
from moorage.workspace.nearest import nearest_lines
from moorage.workspace.textfile import TextFile, visible

MAX_PLACES_NAMED = 10

Span = tuple[int, int]

_ENDING = re.compile(r"\r?\n")


class TextNotFoundError(ToolError):
    pass


def replace_text(file: TextFile, old: str, new: str, *, everywhere: bool, may_quote: bool = True) -> tuple[bytes, int]:
    """Return the file's new bytes and the number of replacements. Errors quote the file only if `may_quote` is set."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise ToolError("old_string is empty. Give the text to replace, or use Write for a whole file")
    if old == new:
        raise ToolError("old_string and new_string are the same")
    seen = visible(file.text)
    pattern = re.compile(r"\r?\n".join(map(re.escape, old.split("\n"))))
    spans = [found.span() for found in pattern.finditer(seen)]
    if len(spans) == 1 and not everywhere:
        start, end = spans[0]
        overlapping = pattern.search(seen, start + 1 + seen.startswith("\r\n", start))
        spans += [overlapping.span()] if overlapping else []
    if len(spans) > 1 and not everywhere:
        raise ToolError(
            f"old_string matches {len(spans)} places ({_places(seen, spans)}). "
            "Add surrounding lines to single one out, or set replace_all"
        )
    if not spans:
        spans, new = _match_loosely(seen, old, new, may_quote=may_quote)
    pieces, done = [], 0
    for start, end in spans:
        local = _with_local_endings(new, seen, (start, end))
        pieces += [file.text[done:start], file.adopt(local, file.text[start:end])]
        done = end
    return file.encode("".join([*pieces, file.text[done:]])), len(spans)


def replace_in_cells(
    file: TextFile, old: str, new: str, *, everywhere: bool, may_quote: bool = True
) -> tuple[bytes, int]:
    """Replace text within the cells of a valid notebook, and serialise the notebook as Jupyter does."""
    notebook, changed, places = json.loads(file.text), [], 0
    cells = notebook.get("cells", [])
    for number, cell in enumerate(cells, 1):
        try:
            cell_text = TextFile("".join(cell["source"]))
            after, found = replace_text(cell_text, old, new, everywhere=everywhere, may_quote=False)
        except TextNotFoundError:
            continue
        source = after.decode(errors="replace")
        cell["source"] = source if isinstance(cell["source"], str) else re.findall(r"[^\n]*\n|[^\n]+", source)
        changed.append(str(number))
        places += found
    if not changed:
        lines = "\n".join("".join(cell["source"]) for cell in cells).split("\n")
        nearest = re.sub(r"(?m)^\d+\t", "", nearest_lines(lines, old.split("\n"))) if may_quote else ""
        raise TextNotFoundError(f"old_string is in no cell.{nearest or ' '}Copy the text of one cell exactly")
    if changed[1:] and not everywhere:
        raise ToolError(f"old_string matches in cells {', '.join(changed)}. Add surrounding lines, or set replace_all")
    indent = re.match(r"\{\r?\n([ \t]+)", file.text)
    is_escaped = "\\u00" in file.text and file.text.isascii()
    text = json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=is_escaped)
    return file.rewrite(text + "\n" * file.text.endswith("\n")), places


def _match_loosely(text: str, old: str, new: str, *, may_quote: bool) -> tuple[list[Span], str]:
    """Find the one run of whole lines that differs from `old` only in leading and trailing whitespace."""
    wanted = old.removesuffix("\n").split("\n")
    bare = [line.strip() for line in wanted]
    lines = text.split("\n")
    stripped = [line.strip() for line in lines]
    firsts = [n for n, line in enumerate(stripped) if line == bare[0] and stripped[n : n + len(bare)] == bare]
    if not firsts or not any(bare):
        nearest = nearest_lines(lines, wanted) if may_quote and any(bare) else ""
        raise TextNotFoundError(f"old_string was not found.{nearest or ' Read the file. '}Copy the text exactly")
    if len(firsts) > 1:
        where = ", ".join(str(n + 1) for n in firsts[:MAX_PLACES_NAMED])
        raise ToolError(
            f"old_string matches nowhere exactly, and {len(firsts)} places if spacing is ignored (lines {where}). "
            "Copy the text exactly, with surrounding lines"
        )
    first = firsts[0]
    found = lines[first : first + len(bare)]
    start = sum(map(len, lines[:first])) + first
    end = start + len("\n".join(found))
    if old.endswith("\n") and end < len(text):
        end += 1
    else:
        end -= found[-1].endswith("\r")
        new = new.removesuffix("\n") if old.endswith("\n") else new
    return [(start, end)], _reindent(new, wanted, found)


def _reindent(new: str, wanted: list[str], found: list[str]) -> str:
    """Give `new` the file's indentation, if the model's indentation of the old text was wrong in one consistent way."""

    def split(line: str) -> tuple[str, str]:
        return line[: len(line) - len(line.lstrip())], line.lstrip()

    pairs = [(split(theirs)[0], split(ours)[0]) for theirs, ours in zip(wanted, found, strict=True) if theirs.strip()]
    theirs, ours = min(pairs, key=lambda pair: len(pair[0]))
    added = ours.removesuffix(theirs)
    candidates: list[Callable[[str], str]] = [
        lambda indent: indent,
        *(methodcaller("replace", " " * width, "\t") for width in (4, 2, 8)),
        *(methodcaller("expandtabs", width) for width in (4, 2, 8)),
        lambda indent: added + indent,
        lambda indent: indent.removeprefix(theirs.removesuffix(ours)),
    ]
    for shift in candidates:
        if all(shift(given) == real for given, real in pairs):
            return "\n".join(shift(indent) + rest if rest else indent for indent, rest in map(split, new.split("\n")))
    raise ToolError("old_string matches only if its indentation is ignored. Read the file, and copy it exactly")


def _places(text: str, spans: list[Span]) -> str:
    numbers = (text.count("\n", 0, start) + 1 for start, _ in islice(spans, MAX_PLACES_NAMED))
    return f"lines {', '.join(map(str, numbers))}{', …' if len(spans) > MAX_PLACES_NAMED else ''}"


def _with_local_endings(new: str, text: str, span: Span) -> str:
    """Give each line the ending of the line that it replaces, and each extra line the nearest ending."""
    if "\n" not in new:
        return new
    start, end = span
    old_lines, endings = _ENDING.split(text[start:end]), _ENDING.findall(text, start, end)
    *lines, last = new.split("\n")
    if (near := text.find("\n", start)) < 0:
        near = text.rfind("\n", 0, start)
    ending = "\r\n" if near > 0 and text[near - 1] == "\r" else "\n"
    kept = dict(zip(old_lines, endings, strict=False))
    pieces = []
    for number, line in enumerate(lines):
        in_place = endings[number] if number < len(endings) else ending
        ending = in_place if old_lines[number : number + 1] == [line] else kept.get(line, in_place)
        pieces += [line, ending]
    return "".join([*pieces, last])
