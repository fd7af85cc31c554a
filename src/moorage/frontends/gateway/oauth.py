"""OAuth for MCP clients: open registration, PKCE, and a pairing code as the user's consent.

Nothing is stored before consent. A client's id encodes what it registered, and the consent page's address encodes
what was asked: anyone may register anything, so neither needs a signature, and both are checked on each use. Only a
spent pairing code leaves something here, a grant that is exchanged once.
"""

import base64
import re
import secrets
import time
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import jinja2
import msgspec
from mcp.server.auth import provider as auth
from mcp.server.auth.handlers.authorize import AuthorizationHandler
from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import ClientAuthenticator
from mcp.server.auth.routes import AUTHORIZATION_PATH, REGISTRATION_PATH, TOKEN_PATH
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from msgspec import Meta, Struct
from pydantic import AnyUrl
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from moorage.core.addresses import is_loopback
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.gateway.authenticator import OAUTH, Authenticator
from moorage.frontends.gateway.guard import POLICY, json_response, status_of
from moorage.protocol.pairing import MAX_LABEL_CHARACTERS, Paired

CONSENT_PATH = "/consent"
GRANT_SECONDS = 120
MAX_CLIENT_ID_CHARACTERS = 4000

_UNSAFE_SCHEMES = ("about", "blob", "data", "file", "ftp", "javascript", "vbscript", "ws", "wss")

T = TypeVar("T")


class _Registration(Struct, frozen=True, array_like=True):
    name: Annotated[str, Meta(max_length=MAX_LABEL_CHARACTERS)]
    redirect_uris: tuple[str, ...]
    scope: str | None


class _AuthorizationRequest(Struct, frozen=True, array_like=True):
    client_id: str
    redirect_uri: str
    is_redirect_explicit: bool
    challenge: str
    state: str | None


class _Grant(auth.AuthorizationCode):
    token: str
    token_expires_at: float


class _Provider(auth.OAuthAuthorizationServerProvider[_Grant, auth.RefreshToken, auth.AccessToken]):
    def __init__(self) -> None:
        self._grants: dict[str, _Grant] = {}

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        uris = tuple(map(str, client_info.redirect_uris or ()))
        if not uris or not all(map(_is_safe_redirect, uris)):
            raise auth.RegistrationError("invalid_redirect_uri", "Use https, http to loopback, or an app's own scheme.")
        name = one_line(client_info.client_name or "", MAX_LABEL_CHARACTERS) or "An MCP client"
        client_info.client_id = _encode(_Registration(name, uris, client_info.scope))
        if len(client_info.client_id) > MAX_CLIENT_ID_CHARACTERS:
            raise auth.RegistrationError("invalid_client_metadata", "The redirect addresses and scopes are too long.")
        client_info.token_endpoint_auth_method, client_info.grant_types = "none", ["authorization_code"]
        client_info.client_secret = client_info.client_secret_expires_at = None

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        try:
            registered = _decode(client_id, _Registration)
            client = OAuthClientInformationFull(
                client_id=client_id,
                client_name=registered.name,
                redirect_uris=list(map(AnyUrl, registered.redirect_uris)),
                scope=registered.scope,
                token_endpoint_auth_method="none",
                grant_types=["authorization_code"],
            )
        except (MoorageError, ValueError):
            return None
        return client if all(_is_safe_redirect(str(uri)) for uri in client.redirect_uris or ()) else None

    async def authorize(self, client: OAuthClientInformationFull, params: auth.AuthorizationParams) -> str:
        is_explicit = params.redirect_uri_provided_explicitly
        asked = _AuthorizationRequest(
            client.client_id, str(params.redirect_uri), is_explicit, params.code_challenge, params.state
        )
        return f"{CONSENT_PATH}?request={_encode(asked)}"

    def grant(self, asked: _AuthorizationRequest, paired: Paired) -> str:
        now = time.time()
        grant = _Grant(
            code=secrets.token_urlsafe(32),
            scopes=[],
            expires_at=now + GRANT_SECONDS,
            client_id=asked.client_id,
            code_challenge=asked.challenge,
            redirect_uri=AnyUrl(asked.redirect_uri),
            redirect_uri_provided_explicitly=asked.is_redirect_explicit,
            token=paired.token,
            token_expires_at=paired.pairing.expires_at,
        )
        self._grants = {code: kept for code, kept in self._grants.items() if kept.expires_at > now}
        self._grants[grant.code] = grant
        return grant.code

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> _Grant | None:
        return self._grants.pop(authorization_code, None)  # one try, right or wrong

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: _Grant
    ) -> OAuthToken:
        lifetime = int(authorization_code.token_expires_at - time.time())
        return OAuthToken(access_token=authorization_code.token, expires_in=lifetime)

    # A token lasts as long as its pairing, and the authenticator checks it. The SDK's routes for these are not served.

    async def load_access_token(self, token: str) -> None:
        return None

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> None:
        return None

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: auth.RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        raise auth.TokenError("unsupported_grant_type")

    async def revoke_token(self, token: auth.AccessToken | auth.RefreshToken) -> None:
        raise auth.TokenError("invalid_request")


