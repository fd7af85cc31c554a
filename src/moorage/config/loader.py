"""Reads `config.toml`. Every error names the file, the key and the fix."""

import codecs
import re
from functools import cache, lru_cache, partial
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import FieldInfo

from moorage.config.kinds import CommandLine
from moorage.config.schema import Config
from moorage.config.table import FEATURE_TABLES
from moorage.core.errors import MoorageError
from moorage.core.text import TooDeepError, normalize_key, parse_toml, plain_newlines, suggestion

MAX_CONFIG_BYTES = 1 << 20

S = TypeVar("S", bound=Struct)


class _SettingError(Exception):
    pass


@cache
def _config_type() -> type[Config]:
    """`Config` with a field for each feature's table."""
    tables = [(table.name, table.kind, table.default) for table in FEATURE_TABLES]
    return cast("type[Config]", msgspec.defstruct("Config", tables, bases=(Config,)))


def load_config(path: Path) -> Config:
    return parse_config(read_bytes(path), path)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise MoorageError("invalid_config", f"{path} cannot be read: {error.strerror}.") from None


@lru_cache(maxsize=4)
def parse_config(data: bytes, path: Path) -> Config:
    try:
        return _read_table(_config_type(), _parse(data), "")
    except _SettingError as error:
        raise MoorageError("invalid_config", f"{path}: {error}") from None


def overlay_config(path: Path, overlay: bytes, overlay_path: Path) -> Config:
    """Read the user's file with a project's on top of it. Tables are merged, and lists are joined."""

    def merge(base: Any, top: Any) -> Any:
        if isinstance(base, dict) and isinstance(top, dict):
            return base | {key: merge(base.get(key), value) for key, value in top.items()}
        return [*base, *top] if isinstance(base, list) and isinstance(top, list) else top

    parse_config(data := read_bytes(path), path)
    try:
        return _read_table(_config_type(), merge(_parse(data), _parse(overlay)), "")
    except _SettingError as error:
        raise MoorageError("invalid_config", f"{overlay_path}: {error}") from None


def decode_text(data: bytes) -> str:
    try:
        text = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeError:
        text = data.decode("cp1252", "replace")
    return plain_newlines(text)


