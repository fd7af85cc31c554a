"""Connection pools: one for each pair of SOCKS proxy and certificate authority that sessions use."""

import asyncio
import re
import ssl
from pathlib import Path
from typing import Any

import aiohttp

from moorage.core.errors import MoorageError
from moorage.version import VERSION


class Routes:
    def __init__(self) -> None:
        self._pools: dict[tuple[str | None, str | None], aiohttp.ClientSession] = {}

    async def to(
        self, address: str, proxy: str | None, ca_file: str | None
    ) -> tuple[aiohttp.ClientSession, str | None]:
        """The pool for this address, and the HTTP proxy to name in the request."""
        socks = proxy if proxy and proxy.lower().startswith("socks") else None
        ca_file = ca_file if address.lower().startswith("https") else None
        if (socks, ca_file) not in self._pools:
            trust = await asyncio.to_thread(_trusting, ca_file) if ca_file else True
            if (socks, ca_file) not in self._pools:
                self._pools[socks, ca_file] = aiohttp.ClientSession(
                    connector=_connector(socks, ssl=trust, limit=0),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    headers={"User-Agent": f"moorage/{VERSION}", "Content-Type": "application/json"},
                )
        return self._pools[socks, ca_file], None if socks else proxy

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.close()


def _connector(socks: str | None, **options: Any) -> aiohttp.TCPConnector:
    if socks is None:
        return aiohttp.TCPConnector(**options)
    from aiohttp_socks import ProxyConnector

    try:  # the proxy resolves names, since it is often the only one that can
        return ProxyConnector.from_url(re.sub(r"(?i)^socks(5h)?:", "socks5:", socks), rdns=True, **options)
    except ValueError:
        raise MoorageError("invalid_config", "A SOCKS proxy is written as socks5://HOST:PORT.") from None


def _trusting(ca_file: str) -> ssl.SSLContext:
    """The system's authorities, and these too."""
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(Path(ca_file).expanduser() if ca_file.startswith("~/") else ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise MoorageError("invalid_config", f"The certificate file {ca_file} cannot be used: {cause}.") from None
    return context
