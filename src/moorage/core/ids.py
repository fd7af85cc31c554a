"""Makes random ids, and resolves the prefixes of them that people type."""

import os
from collections.abc import Mapping
from typing import TypeVar

from moorage.core.errors import MoorageError

MAX_NAMED_MATCHES = 5

T = TypeVar("T")


def new_id(digits: int = 16) -> str:
    return os.urandom(digits).hex()[:digits]


def new_call_id() -> str:
    """Return nine letters and digits, which is the strictest form that any provider requires."""
    alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
    return "".join(alphabet[byte % len(alphabet)] for byte in os.urandom(9))


def only_match(typed: str, matches: Mapping[str, T], missing: str) -> T:
    """Return the one thing that a typed prefix names. `matches` are by id, and `missing` is the error for none."""
    if not matches:
        raise MoorageError("not_found", missing)
    if len(matches) > 1:
        ids = ", ".join(list(matches)[:MAX_NAMED_MATCHES]) + (" and others" if len(matches) > MAX_NAMED_MATCHES else "")
        raise MoorageError("ambiguous", f"{typed} could be {ids}. Type more of it.")
    return next(iter(matches.values()))
