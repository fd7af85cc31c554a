"""Looks for secrets in a file of any size, a part at a time."""

from collections.abc import Sequence
from typing import BinaryIO

from moorage.core.credentials import MAX_VALUE_CHARACTERS, keys_in

PART_BYTES = 8 << 20
OVERLAP_BYTES = 4 * MAX_VALUE_CHARACTERS  # each part repeats this much of the last, so that no secret is cut in two


def secrets_in(file: BinaryIO, known: Sequence[str], *, is_wide: bool = False) -> set[str]:
    """Return the `known` secrets, private keys and tokens in a file. `is_wide` says that it may be UTF-16 or UTF-32."""
    found: set[str] = set()
    data = b""
    while part := file.read(PART_BYTES):
        data = data[-OVERLAP_BYTES:] + part
        text = (data.replace(b"\0", b"") if is_wide else data).decode(errors="replace")
        found |= keys_in(text) | {secret for secret in known if "\0" not in secret and secret in text}
    return found
