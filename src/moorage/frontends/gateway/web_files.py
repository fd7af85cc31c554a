"""Serves the web app's files, which web/build.py puts into the package when that is built."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from moorage.core.errors import MoorageError

BUNDLE = Path(__file__).with_name("web")

_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}


class WebFiles:
    """Reads them once, so that an upgrade under a running gateway cannot mix two versions in one page."""

    def __init__(self) -> None:
        self._files = {file.name: file.read_bytes() for file in BUNDLE.glob("*.*")}

    async def serve(self, request: Request) -> Response:
        if not self._files:
            raise MoorageError("unavailable", "The web app has not been built. In a checkout, run `make web`.")
        name = request.url.path.rpartition("/")[2] or "index.html"
        if name not in self._files or not (media_type := _MEDIA_TYPES.get(Path(name).suffix)):
            raise MoorageError("not_found", "There is no such file.")
        if f"{name}.gz" in self._files and "gzip" in request.headers.get("accept-encoding", ""):
            return Response(self._files[f"{name}.gz"], media_type=media_type, headers={"content-encoding": "gzip"})
        return Response(self._files[name], media_type=media_type)
