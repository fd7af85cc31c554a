"""Edits `config.toml` for the user. Comments and layout are kept, and a file that would not load is never written."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from moorage.config.loader import decode_text, normalize_setting, parse_config, read_bytes
from moorage.core.errors import MoorageError

Change = tuple[Sequence[str], Any]

_TABLES_OF_NAMES = ("connections", "models", "mcp", "engines", "env", "headers")


def revision_of(data: bytes) -> str:
    """Derive the revision from the content, so that an edit by hand makes a new revision too."""
    return hashlib.sha256(data).hexdigest()[:16]


def apply_changes(path: Path, revision: str, changes: Sequence[Change]) -> bytes:
    """Return the file's new content. A value of None removes its key."""
    import tomlkit

    before = read_bytes(path)
    parse_config(before, path)
    document = tomlkit.parse(original := decode_text(before))
    for (*parents, last), value in changes:
        table: Any = document
        try:
            for depth, name in enumerate(parents):
                missing = tomlkit.table(is_super_table=depth < len(parents) - 1)
                table = table.setdefault(_as_written(table, name, parents[:depth]), missing)
            if value is None:
                table.pop(_as_written(table, last, parents), None)
            else:
                table[_as_written(table, last, parents)] = value
        except (AttributeError, TypeError, ValueError):
            raise MoorageError("invalid_request", f"{'.'.join([*parents, last])} cannot be set to that.") from None
    if (text := tomlkit.dumps(document)) == original:
        return before  # so a repeat of a write whose answer was lost is no conflict
    if revision != revision_of(before):
        raise MoorageError("stale_revision", f"{path} has changed since it was read. Read it again.")
    after = (text.replace("\n", "\r\n") if b"\r\n" in before else text).encode()
    parse_config(after, path)
    return after


def _as_written(table: Any, name: str, parents: Sequence[str]) -> str:
    """Find the spelling of a setting that the file uses. A name that the user chose must match exactly."""
    if parents and parents[-1] in _TABLES_OF_NAMES:
        return name
    return next((key for key in table.keys() if normalize_setting(key) == normalize_setting(name)), name)  # noqa: SIM118
