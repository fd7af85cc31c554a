"""Checks a file's syntax, with no program but the host. Everything here blocks."""

import ast
import json
import re
import time
import tomllib
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import tree_sitter

from moorage.features.diagnostics.findings import CodeFinding, introduced

PARSE_SECONDS = 0.4
MAX_ERRORS = 3  # the later ones mostly follow from the first
READ_BYTES = 4096

Errors = list[tuple[int, str]]  # each a line, counted from 1, and a message

_JSON_WITH_COMMENTS = re.compile(
    r"(?i)\.jsonc$|/([tj]sconfig[^/]*|\.?(devcontainer|eslintrc|babelrc|swcrc)|deno|turbo|wrangler)\.json$"
    r"|/\.(vscode|zed)/"
)
_TEMPLATE = re.compile(r"(?<!\$)\{\{|\{%|<%")
_WITH_MACROS = (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp")  # a grammar cannot read every correct file of these


class _TooSlowError(Exception):
    pass


def new_errors(path: Path, before: str | None, after: str) -> list[CodeFinding]:
    extension = path.suffix.lower()
    has_comments = "json" in extension and _JSON_WITH_COMMENTS.search(str(path))
    check = _json_with_comments if has_comments else _CHECKS.get(extension)
    if check is None or (not before and extension in _WITH_MACROS):
        return []
    try:
        if not (new := check(after)):
            return []
        old = check(before) if before else []
    except (_TooSlowError, RecursionError, MemoryError, ValueError, ImportError):  # a check must never fail an edit
        return []
    if old and extension in _WITH_MACROS:
        return []
    return introduced(_findings(path, before or "", old), _findings(path, after, new))[:MAX_ERRORS]


def _findings(path: Path, text: str, errors: Errors) -> list[CodeFinding]:
    lines = text.rstrip().split("\n")  # an error at the end of the file is put on its last line
    return [CodeFinding.at(path, lines, min(line, len(lines)), message) for line, message in errors]


def _python(text: str) -> Errors:
    """Python's own parser words errors best, but the project may use syntax that is newer than the host's."""
    try:
        ast.parse(text)
    except IndentationError as error:
        return [(error.lineno or 1, error.msg)]
    except SyntaxError as error:
        line, nodes = error.lineno or 1, list(_bad_nodes("python", text))
        if any(node.start_point.row <= line <= node.end_point.row + 2 for node in nodes):
            return [(line, error.msg)]
        return list(map(_described, nodes))
    return []


def _json(text: str) -> Errors:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return [(error.lineno, error.msg)]
    return []


def _json_with_comments(text: str) -> Errors:
    return _by_grammar("javascript", f"[{text}\n]")


def _toml(text: str) -> Errors:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line = re.search(r"line (\d+)", place)
        return [(int(line[1]) if line else text.rstrip().count("\n") + 1, message)]
    return []


def _yaml(text: str) -> Errors:
    import yaml

    deadline = time.monotonic() + PARSE_SECONDS
    try:
        for _ in yaml.parse(text, yaml.SafeLoader):
            if time.monotonic() > deadline:
                raise _TooSlowError
    except yaml.MarkedYAMLError as error:
        if error.problem_mark and not _TEMPLATE.search(text):  # a template is YAML only once it is filled in
            return [(error.problem_mark.line + 1, str(error.problem))]
    except yaml.YAMLError:
        return [(1, "a control character is not allowed")]
    return []


def _by_grammar(grammar: str, text: str) -> Errors:
    return list(map(_described, _bad_nodes(grammar, text)))


@cache
def _language(grammar: str) -> tree_sitter.Language:
    package, _, dialect = grammar.partition(":")
    load = getattr(import_module(f"tree_sitter_{package}"), f"language_{dialect}" if dialect else "language")
    return tree_sitter.Language(load())


def _bad_nodes(grammar: str, text: str) -> Iterator[tree_sitter.Node]:
    """Yield the innermost nodes that are in error. The text is fed in pieces, which lets other threads run."""
    parser, source = tree_sitter.Parser(_language(grammar)), f"{text}\n".encode()
    deadline = time.thread_time() + PARSE_SECONDS

    def read(offset: int, _: object) -> bytes:
        end = source.find(b"\n", offset + READ_BYTES) + 1 or len(source)  # so that no character is split
        return source[offset:end] if time.thread_time() < deadline else b""

    pending = [parser.parse(read).root_node]
    if time.thread_time() >= deadline:
        raise _TooSlowError
    while pending:
        node = pending.pop()
        inner = [child for child in node.children if child.has_error]
        pending += reversed(inner)
        if node.has_error and not inner:
            yield node


def _described(node: tree_sitter.Node) -> tuple[int, str]:
    """The message quotes none of the file, since a quotation could hold part of a secret."""
    first, last = node.start_point.row + 1, node.end_point.row + 1
    if node.is_missing:
        return first, f"syntax error: {node.type if node.is_named else repr(node.type)} is missing"
    return first, "syntax error here or just before" if first == last else "syntax error in the code that starts here"


def _each(extensions: str, grammar: str) -> dict[str, Callable[[str], Errors]]:
    return dict.fromkeys(extensions.split(), partial(_by_grammar, grammar))


_CHECKS: dict[str, Callable[[str], Errors]] = {
    **dict.fromkeys((".py", ".pyi"), _python),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    ".json": _json,
    ".toml": _toml,
    **_each(".js .jsx .mjs .cjs", "javascript"),
    **_each(".ts .mts .cts", "typescript:typescript"),
    **_each(".tsx", "typescript:tsx"),
    **_each(".go", "go"),
    **_each(".rs", "rust"),
    **_each(".java", "java"),
    **_each(".rb", "ruby"),
    **_each(".sh .bash", "bash"),
    **_each(".c", "c"),
    **_each(".h .cc .cpp .cxx .hh .hpp", "cpp"),
}
