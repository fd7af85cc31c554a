"""Tells a credential from an ordinary setting, by its name and by its form.

The results are *masks*: strings that `text.mask` hides. A value that could be an ordinary word is hidden only where it
follows the text that names it. Its mask is then that text, a NUL and the value.
"""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, unquote

from moorage.core.patterns import lazy_pattern

MIN_BARE_CHARACTERS = 8  # a value at least this long is masked wherever it appears
MIN_PLAIN_CHARACTERS = 16  # the same limit, for a value that looks like a plain word or number
MAX_VALUE_CHARACTERS = 1 << 16

_SECRET_WORD = lazy_pattern(r"\w*(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|APIKEY|CREDENTIALS?)|PASS|WEBHOOK")
_SECRET_ENDINGS = frozenset(
    ("KEY", "KEYS", "PWD", "PW", "AUTH", "AUTHORIZATION", "PAT", "SALT", "COOKIE", "DSN", "JWT")
)
_METADATA_ENDINGS = frozenset(
    """
    ALGORITHM ARN CMD COMMAND COUNT DIR ENABLED ENDPOINT ENV EXPIRES EXPIRY FILE HEADER HELPER HOST ID LENGTH LIFETIME
    LIMIT METHOD MINUTES MODE NAME PATH PORT PREFIX PROVIDER REGION SECONDS SOCK STORE TIMEOUT TTL TYPE URI URL USER
    USERNAME VERSION
    """.split()  # noqa: SIM905
)
_NEVER_SECRET = lazy_pattern(r"PWD|GIT_CONFIG_KEY_\d+|.*PUBLI(C|SHABLE).*")
_PLACEHOLDER = lazy_pattern(
    r"(?i)true|false|yes|no|on|off|none|null|[\d.]{0,5}|\$[\w{(].*|<.*>|\[.*\]|(your|my|replace|insert|enter)[-_ ].*"
    r"|change[-_ ]?(me|it|this).*|x+|\*+|todo|dummy|example|placeholder|test|dev|secret|password|postgres|root|admin"
    r"|ollama|lm-studio|empty"
)
_PATH = lazy_pattern(r"(~|\.\.?)?(/[\w.@ -]+)+/?")
_RANDOM = lazy_pattern(r"(?=[^/]*[a-z])(?=[^/]*[A-Z])[A-Za-z\d]{16}")
_TOKEN = lazy_pattern(
    r"(?<![\w-])(gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|sk-[\w-]{20,}|[sr]k_(live|test)_\w{10,}"
    r"|whsec_\w{16,}|xox[abeprs]-[\w-]{10,}|(AKIA|ASIA)[A-Z\d]{16}|AIza[\w-]{30,}|npm_[A-Za-z\d]{30,}|pypi-[\w-]{40,}"
    r"|hf_[A-Za-z\d]{30,}|SG\.[\w-]{16,}\.[\w-]{16,}|hvs\.[\w-]{20,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,})"
)
_PRIVATE_KEY = lazy_pattern(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.*?)(-----END|\Z)", re.DOTALL)
_LOGIN = lazy_pattern(r"(://[^\s/:@]*:)([^\s/]+)@")
_SETTING = lazy_pattern(
    r"(?i)((?:[?&;:\s]|^)(?:_authtoken|_auth|_password|password|pwd|accountkey|sig|(?:access_?)?token|api_?key)=)([^\s&;]+)"
)
_HEADER = lazy_pattern(r"(?i)(\b(?:bearer|basic) )([\w.~+/=-]{16,})")
# Without these a tool would quietly use another server, so commands get them with the login taken out.
_NAMES_A_SERVER = lazy_pattern(r"(?i).*(index|registry|proxy|mirror).*")


def is_secret_name(name: str) -> bool:
    words = re.findall(r"[A-Z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if not words or _NEVER_SECRET.fullmatch(name.upper()):
        return False
    if words[-1] in _METADATA_ENDINGS:
        return "WEBHOOK" in words and words[-1] == "URL"
    return words[-1] in _SECRET_ENDINGS or any(map(_SECRET_WORD.fullmatch, words))


def masks_of(name: str, value: str, prefix: str = "") -> set[str]:
    """Return the masks for one setting, if it is a secret. `prefix` is its file's text from the name to the value."""
    value = value.strip()[:MAX_VALUE_CHARACTERS].replace("\0", "")
    found = masks_by_form(value)
    is_path = _PATH.fullmatch(value) and not _RANDOM.search(value)
    if is_secret_name(name) and not is_path:
        found |= _masks(value, f"{name}=", prefix)
    return found


def masks_by_form(text: str) -> set[str]:
    found = {token[0] for token in _TOKEN.finditer(text)}
    for key in _PRIVATE_KEY.finditer(text):
        found |= set(re.findall(r"[A-Za-z\d+/=]{16,}", key[1].replace("\\n", "\n")))
    for pattern in (_LOGIN, _SETTING, _HEADER):
        for prefix, value in pattern.findall(text):
            found |= _masks(value, prefix.lstrip()) | _masks(unquote(value))
    return found


def keys_in(text: str) -> set[str]:
    """Return the text's private keys, and its tokens of well-known services. Code seldom looks like one by chance."""
    keys = (key[0] for key in _PRIVATE_KEY.finditer(text) if re.search(r"[A-Za-z\d+/]{40}", key[1]))
    return {*keys, *(token[0] for token in _TOKEN.finditer(text) if not token[0].endswith("EXAMPLE"))}


def masks_in(environment: Mapping[str, str]) -> set[str]:
    return {mask for name, value in environment.items() for mask in masks_of(name, value)}


def longest_first(masks: Iterable[str]) -> list[str]:
    """Sort masks so that a secret which contains another is hidden whole."""
    return sorted(set(masks), key=lambda mask: (-len(mask), mask))


def without_secret(name: str, value: str) -> str | None:
    """Return the value that a command gets in place of a secret variable, or None to leave it unset."""
    if name.startswith("GIT_CONFIG_VALUE_"):  # git refuses to start if one is missing
        return ""
    bare = re.sub(r"://[^\s/]*@", "://", value)
    return bare if _NAMES_A_SERVER.fullmatch(name) and not masks_of(name, bare) else None


def _masks(value: str, *prefixes: str) -> set[str]:
    if _PLACEHOLDER.fullmatch(value):
        return set()
    is_plain = re.fullmatch(r"[a-z_. -]+|[A-Z_]+|\d+", value)
    if len(value) < (MIN_PLAIN_CHARACTERS if is_plain else MIN_BARE_CHARACTERS):
        return {f"{prefix}\0{value}" for prefix in prefixes if prefix}
    # The Read tool numbers a file's lines, so each line of a long value needs a mask of its own.
    lines = {line.strip() for line in value.split("\n") if re.search(r"[\w+/=]{24}", line)}
    return {value, json.dumps(value)[1:-1], quote(value, safe="", errors="surrogateescape"), *lines}
