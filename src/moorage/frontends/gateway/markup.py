"""Markdown as a tree of plain values, from which the page builds its elements.

No HTML is ever written or parsed, so nothing in a model's text can become markup. A picture becomes a link, since
loading it would tell another site what the model chose to put in its address.

The gateway runs this as a process of its own: see `renderer`.
"""

import functools
import re
import signal
import sys
from collections.abc import Container

import msgspec
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

MAX_PARSED_CHARACTERS = 200_000
MAX_COLOURED_CHARACTERS = 20_000
MAX_CPU_SECONDS = 1
MAX_DEPTH = 19  # the parser drops what lies deeper

# Text, or an element: its tag, its attributes and its children.
Node = str | tuple[str, dict[str, str], list["Node"]]

_PARSER = MarkdownIt("commonmark", {"html": False, "linkify": True}).enable(["table", "strikethrough", "linkify"])
_LINK = re.compile(r"(?i)(https?://|mailto:)")
_COLOURS: tuple[tuple[Container[object], str], ...] = (
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Tag, "keyword"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Builtin, "name"),
    (Token.Generic.Inserted, "inserted"),
    (Token.Generic.Deleted, "deleted"),
)

assert _PARSER.linkify is not None
_PARSER.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # setup.py and README.md are not sites


def tree_of(text: str) -> list[Node]:
    if len(text) <= MAX_PARSED_CHARACTERS:
        tokens = _PARSER.parse(text)
        every = [*tokens, *(child for token in tokens for child in token.children or ())]
        if all(token.level < MAX_DEPTH for token in every):
            return _children(SyntaxTreeNode(tokens))
    return _plain(text)


def _plain(text: str) -> list[Node]:
    return [("p", {"class": "plain"}, [text])]


def _children(parent: SyntaxTreeNode) -> list[Node]:
    return [node for child in parent.children for node in _nodes(child)]


def _nodes(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            return [node.content]
        case "softbreak":
            return [("br", {}, [])]
        case "code_inline":
            return [("code", {}, [node.content])]
        case "fence" | "code_block":
            return [("pre", {}, [("code", {}, _coloured(node.content, "".join(node.info.split()[:1])))])]
        case "link" | "image":
            address = str(node.attrs.get("href") or node.attrs.get("src") or "")
            words = _children(node) or [address]
            return [("a", {"href": address}, words)] if _LINK.match(address) else words
        case "ordered_list":
            return [("ol", {"start": str(node.attrs.get("start", 1))}, _children(node))]
        case "th" | "td":
            return [(node.tag, {"class": str(node.attrs.get("style", "")).partition(":")[2]}, _children(node))]
        case _:
            return [(node.tag, {}, _children(node))] if node.tag and not node.hidden else _children(node)


def _coloured(code: str, language: str) -> list[Node]:
    if len(code) > MAX_COLOURED_CHARACTERS or (lexer := _lexer(language[:40])) is None:
        return [code]
    nodes: list[Node] = []
    for token, text in lexer.get_tokens(code):
        colour = next((name for kind, name in _COLOURS if token in kind), None)
        nodes.append(("span", {"class": colour}, [text]) if colour else text)
    return nodes


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return None


def _give_up(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    """Answers each line of input, a text in JSON, with a line that holds its tree."""
    signal.signal(signal.SIGVTALRM, _give_up)
    for line in sys.stdin.buffer:
        text = msgspec.json.decode(line, type=str)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
            tree = tree_of(text)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except TimeoutError:
            tree = _plain(text)
        sys.stdout.buffer.write(msgspec.json.encode(tree) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # it ends quietly with the gateway
    main()
