"""HTTP connection pools, one for each pair of SOCKS proxy and certificate authority that sessions use."""

import asyncio
import re
import ssl
from pathlib import Path
from typing import Any

import aiohttp

from moorage.core.errors import MoorageError
from moorage.version import VERSION


class ConnectionPools:
    def __init__(self) -> None:
        self._pools: dict[tuple[str | None, str | None], aiohttp.ClientSession] = {}

    async def for_address(
        self, address: str, proxy: str | None, ca_file: str | None
    ) -> tuple[aiohttp.ClientSession, str | None]:
        """Return the pool for this address, and the HTTP proxy to name in the request."""
        socks = proxy if proxy and proxy.lower().startswith("socks") else None
        uses_tls = any(url.lower().startswith("https") for url in (address, proxy or ""))
        key = (socks, ca_file or "") if uses_tls else (socks, None)
        if key not in self._pools:
            tls = await asyncio.to_thread(_tls_context, ca_file) if uses_tls else True
            if key not in self._pools:
                self._pools[key] = aiohttp.ClientSession(
                    connector=_connector(socks, ssl=tls, limit=0),
                    cookie_jar=aiohttp.DummyCookieJar(),
                    headers={"User-Agent": f"moorage/{VERSION}", "Content-Type": "application/json"},
                )
        return self._pools[key], None if socks else proxy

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


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    """Build a context that trusts the system's certificate authorities, and those in `ca_file` too."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    if ca_file is None:
        return context
    try:
        context.load_verify_locations(Path(ca_file).expanduser() if ca_file.startswith("~/") else ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise MoorageError("invalid_config", f"The certificate file {ca_file} cannot be used: {cause}.") from None
    return context
