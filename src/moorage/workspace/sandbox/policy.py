"""What a sandbox allows without asking the host. An address is a host with an optional port: `a.test`, `[::1]:80`."""

import re
from fnmatch import fnmatchcase
from typing import TypedDict

LOOPBACK = ("localhost", "127.0.0.1", "::1")
WEB_PORTS = (80, 443)
MAX_MESSAGE_BYTES = 16 << 20
FULL = "full"  # the reply of a sandbox process that has no room for another sandbox

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:\[]+)):(\d+|\*)")


class SandboxPolicy(TypedDict):
    """`allow`, `ask` and `deny` are address patterns. `ports` are open on the machine; `upstream` is the user's proxy.

    The broker runs the user's programs with `environment`. `authorities` are the CA files that the user's git trusts.
    """

    allow: list[str]
    ask: list[str]
    deny: list[str]
    ports: list[int]
    upstream: dict[str, str]
    maxProcesses: int
    maxBytes: int
    workspace: str
    changeable: list[str]
    environment: dict[str, str]
    lendsLogins: bool
    authorities: list[str]


CLOSED = SandboxPolicy(
    allow=[],
    ask=[],
    deny=[],
    ports=[],
    upstream={},
    maxProcesses=1 << 30,
    maxBytes=1 << 60,
    workspace="/",
    changeable=["/"],
    environment={},
    lendsLogins=False,
    authorities=[],
)


def split_address(address: str) -> tuple[str, str | None]:
    found = _WITH_PORT.fullmatch(address)
    return (found[1] or found[2], found[3]) if found else (address.strip("[]"), None)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def address_to_ask(host: str, port: int) -> str:
    """Return the narrowest pattern for this host and port that a person would want to allow."""
    return host if port in WEB_PORTS and not is_loopback(host) else join_address(host, port)


def repository_of(path: str) -> str:
    return path.strip("/").removesuffix("/info/lfs").removesuffix(".git")


def allows(policy: SandboxPolicy, host: str, port: int) -> bool:
    """A pattern with no port allows ports 80 and 443. For this machine, where those are rare, it allows any port."""
    if denies(policy, host, port) or _restricts(policy["ask"], host, port):
        return False
    return (host in LOOPBACK and port in policy["ports"]) or any(
        _is_named(host, name) and (ports in ("*", str(port)) if ports else port in WEB_PORTS or is_loopback(name))
        for name, ports in map(split_address, policy["allow"])
    )


def denies(policy: SandboxPolicy, host: str, port: int) -> bool:
    return _restricts(policy["deny"], host, port)


def is_loopback(host: str) -> bool:
    return host in LOOPBACK or bool(re.fullmatch(r"127(\.\d+){3}", host))


def _restricts(patterns: list[str], host: str, port: int) -> bool:
    """Whether an ask or deny pattern matches. One with no port matches every port."""
    addresses = map(split_address, patterns)
    return any(_is_named(host, name) and ports in (None, "*", str(port)) for name, ports in addresses)


def _is_named(host: str, pattern: str) -> bool:
    return fnmatchcase(host, pattern) or (host in LOOPBACK and pattern in LOOPBACK)
