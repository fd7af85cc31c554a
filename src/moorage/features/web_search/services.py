"""The search services that a user may configure, and the one HTTP request that each takes."""

import asyncio
import html
import re
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
from msgspec import Struct

from moorage import plugin
from moorage.config.endpoint import environment_proxy
from moorage.core.text import mask, one_line, parse_json
from moorage.features.web_search.results import MAX_SOURCES, Query, SearchResults, Source
from moorage.features.web_search.settings import SearchSettings
from moorage.providers.pools import ConnectionPools
from moorage.providers.transport import read_up_to

SEARCH_SECONDS = 30
MAX_RESPONSE_BYTES = 4 << 20


class _Service(Struct, frozen=True):
    """`request` turns a query into aiohttp's arguments. `rows` finds the results, each with its text in `excerpt`."""

    url: str | None
    key_env: str | None
    key_header: tuple[str, str]
    request: Callable[[Query], dict[str, Any]]
    rows: Callable[[Any], list[Any]]
    excerpt: str


def _tavily_request(query: Query) -> dict[str, Any]:
    domains = {"include_domains": query.allowed_domains, "exclude_domains": query.blocked_domains}
    return {"method": "POST", "json": {"query": query.text, "max_results": MAX_SOURCES, **domains}}


_BEARER = ("Authorization", "Bearer ")
_SERVICES = {
    "brave": _Service(
        "https://api.search.brave.com/res/v1/web/search",
        "BRAVE_API_KEY",
        ("X-Subscription-Token", ""),
        lambda query: {"method": "GET", "params": {"q": query.with_operators, "count": MAX_SOURCES}},
        lambda body: body.get("web", {}).get("results", []),
        "description",
    ),
    "tavily": _Service(
        "https://api.tavily.com/search",
        "TAVILY_API_KEY",
        _BEARER,
        _tavily_request,
        lambda body: body["results"],
        "content",
    ),
    "searxng": _Service(
        None,
        None,
        _BEARER,
        lambda query: {"method": "GET", "params": {"q": query.with_operators, "format": "json"}},
        lambda body: body["results"],
        "content",
    ),
}


class SearchService:
    """A configured service. Making one raises `MoorageError` if its address or key is missing."""

    def __init__(self, settings: SearchSettings, environment: Mapping[str, str]) -> None:
        self.name, self._service = settings.service, _SERVICES[settings.service]
        self.price = 0 if settings.price is None and self.name == "searxng" else settings.price
        self._environment = environment
        if (url := settings.url or self._service.url) is None:
            raise plugin.MoorageError("invalid_config", f"Set `url` in [search] to the address of your {self.name}.")
        self._url = url if re.search(r"/search/?(\?|$)", url) else f"{url.rstrip('/')}/search"
        # The usual key is sent to another address only if the table names its variable.
        variable = settings.api_key_env or (self._service.key_env if self._url == self._service.url else None)
        self._key = environment.get(variable or "", "").strip()
        if variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise plugin.MoorageError("invalid_config", f"Export your key for {self.name} as {variable}.")

    async def search(self, query: Query, pools: ConnectionPools) -> SearchResults:
        try:
            async with asyncio.timeout(SEARCH_SECONDS):
                status, body = await self._send(query, pools)
        except TimeoutError:
            raise plugin.ToolError(f"{self.name} did not answer within {SEARCH_SECONDS} s") from None
        except aiohttp.ClientError as error:
            raise plugin.ToolError(f"{self.name} cannot be reached ({type(error).__name__})") from None
        if status != 200:
            said = one_line(_plain(mask(body[:4000].decode(errors="replace"), filter(None, [self._key]))), 300)
            raise plugin.ToolError(f"{self.name} answered HTTP {status}: {said}")
        try:
            rows = self._service.rows(await asyncio.to_thread(parse_json, body))[: 5 * MAX_SOURCES]
            excerpt = self._service.excerpt
            return SearchResults([Source(str(r["url"]), _plain(r.get("title")), _plain(r.get(excerpt))) for r in rows])
        except (ValueError, LookupError, TypeError, AttributeError):
            raise plugin.ToolError(f"the answer of {self.name} is not a list of results") from None

    async def _send(self, query: Query, pools: ConnectionPools) -> tuple[int, bytes]:
        header, scheme = self._service.key_header
        headers = {"Accept": "application/json"} | ({header: scheme + self._key} if self._key else {})
        pool, proxy = await pools.for_address(self._url, environment_proxy(self._environment, self._url), None)
        asked = self._service.request(query)
        async with pool.request(
            url=self._url, headers=headers, proxy=proxy, allow_redirects=False, **asked
        ) as response:
            return response.status, await read_up_to(response, MAX_RESPONSE_BYTES)


def _plain(markup: object) -> str:
    """Remove the tags with which a service highlights words. Other angle brackets may be code."""
    return html.unescape(re.sub(r"</?(strong|b|em|mark)>", "", str(markup or "")[:4000]))
