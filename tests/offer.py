"""Everything that a program may rely on, a line each. `make docs` adds what is new to `offered.txt`.

A line that must not grow, such as an operation's required fields, lists its whole content.
"""

import importlib
import inspect
import os
import re
from pathlib import Path

from moorage.frontends.cli.parser import build, terminal_parser
from moorage.frontends.gateway import app
from moorage.frontends.gateway.door import Door
from moorage.frontends.gateway.site import Site
from moorage.protocol.schema import json_schema
from moorage.root import Root

PINNED = Path(__file__).with_name("offered.txt")


def pinned():
    return set(PINNED.read_text().splitlines())


def offered():
    return {*python(), *commands(build()), *commands(terminal_parser()), *protocol(), *routes()}


def python():
    for name in ("client", "protocol", "testing"):
        module = importlib.import_module(f"moorage.{name}")
        for public in module.__all__:
            yield f"python {name}.{public}"
            if name != "protocol":
                yield from _members(f"python {name}.{public}", getattr(module, public))


def _members(label, value):
    members = inspect.getmembers(value) if isinstance(value, type) else [("", value)]
    for name, member in members:
        if name.startswith("_") and name != "__init__":
            continue
        yield f"{label}.{name}".rstrip(".")
        for place, parameter in enumerate(
            inspect.signature(member).parameters.values() if inspect.isfunction(member) else ()
        ):
            how = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {place}"
            yield f"{label}.{name} takes {parameter.name} {how}"


def commands(parser):
    yield f"command {parser.prog}"
    for name, child in parser.commands.items():
        yield f"command {parser.prog} {name}"
        yield from commands(child.complete())
    for action in parser._actions:
        for name in set(action.option_strings) - {"-h", "--help"}:
            yield f"command {parser.prog} {name}"
            yield from (f"command {parser.prog} {name} {choice}" for choice in action.choices or ())


def protocol():
    schema = json_schema()
    for name, operation in schema["operations"].items():
        given = schema["$defs"][_kinds(operation["input"])[0]]
        yield f"operation {name} needs {' '.join(sorted(given.get('required', ()))) or 'nothing'}"
        yield f"operation {name} gives {_kinds(operation['result'])[0]}"
    for name, definition in schema["$defs"].items():
        for field, shape in definition.get("properties", {}).items():
            yield from (f"field {name}.{field} {kind}" for kind in _kinds(shape))


def _kinds(shape):
    if "anyOf" in shape:
        return [kind for choice in shape["anyOf"] for kind in _kinds(choice)]
    if isinstance(shape.get("items"), dict):
        return [f"list of {kind}" for kind in _kinds(shape["items"])]
    return shape.get("enum") or [re.sub(".*/", "", shape.get("$ref") or shape.get("type", "any"))]


def routes():
    for route in app.build(Door(Root(Path(os.devnull))), Site("127.0.0.1", 0)).routes:
        yield from (f"route {method} {route.path}" for method in getattr(route, "methods", None) or ["WEBSOCKET"])


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | offered())))
