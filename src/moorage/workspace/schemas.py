"""Checks a value against a JSON Schema that someone else wrote. Checking blocks.

A regular expression can take years, and Python lets no other thread run meanwhile. So a schema that has one is checked
in a subprocess with a time limit, which is this module. `jsonschema` is slow to import, so that waits for first use.
"""

import re
import subprocess
import sys
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_ERRORS = 10
MAX_PATTERN_SECONDS = 5  # of processor time
MAX_WAIT_SECONDS = 60

_HAS_PATTERN = re.compile(rb'"pattern":"|"patternProperties":')


class SchemaFaultError(Exception):
    """The schema could not be applied. The message says why."""


class Mismatch(Struct, frozen=True):
    """`best` is the JSON path and message of its likeliest cause, and `causes` those of each alternative."""

    best: tuple[str, str]
    causes: list[tuple[str, str]]


def validator_class(schema: dict[str, Any]) -> "type[Validator]":
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def mismatches(schema: dict[str, Any], value: object) -> list[Mismatch]:
    """Return the first ways in which the value does not fit. Raises `SchemaFaultError`."""
    if value is None or not _HAS_PATTERN.search(msgspec.json.encode(schema)):
        return _mismatches(schema, value)
    command, given = [sys.executable, "-P", "-m", __name__], msgspec.json.encode([schema, value])
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=MAX_WAIT_SECONDS)
        found = msgspec.json.decode(done.stdout, type=list[Mismatch] | str)
    except (subprocess.TimeoutExpired, msgspec.DecodeError):
        found = f"one of its patterns takes more than {MAX_PATTERN_SECONDS} s to match. Make it simpler"
    if isinstance(found, str):
        raise SchemaFaultError(found)
    return list(found)


def _mismatches(schema: dict[str, Any], value: Any) -> list[Mismatch]:
    from jsonschema.exceptions import best_match
    from referencing import Registry

    try:
        kind = validator_class(schema)
        errors = list(islice(kind(schema, registry=Registry()).iter_errors(value), MAX_ERRORS))  # it fetches nothing
        if errors:
            kind.check_schema(schema)
    except RecursionError:
        raise SchemaFaultError("it refers to itself without end") from None
    except Exception as error:  # a broken schema can fail in any way
        raise SchemaFaultError(f"it is not valid ({type(error).__name__})") from None
    return [
        Mismatch((best.json_path, best.message), [(each.json_path, each.message) for each in error.context or [error]])
        for error in errors
        for best in [best_match([error])]
    ]


def _main() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_PATTERN_SECONDS, MAX_PATTERN_SECONDS))
    try:
        found: list[Mismatch] | str = _mismatches(*msgspec.json.decode(sys.stdin.buffer.read()))
    except SchemaFaultError as fault:
        found = str(fault)
    sys.stdout.buffer.write(msgspec.json.encode(found))


if __name__ == "__main__":
    _main()
