"""HTTP access to a server, with its OAuth sign-in. The SDK does discovery, registration and token refresh."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable, Iterator
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from mcp.client import oauth

from moorage.config.endpoint import environment_proxy
from moorage.core.ids import new_id
from moorage.core.text import one_line
from moorage.features.mcp.definitions import ServerLaunch
from moorage.plugin import MoorageError, ToolError
from moorage.runtime.services import Services
from moorage.store.vault import Credential

CONNECT_SECONDS = 15

FinishLogin = Callable[[dict[str, str]], Awaitable[None]]


class TokenStore:
    """Keeps tokens in the vault. The state of a sign-in that is in progress is not stored on disk."""

    def __init__(self, services: Services) -> None:
        self._services, self._vault = services, services.credentials.vault
        self._transient = oauth.InMemoryOAuthStore()

    async def get(self, key: oauth.StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._transient.get(key)
        stored = await asyncio.to_thread(self._vault.get, f"mcp:{key}")
        return stored.secret if stored else None

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != "tokens":
            return await self._transient.compare_and_set(key, expected, value, ttl)
        old, new = (Credential("mcp", text) if text else None for text in (expected, value))
        in_keyring = (await self._services.config()).vault == "keyring"
        return await asyncio.to_thread(self._vault.swap, f"mcp:{key}", old, new, in_keyring=in_keyring)


class HttpAccess:
    """Uses the proxy and the certificate authorities of the session's environment, not of the host's."""

    def __init__(self, launch: ServerLaunch, tokens: TokenStore, trust: ssl.SSLContext) -> None:
        self._launch, self._tokens, self._trust = launch, tokens, trust
        self._url = launch.definition.url or ""

    @classmethod
    async def of(cls, launch: ServerLaunch, tokens: TokenStore) -> "HttpAccess":
        def prepare() -> HttpAccess:
            trust = httpx2.create_ssl_context(trust_env=False)
            if authorities := launch.environment.get("SSL_CERT_FILE"):
                trust.load_verify_locations(authorities)
            httpx2.URL(launch.definition.url or "")
            web = cls(launch, tokens, trust)
            web.client()  # the first client is slow to create, so do that in this thread
            return web

        try:
            return await asyncio.to_thread(prepare)
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            raise ToolError(f"its address, proxy or SSL_CERT_FILE cannot be used ({type(error).__name__})") from None

    def client(self, **options: Any) -> httpx2.AsyncClient:
        proxy = environment_proxy(self._launch.environment, self._url)
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        return httpx2.AsyncClient(verify=self._trust, proxy=proxy, trust_env=False, timeout=timeout, **options)

    async def auth(self) -> oauth.UserAuth | None:
        """Return the OAuth handler, or None if the server's settings carry their own key."""
        definition = self._launch.definition
        if "authorization" in map(str.lower, definition.headers) or urlsplit(self._url).username:
            return None
        given, client = definition.oauth, None
        if given.client_id:
            issuer = given.issuer or (await self._user(oauth.ServerSettings()).discover()).authorization_server.issuer
            secret = given.client_secret or None
            client = oauth.RegisteredClient(issuer=issuer, client_id=given.client_id, client_secret=secret)
        try:
            scopes = given.scope.split() if given.scope else None
            return self._user(oauth.ServerSettings(client=client, scopes=scopes, allow_fixed_redirect_uri=bool(client)))
        except ValueError as error:
            raise ToolError(f"its `oauth` settings cannot be used ({error})") from None

    async def begin_login(self, port: int) -> tuple[str, FinishLogin]:
        """Return the address for the browser, and a function to call with the query of its redirect."""
        browser = new_id()
        with self._explain_errors():
            if (auth := await self.auth()) is None:
                raise ToolError("its settings carry a key, so it needs no sign-in")
            # A client that was registered by hand has one address. Others get one for each issuer.
            given = self._launch.definition.oauth
            path = "callback" if given.client_id else "{issuer_hash}/callback"
            begun = await auth.start_authorization(
                await self._challenge(), session_id=browser, redirect_uri=f"http://{given.redirect_host}:{port}/{path}"
            )

        async def finish(query: dict[str, str]) -> None:
            back = dict(parse_qsl(urlsplit(begun.url).query))["redirect_uri"]
            with self._explain_errors():
                await auth.finish_authorization(f"{back}?{urlencode(query)}", session_id=browser)

        return begun.url, finish

    async def logout(self) -> None:
        with self._explain_errors():
            await (await self.auth() or self._user(oauth.ServerSettings())).delete_tokens()

    def _user(self, settings: oauth.ServerSettings) -> oauth.UserAuth:
        app = oauth.OAuthApp(
            "Moorage", store=self._tokens, server_settings={self._url: settings}, http_client_factory=self.client
        )
        return app.auth(self._url, user_id="owner")

    async def _challenge(self) -> oauth.Challenge | None:
        """Send a request without a token. The server's refusal says where to sign in, and for which scopes."""
        ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
        headers = {"Accept": "application/json, text/event-stream", **self._launch.definition.headers}
        async with (
            self.client() as http,
            http.stream("POST", self._url, json=ping, headers=headers, timeout=CONNECT_SECONDS) as answer,
        ):
            return oauth.Challenge.from_response(answer, self._url)

    @contextlib.contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except (oauth.OAuthError, httpx2.RequestError, ToolError) as error:
            cause = one_line(str(error), 300) or type(error).__name__
            if isinstance(error, oauth.PreRegistrationRequiredError):
                cause = f"{error.issuer} wants its clients registered by hand. Do that, and set `oauth.client_id`"
            message = f"The sign-in to {self._launch.name} failed: {cause.rstrip('.')}."
            raise MoorageError("unauthorized", message) from None
