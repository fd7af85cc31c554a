"""`moorage links`: the machines that this one may hand work to, and those that may hand work to it."""

import shlex
import time
from argparse import Namespace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.core.values import MODES
from moorage.features.links.api import MAX_ADDRESSES
from moorage.frontends.common.arguments import Parser, mode_name
from moorage.frontends.common.inputs import addresses_and_code, connect
from moorage.frontends.common.output import print_json, print_table, say
from moorage.protocol.pairing import MAX_CODE_CHARACTERS


def declare(parser: Parser) -> None:
    parser.json().set_defaults(handler=list_links)
    parser.command("list", list_links, "List the links both ways, and try each machine").json()
    adding = parser.command("add", add, "Link a machine. The code from its `moorage pair` is read from stdin").json()
    adding.add_argument("urls", metavar="URL", nargs="+", help="where its `moorage serve` is; dead ones are skipped")
    about = "the highest mode of the work there (default: all that the code gives)"
    adding.add_argument("--access", type=mode_name, choices=MODES, default="full", help=about)
    for name, direction, summary in (
        ("remove", "out", "Forget a machine, and stop the work that was handed to it"),
        ("revoke", "in", "End another machine's link to this one, and stop the work that it started"),
    ):
        ending = parser.command(name, end, summary).json()
        ending.add_argument("machine", metavar="MACHINE", help="its label, its id or the id's start")
        ending.set_defaults(direction=direction)


def list_links(args: Namespace) -> None:
    with connect() as client:
        links = client.call(p.LinkList(probe=True)).links
        if args.json:
            return print_json(links)
        own = client.call(p.MachineQuery())
    if links:
        print_table(["ID", "LABEL", "WORK GOES", "ACCESS", "STATUS", "EXPIRES", "ADDRESSES"], list(map(_row, links)))
    else:
        say("No machine is linked. Run `moorage serve` and `moorage pair` there, and `moorage links add URL` here.")
    return say(f"This machine is {own.label} ({own.id}).")


def _row(link: p.LinkInfo) -> list[str]:
    status = f"{link.status}, {count(link.owed_stops, 'stop')} owed" if link.owed_stops else link.status
    way = "there" if link.direction == "out" else "here"
    return [link.id[:12], link.label, way, link.access, status, _day(link.expires_at), " ".join(link.addresses)]


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))


def add(args: Namespace) -> None:
    if len(args.urls) > MAX_ADDRESSES:
        raise MoorageError("usage", f"A link may have {MAX_ADDRESSES} addresses at most.")
    addresses, code = addresses_and_code(args.urls)
    with connect() as client:
        link = client.call(p.LinkAdd(addresses=addresses, code=code[:MAX_CODE_CHARACTERS], mode=args.access))
    if args.json:
        return print_json(link)
    say(f"Linked {link.label} ({link.id[:12]}), with {link.access} access until {_day(link.expires_at)}.")
    return say(f'Next: moorage run --on {shlex.quote(link.label)} "PROMPT", or ask an agent to use {link.label}.')


def end(args: Namespace) -> None:
    with connect() as client:
        link = client.call(p.LinkRemove(machine=args.machine, direction=args.direction))
    if args.json:
        return print_json(link)
    if link.owed_stops:
        return say(f"Removed {link.label}. It cannot be reached, so its work will be stopped once it can.")
    way = "to" if link.direction == "out" else "from"
    return say(f"The link {way} {link.label} has ended, and its work is stopped.")
