"""Where the gateway listens, and the names that it answers to."""

import contextlib
import fcntl
import ipaddress
import os
import re
import socket
from argparse import ArgumentTypeError
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.core.addresses import is_loopback
from moorage.core.errors import MoorageError
from moorage.frontends.common.commands import Args, flag, option, repeated
from moorage.frontends.common.inputs import absolute
from moorage.frontends.common.values import whole_number
from moorage.root import GATEWAY_PORT, Root, is_locked

DEFAULT_PORT = GATEWAY_PORT
DEFAULT_BIND = "127.0.0.1"
MAX_PORT = 65535

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(?::\d{1,5})?")


def origin_of(url: str) -> str:
    """Returns the address as a browser writes it in `Origin`."""
    scheme, _, authority = url.strip().lower().rstrip("/").partition("://")
    if scheme not in ("http", "https") or not _AUTHORITY.fullmatch(authority):
        raise MoorageError("usage", f"{url[:200]!r} is not an address such as https://box.example.net, with no path.")
    return f"{scheme}://{authority.removesuffix(':443' if scheme == 'https' else ':80')}"


def _port(text: str) -> int:
    if (port := whole_number(0)(text)) > MAX_PORT:
        raise ArgumentTypeError(f"{text!r} is not a port from 0 to {MAX_PORT}")
    return port


class SiteArgs(Args):
    port = option("N", f"the port; 0 takes a free one (default: {DEFAULT_PORT})", _port).default(DEFAULT_PORT)
    bind = option(
        "ADDRESS", f"the address to listen on; any but loopback needs TLS or --behind-proxy (default: {DEFAULT_BIND})"
    ).default(DEFAULT_BIND)
    tls_cert = option("FILE", "serve HTTPS with this PEM certificate")
    tls_key = option("FILE", "its key, if that is not in the same file")
    behind_proxy = flag("allow plain HTTP from other machines, because your tunnel or proxy encrypts it")
    url = repeated("URL", "a URL at which other devices reach it; pairing links use the first one")


@dataclass(frozen=True)
class Site:
    """`urls` are the addresses at which a proxy, a tunnel or a name in DNS shows the gateway."""

    bind: str
    port: int
    urls: tuple[str, ...] = ()
    certificate: Path | None = None
    key: Path | None = None

    @classmethod
    def from_flags(cls, args: SiteArgs) -> "Site":
        bind = args.bind.strip().strip("[]").lower()
        if args.tls_key and not args.tls_cert:
            raise MoorageError("usage", "--tls-key needs --tls-cert.")
        if not (is_loopback(bind) or args.tls_cert or args.behind_proxy):
            raise MoorageError(
                "usage",
                f"On {bind or 'every address'}, codes and tokens would cross the network unencrypted. Give --tls-cert "
                "and --tls-key, or --behind-proxy if a tunnel or a proxy encrypts the traffic.",
            )
        files = [Path(absolute(name)) if name else None for name in (args.tls_cert, args.tls_key)]
        if certificate := files[0]:
            _check_certificate(certificate, files[1])
        return cls(bind, args.port, tuple(map(origin_of, args.url)), *files)

    def as_flags(self) -> list[str]:
        given = {"--bind": self.bind, "--port": self.port, "--tls-cert": self.certificate, "--tls-key": self.key}
        flags = [f"{name}={value}" for name, value in given.items() if value is not None]
        flags += [f"--url={url}" for url in self.urls]
        return flags if is_loopback(self.bind) or self.certificate else [*flags, "--behind-proxy"]

    @property
    def scheme(self) -> str:
        return "https" if self.certificate else "http"

    @property
    def url(self) -> str:
        """The address to give to clients."""
        if self.urls:
            return self.urls[0]
        name = socket.gethostname() if self._is_everywhere else self.bind
        return origin_of(
            f"{self.scheme}://[{name}]:{self.port}" if ":" in name else f"{self.scheme}://{name}:{self.port}"
        )

    @property
    def _is_everywhere(self) -> bool:
        return self.bind in ("", "0.0.0.0", "::")

    def origin_for(self, host: str) -> str | None:
        """Returns the origin for a request's `Host`, or None if the name is not ours, as in DNS rebinding.

        Any port will do, since a tunnel may change it.
        """
        if not (found := _AUTHORITY.fullmatch(host := host.lower())):
            return None
        for url in self.urls:
            if url == origin_of(f"{url.partition(':')[0]}://{host}"):
                return url
        name = found[1].strip("[]")
        is_ours = is_loopback(name) or name == self.bind
        if self._is_everywhere:
            is_ours = is_ours or _is_address(name) or name == socket.gethostname().lower()
        return origin_of(f"{self.scheme}://{host}") if is_ours else None


def _check_certificate(certificate: Path, key: Path | None) -> None:
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "that is not a PEM certificate with its key" if isinstance(error, ssl.SSLError) else error.strerror
        raise MoorageError("usage", f"{certificate}{f' and {key}' if key else ''} cannot be used: {cause}.") from None


def _is_address(name: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(name).version)
    return False


@contextlib.contextmanager
def advertised(root: Root, url: str) -> Iterator[None]:
    """Records the address in a file, which is valid only while this process holds a lock on it."""
    root.create()
    path = root.run / f"gateway-{os.getpid()}.url"
    scratch = path.with_suffix(".new")
    with scratch.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(url, file=file, flush=True)
        scratch.replace(path)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_gateway(root: Root) -> str | None:
    """Returns the address of the gateway that started last."""
    found = []
    for path in root.run.glob("gateway-*.url"):
        with contextlib.suppress(OSError):
            if is_locked(path):
                found.append((path.stat().st_mtime, path.read_text().strip()))
            else:
                path.unlink()
    return max(found)[1] if found else None