class OAuthEndpoints:
    """The metadata follows the request's own origin, since a tunnel gives a gateway several."""

    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator, self._provider = authenticator, _Provider()
        self._page = jinja2.Template(Path(__file__).with_name("consent.html").read_text("utf-8"), autoescape=True)
        self.register = RegistrationHandler(self._provider, ClientRegistrationOptions(enabled=True)).handle
        self.begin = AuthorizationHandler(self._provider).handle
        self.exchange = TokenHandler(self._provider, ClientAuthenticator(self._provider)).handle

    async def describe_resource(self, request: Request) -> Response:
        origin = request.scope["origin"]
        return json_response(
            {"resource": f"{origin}/mcp", "authorization_servers": [origin], "resource_name": "Moorage"}
        )

    async def describe_server(self, request: Request) -> Response:
        origin = request.scope["origin"]
        return json_response(
            {
                "issuer": origin,
                "authorization_endpoint": origin + AUTHORIZATION_PATH,
                "token_endpoint": origin + TOKEN_PATH,
                "registration_endpoint": origin + REGISTRATION_PATH,
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code"],
                "token_endpoint_auth_methods_supported": ["none"],
                "code_challenge_methods_supported": ["S256"],
            }
        )

    async def consent(self, request: Request) -> Response:
        asked = _decode(request.query_params.get("request", ""), _AuthorizationRequest)
        client = await self._provider.get_client(asked.client_id)
        if client is None or asked.redirect_uri not in map(str, client.redirect_uris or ()):
            raise _damaged()
        name = client.client_name or ""
        if request.method != "POST":
            return self._form(name, asked, None)
        form = await request.form()
        if "deny" in form:
            return _redirect(asked, error="access_denied")
        try:
            paired = await self._authenticator.pair(request, str(form.get("code", "")), name, OAUTH)
        except MoorageError as error:
            return self._form(name, asked, error)
        return _redirect(asked, code=self._provider.grant(asked, paired))

    def _form(self, name: str, asked: _AuthorizationRequest, error: MoorageError | None) -> Response:
        target = urlsplit(asked.redirect_uri)
        place = f"{target.scheme}://{target.hostname or ''}"
        action = f"{CONSENT_PATH}?request={_encode(asked)}"
        page = self._page.render(name=name, place=place, action=action, error=error and error.message)
        policy = f"{POLICY}; form-action 'self' {target.scheme}:"  # browsers apply this to the redirect too
        return HTMLResponse(page, status_of(error) if error else 200, {"content-security-policy": policy})


def _redirect(asked: _AuthorizationRequest, **outcome: str) -> Response:
    return RedirectResponse(auth.construct_redirect_uri(asked.redirect_uri, **outcome, state=asked.state), 303)


def _is_safe_redirect(uri: str) -> bool:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return False
    if parts.fragment or parts.username or not re.fullmatch(r"[a-z][a-z0-9+.-]*", parts.scheme):
        return False
    return is_loopback(parts.hostname or "") if parts.scheme == "http" else parts.scheme not in _UNSAFE_SCHEMES


def _encode(value: Struct) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(value)).decode().rstrip("=")


def _decode(encoded: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(f"{encoded}=="), type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise _damaged() from None


def _damaged() -> MoorageError:
    return MoorageError("invalid_request", "This sign-in link is damaged. Start again from your MCP client.")
