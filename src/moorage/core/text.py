"""Text helpers: cleaning, shortening, masking secrets, and parsing untrusted JSON and TOML."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from moorage.core.patterns import lazy_pattern

MAX_JSON_DEPTH = 64
MASK = "[secret]"
MIN_CUT_CHARACTERS = 8  # part of a secret beside a cut in a text is masked if it is at least this long

_LONG_TOML_KEY = lazy_pattern(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_JSON_DEPTH}}}"""
)
_CUT = lazy_pattern(r"(…| \[\.\.\. )")


def clean(text: str) -> str:
    """Join surrogate pairs and replace lone surrogates, which both UTF-8 and SQLite reject."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain_newlines(text: str) -> str:
    """Convert CRLF, a twice-converted CRLF and a lone CR to one LF each."""
    return re.sub(r"\r+\n?", lambda found: "\n" if found[0].endswith("\n") else "\n" * len(found[0]), text)


def one_line(text: str, width: int) -> str:
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def head_and_tail(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"


def first_lines(lines: Sequence[str], most: int) -> str:
    """Join the first lines, and say how many more there are."""
    return "\n".join([*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most else lines)


def joined_with_and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def mask(text: str, secrets: Iterable[str]) -> str:
    """Replace each secret with `MASK`. If a secret has a NUL, the part before it is only context, and is kept."""
    secrets = list(secrets)
    for secret in secrets:
        prefix, _, value = secret.rpartition("\0")
        text = text.replace(prefix + value, prefix + MASK)
    if secrets and ("…" in text or "[... " in text):
        pieces = _CUT.split(text)
        for at in range(1, len(pieces), 2):
            pieces[at - 1] = _mask_secret_start(pieces[at - 1], secrets)
            pieces[at + 1] = _mask_secret_end(pieces[at + 1], secrets)
        text = "".join(pieces)
    return text


def _mask_secret_start(text: str, secrets: list[str]) -> str:
    """Mask the start of a secret at the end of a text that was cut off."""
    last = text[-MIN_CUT_CHARACTERS:]
    for secret in secrets if len(last) == MIN_CUT_CHARACTERS else ():
        for at in reversed(_offsets(last, secret)):
            if text.endswith(start := secret[: at + len(last)]):
                return text.removesuffix(start) + MASK
    return text


def _mask_secret_end(text: str, secrets: list[str]) -> str:
    first = text[:MIN_CUT_CHARACTERS]
    for secret in secrets if len(first) == MIN_CUT_CHARACTERS else ():
        for at in _offsets(first, secret):
            if text.startswith(secret[at:]):
                return MASK + text.removeprefix(secret[at:])
    return text


def _offsets(part: str, secret: str) -> list[int]:
    return [at for at in range(len(secret)) if secret.startswith(part, at)] if part in secret else []


def duration(seconds: float) -> str:
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size:
            return count(round(seconds / size), unit)
    return f"{round(seconds, 1):g} s"


def normalize_key(key: str) -> str:
    """Return the same text for `baseUrl`, `base_url` and `Base URL`."""
    return re.sub(r"[\s_-]", "", key.lower())


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def did_you_mean(word: str, choices: Iterable[str], otherwise: str) -> str:
    return f"Did you mean {close}?" if (close := suggestion(word, choices)) else otherwise


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it nests more than {MAX_JSON_DEPTH} levels deep")


def parse_json(data: str | bytes) -> Any:
    """Parse untrusted JSON. Strings come back clean, and every failure is a `ValueError`."""
    value, has_surrogates = _parse(data)
    require_shallow(value)
    return clean_json(value) if has_surrogates else value


def json_object(text: str) -> dict[str, Any]:
    """Parse untrusted JSON that should be an object. Anything else gives an empty one."""
    try:
        return parsed if isinstance(parsed := parse_json(text), dict) else {}
    except ValueError:
        return {}


def require_shallow(value: object) -> None:
    """Refuse a value that is nested too deeply to be walked by recursion."""
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise TooDeepError


def parse_toml(text: str) -> dict[str, Any]:
    """Parse untrusted TOML. Every failure is a `ValueError`."""
    import tomllib

    if _LONG_TOML_KEY.search(text):  # tomllib is quadratic in a dotted key's length
        raise TooDeepError
    try:
        value = tomllib.loads(text)
    except RecursionError:
        raise TooDeepError from None
    require_shallow(value)
    return value


def parse_loosely(data: bytes) -> Any:
    """Parse one event of a stream, and keep lone surrogates, whose other half may be in the next event."""
    value = _parse(data)[0]
    if data.count(b"{") + data.count(b"[") > MAX_JSON_DEPTH:
        require_shallow(value)
    return value


def _parse(data: str | bytes) -> tuple[Any, bool]:
    try:
        try:
            return msgspec.json.decode(data), False
        except (msgspec.DecodeError, UnicodeError):
            import json

            # Only the standard parser accepts a lone surrogate escape.
            return json.loads(data, parse_constant=_refuse_constant, parse_float=_finite), True
    except RecursionError:
        raise TooDeepError from None


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise ValueError(f"the number {one_line(number, 30)} is too large")
    return value


def clean_json(value: Any) -> Any:
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list):
        return [clean_json(item) for item in value]
    if isinstance(value, dict):
        return {clean(key): clean_json(item) for key, item in value.items()}
    return value
