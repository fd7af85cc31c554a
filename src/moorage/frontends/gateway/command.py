"""The commands serve, pair, connect and mcp serve. The servers are imported only when they run."""

import argparse
import os
import socket
import sys
import time
from argparse import Namespace
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.client.launch import Local
from moorage.core.errors import MoorageError
from moorage.core.text import duration
from moorage.core.values import MODES
from moorage.frontends.common.arguments import Parser, mode_name, seconds, whole_number
from moorage.frontends.common.inputs import addresses_and_code
from moorage.frontends.common.output import note, print_json, print_table, say
from moorage.frontends.gateway.record import running_gateway
from moorage.frontends.gateway.site import Site, origin_of
from moorage.protocol.frames import Caller
from moorage.protocol.pairing import CODE_SECONDS, DEFAULT_PAIRING_SECONDS, UNPAIRED
from moorage.root import Root

DEFAULT_PORT = 7420
DEFAULT_BIND = "127.0.0.1"
MAX_PORT = 65535


def declare_serve(parser: Parser) -> None:
    declare_site(parser)
    parser.set_defaults(handler=serve)


def declare_site(parser: Parser) -> None:
    add = parser.add_argument
    about = f"the port; 0 takes a free one (default: {DEFAULT_PORT})"
    add("--port", metavar="N", type=_port, default=DEFAULT_PORT, help=about)
    about = f"the address to listen on; any but loopback needs TLS or --behind-proxy (default: {DEFAULT_BIND})"
    add("--bind", metavar="ADDRESS", default=DEFAULT_BIND, help=about)
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", metavar="FILE", help="its key, if that is not in the same file")
    parser.flag("--behind-proxy", help="allow plain HTTP beyond loopback, since a tunnel or a proxy encrypts it")
    add("--url", action="append", default=[], help="an address at which others reach it; links use the first")


def declare_pair(parser: Parser) -> None:
    _declare_access(parser)
    about = "how long the pairing lasts: 12h, 90d, … (default: 30d)"
    parser.add_argument("--expires", metavar="TIME", type=seconds, default=DEFAULT_PAIRING_SECONDS, help=about)
    parser.add_argument("--url", help="the address for the link (default: the running gateway's)")
    parser.json().set_defaults(handler=pair)
    parser.command("list", list_pairings, "List the paired browsers and clients").json()
    revoking = parser.command("revoke", revoke, "End a pairing, and drop its connections")
    revoking.add_argument("id", metavar="ID", nargs="?", help="its id or the id's start")
    revoking.flag("--all", help="end every pairing, and every code that is still unused")


def declare_connect(parser: Parser) -> None:
    about = "its address. The code from its `moorage pair` is asked for, or read from stdin"
    parser.add_argument("url", metavar="URL", help=about)
    parser.set_defaults(handler=connect)


def declare_mcp_serve(parser: Parser) -> None:
    _declare_access(parser)
    parser.set_defaults(handler=serve_mcp)


def _declare_access(parser: Parser) -> None:
    about = "the highest mode that it may start, drive or approve (default: auto)"
    parser.add_argument("--access", type=mode_name, choices=MODES, default="auto", help=about)


def _port(text: str) -> int:
    if (port := whole_number(0)(text)) > MAX_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to {MAX_PORT}")
    return port


def serve(args: Namespace) -> None:
    site = Site.from_flags(args)
    from moorage.frontends.gateway import server

    server.serve(Root.from_environment(), site)


def serve_mcp(args: Namespace) -> None:
    from moorage.frontends.gateway.mcp_server import build

    caller = Caller(id=f"{UNPAIRED}mcp", access=args.access, folder=str(Path.cwd()))
    host = Local(Root.from_environment(), "mcp", caller=caller, environment=local_environment())
    build(lambda _: host).run("stdio")


def pair(args: Namespace) -> None:
    url = origin_of(args.url) if args.url else running_gateway(Root.from_environment())
    with BlockingClient(surface="cli") as client:
        made = client.call(p.PairingBegin(mode=args.access, seconds=args.expires))
    # No browser sends the part after the #, so the code stays out of a proxy's log.
    link = f"{url or f'http://{DEFAULT_BIND}:{DEFAULT_PORT}'}/#pair={made.code}"
    if args.json:
        print_json({"code": made.code, "link": link, "access": made.access, "expiresAt": made.expires_at})
    else:
        _print_qr_code(link)
        say(f"Code: {made.code}\nLink: {link}\n")
        gives = f"{made.access} access for {duration(args.expires)}"
        say(f"It works once, for {duration(CODE_SECONDS)}, and gives {gives}.")
    if url is None:
        note("No gateway is running. Start one with `moorage serve`.")
    elif not args.json and url.startswith(f"http://{DEFAULT_BIND}"):
        note("That link works on this machine. For a phone, put the gateway behind a tunnel, and give `serve --url`.")


def _print_qr_code(link: str) -> None:
    """Black on white whatever the terminal's colours, since many scanners cannot read the reverse."""
    import segno

    rows = [list(row) for row in segno.make_qr(link, error="l").matrix_iter(border=2)]
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    on, off = ("\x1b[38;5;16;48;5;231m", "\x1b[0m") if has_colour else ("", "")
    for upper, lower in zip(rows[::2], [*rows[1::2], [0] * len(rows)], strict=True):
        print(on + "".join(" ▄▀█"[2 * top + bottom] for top, bottom in zip(upper, lower, strict=True)) + off)
    print()


def list_pairings(args: Namespace) -> None:
    with BlockingClient(surface="cli") as client:
        pairings = client.call(p.PairingList()).pairings
    if args.json:
        return print_json(pairings)
    if not pairings:
        return say("Nothing is paired. `moorage pair` gives a code.")
    rows = [[one.id, one.kind, one.access, _day(one.created_at), _day(one.expires_at), one.label] for one in pairings]
    return print_table(["ID", "KIND", "ACCESS", "PAIRED", "EXPIRES", "LABEL"], rows)


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def revoke(args: Namespace) -> None:
    if args.all == bool(args.id):
        raise MoorageError("usage", "Give either a pairing's id, from `moorage pair list`, or --all.")
    with BlockingClient(surface="cli") as client:
        client.call(p.PairingRevoke(pairing_id=args.id or None))
    say("Revoked. Work that a linked machine started is stopped. Other work goes on until `moorage stop`.")


def connect(args: Namespace) -> None:
    from moorage.client.remote import Remote

    remote = Remote(args.url, "cli")
    _, code = addresses_and_code([args.url])
    pairing = remote.pair(code, f"Terminal on {socket.gethostname()}").pairing
    say(f"Paired with {remote.url}, with {pairing.access} access until {_day(pairing.expires_at)}.")
    say(f"Next: moorage resume --remote {remote.url}")
    say(f"With MOORAGE_REMOTE={remote.url} set, the other commands use it too.")
