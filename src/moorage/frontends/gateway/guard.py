"""Checks the `Host`, `Origin` and size of every request, and adds the security headers to every response."""

import asyncio

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from moorage.core.errors import MoorageError
from moorage.core.values import Failure
from moorage.frontends.common.gateway_site import Site

MAX_BODY_BYTES = 16 << 10
MAX_LARGE_BODY_BYTES = 4 << 20  # only where the credential is checked before the body is read
BODY_SECONDS = 30

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "manifest-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types worker"
)
_HEADERS = {
    "content-security-policy": f"{POLICY}; form-action 'none'",
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_STATUSES = {
    "invalid_request": 400,
    "unauthorized": 401,
    "invalid_code": 401,
    "forbidden": 403,
    "not_found": 404,
    "timeout": 408,
    "too_many_pairings": 409,
    "too_large": 413,
    "too_many_attempts": 429,
}


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def status_of(error: MoorageError) -> int:
    return _STATUSES.get(error.code, 503)


class RequestGuard:
    """Puts the request's origin in `scope["origin"]`, and turns a `MoorageError` into a response."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        has_begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            if message["type"].endswith("response.start"):
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            headers = Headers(scope=scope)
            scope["origin"] = self._origin(headers)
            if scope["type"] == "http":
                limit = MAX_LARGE_BODY_BYTES if scope["path"] == "/mcp" else MAX_BODY_BYTES
                receive = _limited(receive, headers, limit)
            await self._app(scope, receive, send_with_headers)
        except MoorageError as error:
            if not has_begun:
                await _refusal(error, scope)(scope, receive, send_with_headers)
        return None

    def _origin(self, headers: Headers) -> str:
        if (origin := self._site.origin_for(headers.get("host", ""))) is None:
            how = "If it is yours, pass its address to `moorage serve --url`."
            raise MoorageError("forbidden", f"This gateway does not answer to that name. {how}")
        if any(given not in (origin, *self._site.urls) for given in headers.getlist("origin")):
            raise MoorageError("forbidden", "Pages of other sites may not call this gateway.")
        return origin


def _refusal(error: MoorageError, scope: Scope) -> Response:
    response = json_response(Failure(code=error.code, message=error.message), status_of(error))
    if error.code in ("too_large", "timeout"):
        response.headers["connection"] = "close"  # the rest of the body is never read
    elif error.code == "too_many_attempts":
        response.headers["retry-after"] = "60"
    elif response.status_code == 401:
        metadata = f"{scope['origin']}/.well-known/oauth-protected-resource/mcp"
        response.headers["www-authenticate"] = f'Bearer resource_metadata="{metadata}"'
    return response


def _limited(receive: Receive, headers: Headers, limit: int) -> Receive:
    too_large = MoorageError("too_large", f"A request to this address may have at most {limit >> 10:,} KiB.")
    if int(headers.get("content-length", 0)) > limit:  # the server has checked that it is a number
        raise too_large
    size = 0
    deadline: float | None = asyncio.get_running_loop().time() + BODY_SECONDS

    async def receive_within_limit() -> Message:
        nonlocal size, deadline
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            raise MoorageError("timeout", f"The request did not arrive within {BODY_SECONDS} s.") from None
        size += len(message.get("body", b""))
        if size > limit:
            raise too_large
        deadline = deadline if message.get("more_body") else None
        return message

    return receive_within_limit
