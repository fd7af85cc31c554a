"""Markdown as lines, at a cost that does not grow with the part of a reply that has already been drawn."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from moorage.frontends.tui.text.code import code_lines
from moorage.frontends.tui.text.lines import BLANK, Line, Span, filled, indent, margin, prose, restyled, width_of, wrap

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_MARKED_UP_PARAGRAPH = 20_000  # a longer one is shown as it was written
MIN_COLUMN = 8
OPEN_BLOCKS = 2  # what comes next can still change the last block, and join it to the one before

_MARKS = {"strong": "bold", "em": "italic", "s": "strike", "link": "accent underline"}


class _MarkdownNode(NamedTuple):
    token: "Token"
    children: list["_MarkdownNode"]


class MarkdownRenderer:
    """Draws a text that grows. `_settled` is a start of it that no more text can change, and `_lines` its lines."""

    def __init__(self) -> None:
        self._settled = ""
        self._lines: list[Line] = []
        self._width = 0

    def lines(self, source: str, width: int, *, is_growing: bool = False) -> list[Line]:
        source = source.replace("\r\n", "\n")
        if width != self._width or not source.startswith(self._settled):
            self._settled, self._lines, self._width = "", [], width
        rest = source[len(self._settled) :]
        if (nodes := _parse(rest)) is None:
            return self._lines + prose(rest, width)
        if len(nodes) > OPEN_BLOCKS and (place := nodes[-OPEN_BLOCKS].token.map):
            self._lines += [*_blocks(nodes[:-OPEN_BLOCKS], width, is_growing=False), BLANK]
            self._settled += "\n".join(rest.split("\n")[: place[0]]) + "\n"
            nodes = nodes[-OPEN_BLOCKS:]
        return self._lines + _blocks(nodes, width, is_growing=is_growing)


def table(rows: list[list[list[Span]]], width: int, aligns: list[str]) -> list[Line]:
    """The first row is the heading. Where the columns would be too narrow to read, each row is a list instead."""
    widths = [max(1, *map(width_of, column)) for column in zip(*rows, strict=True)]
    room = width - 2 * (len(widths) - 1)
    if sum(min(each, MIN_COLUMN) for each in widths) > room:
        return list(_records(rows, width))[:-1]
    widest = next(most for most in range(min(room, max(widths)), 0, -1) if sum(min(w, most) for w in widths) <= room)
    widths = [min(each, widest) for each in widths]
    heading = [list(restyled(cell, "bold")) for cell in rows[0]]
    ruler = Line((("  ".join("─" * each for each in widths), "faint"),))
    body = (line for cells in rows[1:] for line in _table_row(cells, widths, aligns))
    return [*_table_row(heading, widths, aligns), ruler, *body]


def _records(rows: list[list[list[Span]]], width: int) -> Iterator[Line]:
    for cells in rows[1:]:
        for name, cell in zip(rows[0], cells, strict=True):
            yield from wrap([*name, (": ", "muted"), *cell], width)
        yield BLANK


def _table_row(cells: list[list[Span]], widths: list[int], aligns: list[str]) -> Iterator[Line]:
    columns = [wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
    for number in range(max(map(len, columns))):
        spans: list[Span] = []
        for column, width, align in zip(columns, widths, aligns, strict=True):
            cell = column[number].spans if number < len(column) else ()
            spare = max(0, width - width_of(cell))
            before = spare if align.endswith("right") else spare // 2 if align.endswith("center") else 0
            spans += [(" " * before, ""), *cell, (" " * (spare - before + 2), "")]
        yield Line(tuple(spans[:-1]))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # With HTML on, the <T> of a type would vanish. So would a line that looks like the target of a link.
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")


def _parse(source: str) -> list[_MarkdownNode] | None:
    """Returns None if the source nests so deeply that the parser would drop the rest of it."""
    tokens: list[Token] = []
    _parser().block.parse(source, _parser(), {}, tokens)
    if any(token.level >= _parser().options["maxNesting"] - 1 for token in tokens):
        return None
    levels: list[list[_MarkdownNode]] = [[]]
    for token in tokens:
        if token.nesting < 0:
            levels.pop()
        else:
            levels[-1].append(node := _MarkdownNode(token, []))
            if token.nesting > 0:
                levels.append(node.children)
    return levels[0]


def _blocks(nodes: list[_MarkdownNode], width: int, *, is_growing: bool) -> list[Line]:
    lines: list[Line] = []
    for before, node in zip([None, *nodes], nodes, strict=False):
        if before and not before.token.hidden:  # a tight list hides its paragraphs
            lines.append(BLANK)
        lines += _block(node, width, is_growing=is_growing and node is nodes[-1])
    return lines


def _block(node: _MarkdownNode, width: int, *, is_growing: bool) -> list[Line]:
    token, children = node
    match token.type.removesuffix("_open"):
        case "paragraph":
            return list(_paragraph(children[0].token.content, width, ""))
        case "heading":
            return list(_paragraph(children[0].token.content, width, "bold accent" if token.tag < "h3" else "bold"))
        case "fence" | "code_block":
            language = next(iter(token.info.split()), "")
            code = code_lines(token.content.removesuffix("\n"), language, width - 2, is_growing=is_growing)
            return filled(margin(code, 1), "shade")
        case "blockquote":
            bar = [("│ ", "faint")]
            return indent(_blocks(children, width - 2, is_growing=is_growing), bar, bar)
        case "bullet_list" | "ordered_list":
            return _list(node, width, is_growing=is_growing)
        case "table":
            rows = [row.children for part in children for row in part.children]
            aligns = [str(cell.token.attrs.get("style", "")) for cell in rows[0]]
            return table([[list(_inline(c.children[0].token.content)) for c in row] for row in rows], width, aligns)
        case "hr":
            return [Line((("─" * width, "faint"),), width)]
        case _:
            return prose(token.content, width)


def _list(node: _MarkdownNode, width: int, *, is_growing: bool) -> list[Line]:
    start = int(node.token.attrs.get("start", 1))
    digits = len(str(start + len(node.children) - 1))
    lines: list[Line] = []
    for number, item in enumerate(node.children, start):
        marker = f"{number:>{digits}}. " if node.token.tag == "ol" else "- "
        body = _blocks(item.children, width - len(marker), is_growing=is_growing and item is node.children[-1])
        is_loose = any(child.token.tag == "p" and not child.token.hidden for child in item.children)
        if is_loose and lines:
            lines.append(BLANK)
        lines += indent(body or [BLANK], [(marker, "accent")], is_copied=True)
    return lines


@lru_cache(maxsize=1024)
def _paragraph(source: str, width: int, role: str) -> tuple[Line, ...]:
    spans = ((source, ""),) if len(source) > MAX_MARKED_UP_PARAGRAPH else _inline(source)
    return tuple(wrap([(text, f"{role} {own}") for text, own in spans], width))


@lru_cache(maxsize=2048)
def _inline(source: str) -> tuple[Span, ...]:
    spans: list[Span] = []
    marks: list[str] = []
    address = ""
    for token in _parser().parseInline(source)[0].children or ():
        if token.nesting > 0:
            marks.append(_MARKS.get(token.type.removesuffix("_open"), ""))
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            marks.pop()
            if token.type == "link_close" and address and [address] != [text for text, _ in spans[-1:]]:
                spans.append((f" ({address})", "muted"))  # a link never hides where it leads
        elif token.type == "image":
            spans.append((f"[image: {token.content or token.attrs.get('src')}]", "muted"))
        else:
            text = "\n" if token.type.endswith("break") else token.content
            spans.append((text, " ".join([*marks, "literal"] if token.type == "code_inline" else marks)))
    return tuple(spans)
