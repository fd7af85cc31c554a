"""Writes the reference pages under docs/ from the code. With --check, fails if they are out of date."""

import inspect
import re
import sys
from pathlib import Path

import msgspec

from moorage.frontends.cli.parser import build, terminal_parser
from moorage.protocol.base import result_type
from moorage.protocol.decoding import built_in_decoder
from moorage.protocol.schema import OPERATIONS

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "`make docs` writes this page from the code.\n"


def command(parser):
    words = [a.metavar if a.nargs in (None, "+") else f"[{a.metavar}]" for a in parser._get_positional_actions()]
    yield f"\n## {' '.join([parser.prog, *words])}\n\n{parser.description}.\n"
    rows = [action for action in parser._actions if action.dest != "help" and action is not parser._group]
    if rows:
        yield "\n| Argument | Meaning |\n|---|---|\n"
    for action in rows:
        value = action.metavar or "\\|".join(action.choices or ())
        yield f"| `{' '.join([', '.join(action.option_strings), value]).strip()}` | {action.help} |\n"


def commands(parser):
    for child in dict.fromkeys(parser.commands.values()):
        if not child.complete().commands or (child.get_default("handler") and "list" not in child.commands):
            yield from command(child)
        yield from commands(child)


def summary(kind):
    return re.sub(r"\s+", " ", inspect.getdoc(kind))


def fields(kind, skip=()):
    if not isinstance(kind, type):
        return "JSON"
    listed = [f for f in msgspec.structs.fields(kind) if f.name not in skip]
    return ", ".join(f"`{f.encode_name}{'' if f.required else '?'}`" for f in listed) or "nothing"


def operations():
    yield "\nA `?` marks a field with a default. `moorage call schema` gives the types.\n"
    yield "Access is what a [remote caller](security.md#remote-callers) needs.\n"
    yield "\n## Operations\n\n| Operation | Access | Meaning | Input | Result |\n|---|---|---|---|---|\n"
    for name, kind in OPERATIONS.items():
        yield f"| `{name}` | {kind.access} | {summary(kind)} | {fields(kind)} | {fields(result_type(kind))} |\n"
    yield "\n## Events\n\nEach also has `type`, `seq` and `at`.\n\n| Type | Meaning | Fields |\n|---|---|---|\n"
    for kind in built_in_decoder().types.values():
        yield f"| `{kind.__struct_config__.tag}` | {summary(kind)} | {fields(kind, ('seq', 'at'))} |\n"


def main():
    pages = {
        DOCS
        / "commands.md": f"# Commands\n\n{GENERATED}{''.join(command(terminal_parser()))}{''.join(commands(build()))}",
        DOCS / "operations.md": f"# Operations and events\n\n{GENERATED}{''.join(operations())}",
    }
    for path, text in pages.items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is out of date. Run `make docs`.")


main()
