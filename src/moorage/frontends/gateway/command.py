"""The commands serve, connect and mcp serve. The servers are imported only when they run."""

import socket
from pathlib import Path

from moorage.client import local_environment
from moorage.client.launch import LocalConnector
from moorage.frontends.common.commands import AccessArgs, Args, command, positional
from moorage.frontends.common.gateway_site import Site, SiteArgs
from moorage.frontends.common.inputs import addresses_and_code
from moorage.frontends.common.output import local_time, say
from moorage.protocol.frames import Caller
from moorage.protocol.pairing import UNPAIRED
from moorage.root import Root


@command("moorage serve", "moorage serve --bind 0.0.0.0 --tls-cert cert.pem --tls-key key.pem")
def serve(args: SiteArgs) -> None:
    """Serve the web app, MCP and the protocol on a port."""
    site = Site.from_flags(args)
    from moorage.frontends.gateway import server

    server.serve(Root.from_environment(), site)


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
    """Pair this machine's clients with a remote gateway."""
    from moorage.client.remote import RemoteConnector

    remote = RemoteConnector(args.url, "cli")
    _, code = addresses_and_code([args.url])
    pairing = remote.pair(code, f"Terminal on {socket.gethostname()}").pairing
    until = local_time(pairing.expires_at)
    say(f"Paired with {remote.url}, with {pairing.access} access until {until}.")
    say(f"Next: moorage resume --remote {remote.url}")
    say(f"With MOORAGE_REMOTE={remote.url} set, the other commands use it too.")
