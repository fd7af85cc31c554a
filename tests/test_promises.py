"""A program that follows the last release's user docs keeps working. `promises.toml` lists what those docs name."""

import inspect
import pkgutil
import tomllib
from functools import reduce
from pathlib import Path

import msgspec

from moorage import protocol as p
from moorage.frontends.cli.tree import TOP, CommandNode, terminal_ui
from moorage.protocol.base import result_type
from moorage.protocol.decoding import built_in_decoder
from moorage.protocol.schema import OPERATIONS

PROMISED = tomllib.loads(Path(__file__).with_name("promises.toml").read_text())


def fields(kind):
    """Whether each field is required, by its name on the wire."""
    return {field.encode_name: field.required for field in msgspec.structs.fields(kind)}


def missing(promised, kind):
    return [name for name in promised.split() if name.rstrip("?") not in fields(kind)]


def test_commands_keep_their_flags_choices_and_positional_arguments():
    for line, promised in PROMISED["commands"].items():
        node = reduce(CommandNode.child, line.split()[1:], TOP) if " " in line else terminal_ui()
        assert node and node.default.command.handler, line
        flags = {flag: one for one in node.arguments() for flag in one.flags}
        for flag, _, choices in (word.partition("=") for word in promised.split() if word.startswith("-")):
            assert flag in flags and (not choices or {*choices.split("|")} <= {*flags[flag].spec["choices"]}), line
        assert all(flag in promised.split() for flag, one in flags.items() if one.spec.get("required")), line
        were = [word.startswith("[") for word in promised.split() if not word.startswith("-")]
        are = [one.spec.get("nargs") in ("?", "*") for one in node.arguments() if not one.flags]
        assert len(are) >= len(were) and all(are[len(were) :]), line
        assert all(is_optional for was_optional, is_optional in zip(were, are, strict=False) if was_optional), line


def test_operations_keep_their_classes_and_fields_and_require_nothing_new():
    for name, (class_name, given, returned) in PROMISED["operations"].items():
        kind = OPERATIONS[name]
        assert getattr(p, class_name) is kind
        assert missing(given, kind) == [], name
        assert {field for field, is_required in fields(kind).items() if is_required} <= {*given.split()}, name
        assert not returned or missing(returned, result_type(kind)) == [], name


def test_events_keep_their_classes_and_fields():
    for name, (class_name, promised) in PROMISED["events"].items():
        kind = built_in_decoder().types[name]
        assert getattr(p, class_name) is kind
        assert missing(promised, kind) == [], name


def test_python_names_keep_their_parameters_and_attributes():
    for name, promised in PROMISED["python"].items():
        found = pkgutil.resolve_name(f"moorage.{name}")
        assert {*promised.split()} <= {*inspect.signature(found).parameters, *dir(found)}, name
