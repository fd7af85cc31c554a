"""`moorage pair`."""

import os
import sys

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import duration
from moorage.frontends.common.commands import AccessArgs, Args, JsonArgs, command, flag, option, positional
from moorage.frontends.common.gateway_site import DEFAULT_BIND, DEFAULT_PORT, origin_of, running_gateway
from moorage.frontends.common.output import local_time, note, print_json, say
from moorage.frontends.common.values import seconds
from moorage.protocol.pairing import CODE_SECONDS, DEFAULT_PAIRING_SECONDS
from moorage.root import Root


class PairArgs(AccessArgs, JsonArgs):
    expires = option("TIME", "how long the pairing lasts: 12h, 90d, … (default: 30d)", seconds).default(
        DEFAULT_PAIRING_SECONDS
    )
    url = option("URL", "the address for the link (default: the running gateway's)")


@command("moorage pair --access ask --expires 12h")
def pair(args: PairArgs) -> None:
    """Make a one-time code that pairs a phone, a browser or another machine."""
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
        if made.access == "auto":
            say("To also approve what goes beyond the sandbox, such as network access, pair with --access full.")
    if url is None:
        note("No gateway is running. Start one with `moorage serve`.")
    elif not args.json and url.startswith(f"http://{DEFAULT_BIND}"):
        note("That link works on this machine. For a phone, set up a tunnel and run `moorage serve --url URL`.")


def _print_qr_code(link: str) -> None:
    """Prints it black on white whatever the terminal's colours, since many scanners cannot read the reverse."""
    import segno

    rows = [list(row) for row in segno.make_qr(link, error="l").matrix_iter(border=2)]
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    on, off = ("\x1b[38;5;16;48;5;231m", "\x1b[0m") if has_colour else ("", "")
    for upper, lower in zip(rows[::2], [*rows[1::2], [0] * len(rows)], strict=True):
        print(on + "".join(" ▄▀█"[2 * top + bottom] for top, bottom in zip(upper, lower, strict=True)) + off)
    print()


@pair.command("list", "moorage pair list --json")
def list_pairings(args: JsonArgs) -> None:
    """List the paired browsers and clients."""
    with BlockingClient(surface="cli") as client:
        pairings = client.call(p.PairingList()).pairings
    rows = [(r.id, r.kind, r.access, local_time(r.created_at), local_time(r.expires_at), r.label) for r in pairings]
    header = ("ID", "KIND", "ACCESS", "PAIRED", "EXPIRES", "LABEL")
    args.report_table(pairings, header, rows, "Nothing is paired. `moorage pair` gives a code.")


class RevokeArgs(Args):
    id = positional("ID", "its id, or a prefix of it").optional()
    all = flag("end every pairing, and every code that is still unused")


@pair.command("revoke", "moorage pair revoke --all")
def revoke(args: RevokeArgs) -> None:
    """End a pairing, and drop its connections."""
    if args.all == bool(args.id):
        raise MoorageError("usage", "Give either a pairing's id, from `moorage pair list`, or --all.")
    with BlockingClient(surface="cli") as client:
        client.call(p.PairingRevoke(pairing_id=args.id or None))
    which = "those pairings" if args.all else "that pairing"
    say(f"Revoked. Any work that was started through {which} has been stopped.")
