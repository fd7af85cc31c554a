"""The extra HTTP headers of a connection, which company gateways may require. No error message shows a value."""

import re
from collections.abc import Mapping

from moorage.config.schema import ConnectionSettings
from moorage.core.errors import MoorageError

ANTHROPIC_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"  # lines of `Name: value`, as Anthropic's own tools read them

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_RESERVED = ("content-length", "content-type", "transfer-encoding", "connection")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SECRET = re.compile(r"(?i)auth|key|token|secret|password|cookie|signature")


def extra_headers(
    table: str, connection: ConnectionSettings, environment: Mapping[str, str], *, is_anthropic: bool
) -> dict[str, str]:
    """Return the headers by lower-case name. Those in the table override those in the environment variable."""
    headers: dict[str, str] = {}
    for line in environment.get(ANTHROPIC_VARIABLE, "").splitlines() if is_anthropic else ():
        name, has_value, value = line.partition(":")
        if line.strip() and not has_value:
            raise MoorageError("invalid_config", f"Each line of {ANTHROPIC_VARIABLE} must be `Name: value`.")
        headers |= _checked(name, value, ANTHROPIC_VARIABLE) if has_value else {}
    return headers | expanded_headers(table, connection.headers, environment)


def expanded_headers(table: str, written: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Check a table's `headers`, and put in the value of each `${NAME}`."""
    headers: dict[str, str] = {}
    for name, value in written.items():
        where = f"`{table}.headers`"
        if unset := [variable for variable in _REFERENCE.findall(value) if not environment.get(variable, "").strip()]:
            raise MoorageError("invalid_config", f"{unset[0]} is not set, and {where} names it. Export it.")
        headers |= _checked(name, _REFERENCE.sub(lambda found: environment[found[1]].strip(), value), where)
    return headers


def _checked(name: str, value: str, where: str) -> dict[str, str]:
    name, value = name.strip(), value.strip()
    if not _NAME.fullmatch(name):
        raise MoorageError("invalid_config", f"A name in {where} is not one that a header can have, such as X-Team.")
    if name.lower() in _RESERVED:
        raise MoorageError("invalid_config", f"Remove {name} from {where}: Moorage sets that header itself.")
    if not (value.isascii() and value.isprintable()):
        raise MoorageError("invalid_config", f"The value of {name} in {where} must be one line of ASCII.")
    return {name.lower(): value}


def carry_a_key(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _KEY_HEADERS)


def secret_variables(headers: Mapping[str, str]) -> set[str]:
    """Return the variables that hold keys, judging by the header's name and by the variable's own."""
    pairs = ((name, variable) for name, value in headers.items() for variable in _REFERENCE.findall(value))
    return {variable for name, variable in pairs if _SECRET.search(f"{name} {variable}")}


def secret_values(headers: Mapping[str, str]) -> list[str]:
    """Return the secret values without a scheme such as Bearer, since a server may quote only the token."""
    return [value.split()[-1] for name, value in headers.items() if value and _SECRET.search(name)]
