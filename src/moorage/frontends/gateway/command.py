"""The commands app, serve, connect and mcp serve. The servers are imported only when they run."""

import html
import os
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.client.launch import LocalConnector
from moorage.core.values import MODES
from moorage.frontends.common.commands import AccessArgs, Args, choice, command, positional
from moorage.frontends.common.gateway_site import Site, SiteArgs, running_gateway
from moorage.frontends.common.inputs import addresses_and_code
from moorage.frontends.common.output import local_time, say
from moorage.protocol.frames import Caller
from moorage.protocol.pairing import UNPAIRED
from moorage.root import Root


@command("moorage serve", "moorage serve --bind 0.0.0.0 --tls-cert cert.pem --tls-key key.pem")
def serve(args: SiteArgs) -> None:
    """Run the gateway, which serves the web app, MCP and remote clients."""
    site = Site.from_flags(args)
    from moorage.frontends.gateway import server

    hint = "`moorage pair` lets a browser, a phone or an MCP client in."
    server.serve(Root.from_environment(), site, lambda url: say(f"The gateway is at {url}\n{hint}"))


class AppArgs(SiteArgs):
    access = choice(MODES, "the highest permission mode that this browser may use (default: full)").default("full")


@command("moorage app", "moorage app --access auto")
def app(args: AppArgs) -> None:
    """Open the web app in your browser, already signed in."""
    root = Root.from_environment()
    site = Site.from_flags(args)
    if url := running_gateway(root):
        return _open_paired(root, url, args.access)
    from moorage.frontends.gateway import server

    def on_listening(url: str) -> None:
        _open_paired(root, url, args.access)
        say("The page works until you press Ctrl-C here. Your sessions go on either way.")

    return server.serve(root, site, on_listening)


def _open_paired(root: Root, url: str, access: p.Mode) -> None:
    """The browser is given a private file that leads to the link, since every user can read its command line."""
    with BlockingClient(root, surface="cli") as client:
        link = f"{url}/#pair={client.call(p.PairingBegin(mode=access)).code}&access={access}"
    say(f"The web app is at {link}\nThat link pairs one browser, with {access} access.")
    if sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
        page = root.secrets / "open-app.html"
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(link)}">')
        # Some browsers do not return until they are closed.
        opener = [sys.executable, "-P", "-m", "webbrowser", page.as_uri()]
        subprocess.Popen(opener, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)


@command("moorage mcp serve --access read-only")
def mcp_serve(args: AccessArgs) -> None:
    """Serve Moorage to another agent, on stdio."""
    from moorage.frontends.gateway.mcp_server import build

    caller = Caller(id=f"{UNPAIRED}mcp", access=args.access, folder=str(Path.cwd()))
    host = LocalConnector(Root.from_environment(), "mcp", caller=caller, environment=local_environment())
    build(lambda _: host).run("stdio")


class ConnectArgs(Args):
    url = positional("URL", "its address. The code from its `moorage pair` is asked for, or read from stdin")


@command("moorage connect https://build.example.com")
def connect(args: ConnectArgs) -> None:
    """Pair with another machine's gateway, to use it with --remote."""
    from moorage.client.remote import RemoteConnector

    remote = RemoteConnector(args.url, "cli")
    _, code = addresses_and_code([args.url])
    pairing = remote.pair(code, f"Terminal on {socket.gethostname()}").pairing
    until = local_time(pairing.expires_at)
    say(f"Paired with {remote.url}, with {pairing.access} access until {until}.")
    say(f"Next: moorage resume --remote {remote.url}")
    say(f"With MOORAGE_REMOTE={remote.url} set, the other commands use it too.")
