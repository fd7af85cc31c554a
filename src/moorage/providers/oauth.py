"""OAuth 2: the code flow with PKCE, the device flow, and refresh. The client id is always the user's own."""

import asyncio
import base64
import hashlib
import secrets
import time
from typing import Any
from urllib.parse import urlencode

from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.core.errors import MoorageError
from moorage.core.text import mask, one_line, parse_json
from moorage.providers.errors import ProviderError
from moorage.providers.transport import Transport

DEFAULT_POLL_SECONDS = 5
_VERIFICATION_FIELDS = ("verification_uri_complete", "verification_uri", "verification_url")
DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"


class OAuthTokens(Struct, frozen=True):
    access: str
    refresh: str | None
    expires_at: float | None


class OAuthFlow(Struct, frozen=True):
    """A sign-in that is in progress. `grant` holds the form fields that will be exchanged for tokens."""

    url: str
    grant: dict[str, str]
    state: str = ""
    user_code: str | None = None
    poll_seconds: float = 0


class OAuthClient:
    def __init__(self, transport: Transport, endpoint: Endpoint) -> None:
        if endpoint.connection.oauth is None:
            raise MoorageError("invalid_config", f"There is no [connections.{endpoint.connection_name}.oauth] table.")
        self._transport, self._endpoint, self._settings = transport, endpoint, endpoint.connection.oauth
        self._scope = {"scope": self._settings.scope} if self._settings.scope else {}

    def begin_with_code(self, redirect_uri: str) -> OAuthFlow:
        address = self._require_setting(self._settings.authorize_url, "authorize_url")
        verifier, state = secrets.token_urlsafe(48), secrets.token_urlsafe(16)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"response_type": "code", "client_id": self._settings.client_id, "redirect_uri": redirect_uri}
        query |= {"state": state, "code_challenge": challenge, "code_challenge_method": "S256", **self._scope}
        grant = {"grant_type": "authorization_code", "redirect_uri": redirect_uri, "code_verifier": verifier}
        return OAuthFlow(f"{address}{'&' if '?' in address else '?'}{urlencode(query)}", grant, state)

    async def begin_on_device(self) -> OAuthFlow:
        response = await self._post(self._require_setting(self._settings.device_url, "device_url"), self._scope)
        url = next(filter(None, map(response.get, _VERIFICATION_FIELDS)), None)
        if not (url and response.get("device_code")):
            raise self._sign_in_error(response)
        interval = response.get("interval")
        seconds = max(0.1, interval) if isinstance(interval, int | float) else DEFAULT_POLL_SECONDS
        grant = {"grant_type": DEVICE_GRANT, "device_code": str(response["device_code"])}
        return OAuthFlow(str(url), grant, user_code=str(response.get("user_code", "")), poll_seconds=seconds)

    async def finish(self, flow: OAuthFlow, code: str | None) -> OAuthTokens:
        wait = flow.poll_seconds
        while True:
            await asyncio.sleep(wait)
            response = await self._post(self._settings.token_url, flow.grant | ({"code": code} if code else {}))
            if not wait or response.get("error") not in ("authorization_pending", "slow_down"):
                return self._parse_tokens(response, None)
            wait += DEFAULT_POLL_SECONDS if response["error"] == "slow_down" else 0

    async def refresh(self, token: str) -> OAuthTokens:
        response = await self._post(self._settings.token_url, {"grant_type": "refresh_token", "refresh_token": token})
        return self._parse_tokens(response, token)

    def _require_setting(self, address: str | None, key: str) -> str:
        if address is None:
            setting = f"connections.{self._endpoint.connection_name}.oauth.{key}"
            raise MoorageError("invalid_config", f"`{setting}` is not set.")
        return address

    async def _post(self, address: str, fields: dict[str, str]) -> dict[str, Any]:
        fields = fields | {"client_id": self._settings.client_id}
        if secret := self._endpoint.environment.get(self._settings.client_secret_env or ""):
            fields["client_secret"] = secret
        status, body = await self._transport.post_form(self._endpoint, address, fields)
        if status >= 500 or status == 429:
            raise ProviderError("server_error", f"its sign-in server gave HTTP {status}")
        try:
            response = parse_json(body)
        except ValueError:
            response = None
        return response if isinstance(response, dict) else {"error": f"HTTP {status}"}

    def _parse_tokens(self, response: dict[str, Any], refresh: str | None) -> OAuthTokens:
        access = response.get("access_token")
        if not (access and isinstance(access, str) and access.isascii() and access.isprintable()):
            raise self._sign_in_error(response, refresh)
        lifetime = str(response.get("expires_in", "")).partition(".")[0]
        expires_at = time.time() + int(lifetime) if lifetime.isdecimal() else None
        return OAuthTokens(access, str(response.get("refresh_token") or "") or refresh, expires_at)

    def _sign_in_error(self, response: dict[str, Any], secret: str | None = None) -> MoorageError:
        name = self._endpoint.connection_name
        cause = str(response.get("error_description") or response.get("error") or "no token")
        cause = one_line(mask(cause, filter(None, [secret])), 200)
        return MoorageError("unauthorized", f"The sign-in to {name} failed ({cause}): run `moorage login {name}`.")
