"""Styled lines, which are all that the UI draws.

Text is never read as markup, and `wrap` and `row` make control characters visible. So nothing that a model or
a command wrote can reach the terminal as anything but text.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rich.cells import cell_len, split_graphemes

from moorage.frontends.common.output import printable

TAB = "    "
POINTER = "\u203a "

Span = tuple[str, str]  # text, and the palette's roles for it


class Line(NamedTuple):
    """A copy leaves out the first `gutter` characters, and puts `joint` between this line and the one above.

    `fill` is the role of the space to its right.
    """

    spans: tuple[Span, ...] = ()
    gutter: int = 0
    joint: str = "\n"
    fill: str = ""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.spans)


BLANK = Line()


def cells(text: str) -> int:
    return cell_len(text.replace("\t", TAB))


def width_of(spans: Iterable[Span]) -> int:
    return sum(cells(text) for text, _ in spans)


def fitting(text: str, width: int) -> int:
    """How many of the characters fit in that many cells."""
    return bisect_right(_edges(text), max(0, width)) - 1


def cut(spans: Iterable[Span], start: int, end: int) -> list[Span]:
    pieces, at = [], 0
    for text, role in spans:
        if piece := text[max(0, start - at) : max(0, end - at)]:
            pieces.append((piece, role))
        at += len(text)
    return pieces


def restyled(spans: Iterable[Span], role: str) -> tuple[Span, ...]:
    return tuple((text, f"{own} {role}") for text, own in spans)


def shortened(spans: Iterable[Span], width: int) -> list[Span]:
    """The spans on one line, with an ellipsis if they are too wide."""
    flat = [(printable(text[: 4 * max(0, width) + 4]).replace("\n", " "), role) for text, role in spans]
    if width_of(flat) <= width:
        return flat
    kept = cut(flat, 0, fitting("".join(text for text, _ in flat), width - 1))
    return [*kept, ("…", kept[-1][1])] if kept else []


def padded(spans: Iterable[Span], width: int) -> list[Span]:
    kept = shortened(spans, width)
    return [*kept, (" " * (width - width_of(kept)), "")]


def row(left: Iterable[Span], width: int, right: Iterable[Span] = (), fill: str = "") -> Line:
    """Lays out one line. Where both do not fit, `left` is shortened."""
    if ending := shortened(right, width):
        spans = [*padded(left, width - width_of(ending) - 1), (" ", ""), *ending]
    else:
        spans = shortened(left, width)
    return Line(restyled(spans, fill) if fill else tuple(spans), fill=fill)


def rule(width: int, left: Sequence[Span] = (), right: Sequence[Span] = (), role: str = "faint") -> Line:
    ending = [(" ", ""), *shortened(right, width - 6), (" ─", role)] if right else []
    opening = [("─ ", role), *shortened(left, width - width_of(ending) - 4), (" ", "")] if left else []
    return Line((*opening, ("─" * (width - width_of([*opening, *ending])), role), *ending))


def prose(text: str, width: int, role: str = "") -> list[Line]:
    return wrap([(text, role)], width)


def wrap(spans: Iterable[Span], width: int, *, at_words: bool = True) -> list[Line]:
    return [line for paragraph in _paragraphs(spans) for line in _wrapped(paragraph, max(2, width), at_words=at_words)]


def _paragraphs(spans: Iterable[Span]) -> list[list[Span]]:
    lines: list[list[Span]] = [[]]
    for text, role in spans:
        first, *rest = printable(text).split("\n")
        lines[-1].append((first, role))
        lines += [[(piece, role)] for piece in rest]
    return lines


def indent(
    lines: Iterable[Line], first: Sequence[Span], rest: Sequence[Span] | None = None, *, is_copied: bool = False
) -> list[Line]:
    """Puts `first` before the first line, and `rest`, or else as many spaces, before the others."""
    rest = [(" " * width_of(first), "")] if rest is None else rest
    made: list[Line] = []
    for line in lines:
        prefix = rest if made else first
        is_kept = is_copied and line.joint == "\n" and not line.gutter
        gutter = 0 if is_kept else line.gutter + sum(len(text) for text, _ in prefix)
        made.append(Line((*prefix, *line.spans), gutter, line.joint, line.fill))
    return made


def margin(lines: Iterable[Line], size: int) -> list[Line]:
    return indent(lines, [(" " * size, "")])


def filled(lines: Iterable[Line], role: str) -> list[Line]:
    return [line._replace(spans=restyled(line.spans, role), fill=role) for line in lines]


def _edges(text: str) -> Sequence[int]:
    """The cell at which each character starts, and then the text's width."""
    if text.isascii() and "\t" not in text:
        return range(len(text) + 1)
    widths = [0] * len(text)
    for start, _, size in split_graphemes(text.replace("\t", " "))[0]:
        widths[start] = len(TAB) if text[start] == "\t" else size
    return list(accumulate(widths, initial=0))


def _wrapped(spans: list[Span], width: int, *, at_words: bool) -> Iterator[Line]:
    text = "".join(piece for piece, _ in spans)
    edges = _edges(text)
    starts = list(accumulate((len(piece) for piece, _ in spans), initial=0))
    start, joint = 0, "\n"
    while True:
        end = max(start + 1, bisect_right(edges, edges[start] + width) - 1)
        if at_words and end < len(text):
            end = _word_end(text, edges, start, end)
        first, last = bisect_right(starts, start) - 1, bisect_right(starts, end)
        yield Line(tuple(cut(spans[first:last], start - starts[first], end - starts[first])), joint=joint)
        joint = " " if at_words and text[end : end + 1] == " " else ""
        if (start := end + len(joint)) >= len(text):
            return


def _word_end(text: str, edges: Sequence[int], start: int, end: int) -> int:
    """A line may end at a space, or before a wide character: CJK has no spaces."""
    for at in range(end, start, -1):
        if text[at] == " " or (edges[at + 1] - edges[at] == 2 and text[at].isalpha()):
            return at if text[start:at].strip() else end
    return end