def _parse(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_CONFIG_BYTES:
        raise _SettingError(f"the file is larger than {MAX_CONFIG_BYTES >> 20} MiB. Check that it is the right file.")
    text = decode_text(data)
    try:
        return parse_toml(text)
    except TooDeepError:
        raise _SettingError("the file nests too deeply to be a configuration.") from None
    except ValueError as error:
        found = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().rpartition("\n")[2]
        key = re.match(r"\s*([\w.-]+)\s*[=:]", line)  # only the key is shown: the value may be a secret
        where = f"`{key[1]}` is not valid TOML" if key else "this is not valid TOML"
        fix = 'Write each setting once, as key = "value" with straight quotes.'
        if "\xa0" in line:
            fix = "The line has a no-break space, as text from a web page may. Type a plain space in its place."
        elif line.lstrip().startswith("```"):
            fix = "Remove the lines that begin with ```."
        raise _SettingError(f"{where}: {error}. {fix}") from None


def parse_table(kind: type[S], given: object, key: str) -> S:
    """Parse one table by the same rules, so that a mistake in it need not invalidate the rest of the file."""
    try:
        return _read_table(kind, given, f"{key}.")
    except _SettingError as error:
        raise MoorageError("invalid_config", str(error)) from None


def _read_table(kind: type[S], given: object, path: str) -> S:
    fields = _fields(kind)
    values = {}
    for written, value in _entries(given, path).items():
        name = _by_normalized_name(kind).get(normalize_setting(written), written.strip().lower())
        if name not in fields:
            raise _SettingError(f"`{path}{written}` is not a setting. {_hint(name, fields, path)}")
        if name in values:
            raise _SettingError(f"`{path}{name}` is set twice. Remove one.")
        values[name] = _read_value(fields[name].type, value, path + name)
    for name, field in fields.items():
        if field.required and name not in values:
            raise _SettingError(f"`{path}{name}` is missing. Set it to {_description(field.type)}.")
    return kind(**values)


def _entries(given: object, path: str) -> dict[str, object]:
    if not isinstance(given, dict):
        raise _SettingError(f"`{path[:-1]}` must be a table. Write it as [{path[:-1]}], with its settings below.")
    return given


def _read_value(kind: Any, given: object, key: str) -> object:
    if NoneType in get_args(kind):  # TOML has no null
        kind = get_args(kind)[0]
    bare = kind.__origin__ if get_origin(kind) is Annotated else kind
    if bare is Any:
        return given
    if _is_table(bare):
        return _read_table(bare, given, f"{key}.")
    if get_origin(bare) is dict:
        item_kind, entries = get_args(bare)[1], _entries(given, f"{key}.")
        read = _read_text if item_kind is str else partial(_read_value, item_kind)
        return {name: read(item, f"{key}.{name}") for name, item in entries.items()}
    if get_origin(bare) is tuple and _is_table(get_args(bare)[0]):
        items = given if isinstance(given, list) else [given]
        if not all(isinstance(item, dict) for item in items):
            raise _SettingError(f"`{key}` must be a list of tables. Write each as [[{key}]], with its settings below.")
        return tuple(_read_table(get_args(bare)[0], item, f"{key}.") for item in items)
    if kind == CommandLine:
        return _read_command(given, key)
    if isinstance(given, str | int) and get_origin(bare) is tuple:
        given = [given]
    if isinstance(given, list) and bare == tuple[str, ...]:
        given = _words(given)
    if isinstance(given, str):
        given = given.strip().lower().replace("_", "-") if get_origin(bare) is Literal else given.strip()
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        verb = "be"
        if isinstance(given, list) and (place := re.search(r"at `\$\[(\d+)\]`$", str(error))):
            verb, given = "hold", given[int(place[1])]  # the whole of a long list would be cut before the bad item
        # What was put in place of a variable's name or an address may hold a key.
        shown = "that" if key.endswith(("_env", "url", "proxy", "args")) else msgspec.json.encode(given).decode()[:60]
        raise _SettingError(f"`{key}` cannot {verb} {shown}. Set it to {_description(kind)}.") from None


def _is_table(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _read_text(given: object, key: str) -> str:
    """Read a value of a table such as `env`. It is kept as written, and never shown, since it may be a secret."""
    if not isinstance(given, str | int | float):
        raise _SettingError(f"`{key}` cannot be that. Set it to some text in quotes.")
    return str(given).lower() if isinstance(given, bool) else str(given)


def _words(given: list[object]) -> list[object]:
    """Turn numbers into text, since a port among a command's arguments is often written without quotes."""
    return [str(word) if type(word) is int else word for word in given]


def _read_command(given: object, key: str) -> str | tuple[str, ...]:
    if isinstance(given, str) and given.strip():
        return given.strip()
    if isinstance(given, list) and given and given[0] and all(isinstance(word, str) for word in _words(given)):
        return tuple(map(str, given))
    raise _SettingError(f"`{key}` cannot be that. Set it to {_description(CommandLine)}.")


def _hint(name: str, fields: dict[str, FieldInfo], path: str) -> str:
    if name in ("api_key", "key", "token") and "api_key_env" in fields:
        return "Keep the key with `moorage login`, or name an environment variable that holds it in `api_key_env`."
    if path and name in _fields(_config_type()):
        return f"Move `{name}` above the first [table], or it counts as part of that table."
    if close := suggestion(name, fields):
        return f"Did you mean `{close}`?"
    if ".models." in path and name[:1].isdigit():
        return 'A model name with a dot needs quotes, as in [connections.local.models."llama-3.1"].'
    return f"Remove it. The settings here are {', '.join(fields)}."


@cache
def _fields(kind: type[Struct]) -> dict[str, FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def normalize_setting(key: str) -> str:
    """Normalise a setting's name, so that `baseUrl` matches `base_url`, and `personalization` is found."""
    return normalize_key(key).replace("ization", "isation")


@cache
def _by_normalized_name(kind: type[Struct]) -> dict[str, str]:
    return {normalize_setting(name): name for name in _fields(kind)}


def _description(kind: object) -> str:
    if isinstance(kind, Meta):
        return kind.description or ""
    return "".join(_description(part) for part in get_args(kind))
