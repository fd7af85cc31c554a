"""Parses the address of a gateway as a person types it."""

import ipaddress
import re
from urllib.parse import urlsplit

from moorage.core.errors import MoorageError

_AUTHORITY = re.compile(r"[\w.:\[\]-]{1,280}")
_HOST_AND_PORT = re.compile(r"[^/]+:\d+/?")  # a bare word could be a code, which must not be looked up as a name


def gateway_address(written: str) -> str:
    """Return the origin, if it is safe to send a code or token there. Any path, such as /mcp, is dropped."""
    written = written.strip()
    try:
        parts = urlsplit(f"//{written}" if _HOST_AND_PORT.fullmatch(written) else written)
        name = parts.hostname or ""
        scheme = parts.scheme or ("http" if is_loopback(name) else "https")
        if scheme not in ("http", "https") or not _AUTHORITY.fullmatch(parts.netloc) or parts.port == 0:
            raise ValueError
        if not name.encode("idna"):
            raise ValueError
    except ValueError:  # the error does not quote the address, which may hold a code
        raise MoorageError("invalid_request", "That is not an address such as https://box:7420.") from None
    address = f"{scheme}://{parts.netloc.lower()}"
    if scheme == "http" and not is_loopback(name):
        raise MoorageError("invalid_request", f"{address} is not encrypted. Use https, or an SSH tunnel to 127.0.0.1.")
    return address


def is_loopback(name: str) -> bool:
    """Whether traffic to this name stays on the machine, so that codes and tokens may cross it unencrypted."""
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
