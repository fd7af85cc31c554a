"""The user's side of an OAuth sign-in. The browser comes back to this process, since the host opens no port."""

import os
import sys
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.common.output import note

PAGE_SECONDS = 5


def sign_in(client: BlockingClient, connection: p.ConnectionInfo, *, on_device: bool) -> None:
    if on_device or "code" not in connection.oauth_flows:
        begun = client.call(p.OAuthBegin(connection=connection.name, environment=local_environment()))
        note(f"Open {begun.url} and enter the code {begun.user_code}")
        client.call(p.OAuthFinish(flow_id=begun.flow_id))
        return
    with CallbackServer(connection.redirect_port, f"connections.{connection.name}.oauth.redirect_port") as server:
        address = f"http://127.0.0.1:{server.server_port}/callback"
        begun = client.call(
            p.OAuthBegin(connection=connection.name, redirect_uri=address, environment=local_environment())
        )
        code = server.wait(begun.url)["code"]
    client.call(p.OAuthFinish(flow_id=begun.flow_id, code=code, state=server.state))


class CallbackServer(HTTPServer):
    """Receives the browser's redirect. `setting` names the configuration key of the port, for errors."""

    state = ""
    answer: dict[str, str] | None = None

    def __init__(self, port: int, setting: str) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RedirectHandler)
        except OSError as error:
            raise MoorageError("invalid_config", f"Port {port} ({setting}): {error.strerror}.") from None

    def wait(self, url: str) -> dict[str, str]:
        """Sends the user to this address, and returns the query that comes back with a code."""
        self.state = dict(parse_qsl(urlsplit(url).query))["state"]
        note(f"Open this address to sign in: {url}")
        if sys.stderr.isatty() and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)):
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        while not self.answer:
            self.handle_request()
        if "code" not in self.answer:
            cause = self.answer.get("error_description") or self.answer.get("error", "no code came back")
            raise MoorageError("unauthorized", f"The sign-in failed: {one_line(cause, 200)}.")
        return self.answer


class _RedirectHandler(BaseHTTPRequestHandler):
    server: CallbackServer
    timeout = PAGE_SECONDS  # a browser opens spare connections and sends nothing on them

    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        is_ours = query.get("state") == self.server.state
        self.server.answer = query if is_ours else None
        self.send_response(200 if is_ours else 400)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(b"You can go back to the terminal." if is_ours else b"This is not the sign-in that was begun.")

    def log_message(self, format: str, *args: Any) -> None:
        pass
