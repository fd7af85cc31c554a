"""The extra HTTP headers of a connection, as company gateways demand them. No error shows a value."""

import re
from collections.abc import Mapping

from moorage.config.schema import ConnectionSettings
from moorage.core.errors import MoorageError

ANTHROPIC_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"  # lines of `Name: value`, as Anthropic's own tools read them

_REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OURS = ("content-length", "content-type", "transfer-encoding", "connection")
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_SECRET = re.compile(r"(?i)auth|key|token|secret|password|cookie|signature")


def extra_headers(
    table: str, connection: ConnectionSettings, environment: Mapping[str, str], *, is_anthropic: bool
) -> dict[str, str]:
    """By name, in lower case. The table's come after those of the variable."""
    headers: dict[str, str] = {}
    for line in environment.get(ANTHROPIC_VARIABLE, "").splitlines() if is_anthropic else ():
        name, has_value, value = line.partition(":")
        if line.strip() and not has_value:
            raise MoorageError("invalid_config", f"Each line of {ANTHROPIC_VARIABLE} must be `Name: value`.")
        headers |= _checked(name, value, ANTHROPIC_VARIABLE) if has_value else {}
    for name, value in connection.headers.items():
        where = f"`{table}.headers`"
        if unset := [variable for variable in _REFERENCE.findall(value) if not environment.get(variable, "").strip()]:
            raise MoorageError("invalid_config", f"{unset[0]} is not set, and {where} names it. Export it.")
        headers |= _checked(name, _REFERENCE.sub(lambda found: environment[found[1]].strip(), value), where)
    return headers


def _checked(name: str, value: str, where: str) -> dict[str, str]:
    name, value = name.strip(), value.strip()
    if not _NAME.fullmatch(name):
        raise MoorageError("invalid_config", f"A name in {where} is not one that a header can have, such as X-Team.")
    if name.lower() in _OURS:
        raise MoorageError("invalid_config", f"Remove {name} from {where}: Moorage sets that header itself.")
    if not (value.isascii() and value.isprintable()):
        raise MoorageError("invalid_config", f"The value of {name} in {where} must be one line of ASCII.")
    return {name.lower(): value}


def carry_a_key(headers: Mapping[str, str]) -> bool:
    return any(name in headers for name in _KEY_HEADERS)


def secret_variables(headers: Mapping[str, str]) -> set[str]:
    """The variables in a table of headers that are to be treated as keys, going by either name."""
    pairs = ((name, variable) for name, value in headers.items() for variable in _REFERENCE.findall(value))
    return {variable for name, variable in pairs if _SECRET.search(f"{name} {variable}")}


def secret_values(headers: Mapping[str, str]) -> list[str]:
    """Without a scheme such as Bearer, since a server may quote the rest alone."""
    return [value.split()[-1] for name, value in headers.items() if value and _SECRET.search(name)]
