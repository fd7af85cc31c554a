"""Random ids."""

import os


def new_id(digits: int = 16) -> str:
    return os.urandom(digits).hex()[:digits]


def new_call_id() -> str:
    """Return nine letters and digits, which is the strictest form that any provider requires."""
    alphabet = "abcdefghijklmnopqrstuvwxyz0123456789"
    return "".join(alphabet[byte % len(alphabet)] for byte in os.urandom(9))
