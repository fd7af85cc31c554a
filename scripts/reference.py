"""Writes the reference pages under docs/ from the code. With --check, fails if they are out of date."""

import inspect
import re
import sys
from pathlib import Path

import msgspec

from moorage.frontends.cli.tree import PLUGIN_SECTION, TOP, terminal_ui
from moorage.protocol.base import result_type
from moorage.protocol.decoding import built_in_decoder
from moorage.protocol.schema import OPERATIONS

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "`make docs` writes this page from the code.\n"


def command(node):
    arguments = sorted(node.arguments(), key=lambda one: bool(one.flags))
    words = [f"[{a.metavar}]" if a.spec.get("nargs") in ("?", "*") else a.metavar for a in arguments if not a.flags]
    yield f"\n## {' '.join([node.prog, *words])}\n\n{node.command.summary}.\n"
    if arguments:
        yield "\n| Argument | Meaning |\n|---|---|\n"
    for one in arguments:
        value = one.metavar or "\\|".join(one.spec.get("choices", ()))
        yield f"| `{' '.join([', '.join(one.flags), value]).strip()}` | {one.help} |\n"


def commands():
    for node in (terminal_ui(), *TOP.walk()):
        if node.command.handler and node.section != PLUGIN_SECTION:
            yield from command(node)


def summary(kind):
    return re.sub(r"\s+", " ", inspect.getdoc(kind))


def fields(kind, skip=()):
    if not isinstance(kind, type):
        return "JSON"
    listed = sorted((f for f in msgspec.structs.fields(kind) if f.name not in skip), key=lambda f: not f.required)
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
        DOCS / "commands.md": f"# Commands\n\n{GENERATED}{''.join(commands())}",
        DOCS / "operations.md": f"# Operations and events\n\n{GENERATED}{''.join(operations())}",
    }
    for path, text in pages.items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path.name} is out of date. Run `make docs`.")


main()
