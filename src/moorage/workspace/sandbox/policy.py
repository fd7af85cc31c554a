"""What the host and a berth tell each other, through files in the berth's folder.

The host writes `policy.json`, and touches it while the berth is in use. The berth writes `ready`, and leaves a file in
`asks` for each place that a connection waits for. A place is a host, perhaps with a port: `a.test`, `[::1]:80`.
"""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict

LOOPBACK = ("localhost", "127.0.0.1", "::1")
WEB_PORTS = (80, 443)

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:\[]+)):(\d+|\*)")


class Policy(TypedDict):
    """`allow` and `deny` are patterns of places. `ports` are the machine's own, and `upstream` the user's own proxy."""

    allow: list[str]
    deny: list[str]
    ports: list[int]
    asks: bool
    upstream: dict[str, str]


class Ready(TypedDict):
    """The process whose namespaces commands enter, and the ports of the proxies that do and do not ask."""

    pid: int
    started: str | None
    port: int
    unattendedPort: int


def read_policy(folder: Path) -> Policy:
    policy: Policy = json.loads((folder / "policy.json").read_text())
    return policy


def split_place(place: str) -> tuple[str, str | None]:
    found = _WITH_PORT.fullmatch(place)
    return (found[1] or found[2], found[3]) if found else (place.strip("[]"), None)


def join_place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def place_to_ask(host: str, port: int) -> str:
    """The narrowest pattern that a person would want to allow."""
    return host if port in WEB_PORTS and not _is_loopback(host) else join_place(host, port)


def allows(policy: Policy, host: str, port: int) -> bool:
    """With no port, a pattern means the web's. Servers on this machine seldom use those, so there it means any."""
    return not denies(policy, host, port) and any(
        fnmatchcase(host, name) and (ports in ("*", str(port)) if ports else port in WEB_PORTS or _is_loopback(name))
        for name, ports in map(split_place, policy["allow"])
    )


def denies(policy: Policy, host: str, port: int) -> bool:
    """With no port, a pattern means any."""
    patterns = map(split_place, policy["deny"])
    return any(fnmatchcase(host, name) and ports in (None, "*", str(port)) for name, ports in patterns)


def _is_loopback(host: str) -> bool:
    return host in LOOPBACK or bool(re.fullmatch(r"127(\.\d+){3}", host))
