"""`moorage usage` and `moorage inspect`: the tokens, cost and content of model requests."""

import sys
import time
from typing import Literal, get_args

import msgspec

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count, dollars, one_line
from moorage.frontends.common.commands import JsonArgs, SessionArgs, choice, command, option
from moorage.frontends.common.inputs import call_host, connect, find_session
from moorage.frontends.common.output import local_time, print_json, print_table, printable, say
from moorage.frontends.common.values import seconds
from moorage.protocol.records import MAX_USAGE_ROWS

TIME_FORMAT = "%m-%d %H:%M:%S"
SHOWN_REQUESTS = 20
TITLE_WIDTH = 40

Grouping = Literal["model", "session", "project", "day", "kind", "request"]
GROUPS: tuple[Grouping, ...] = get_args(Grouping)


class UsageArgs(JsonArgs):
    by = choice(GROUPS, "how to group the rows (default: model)").default("model")
    session = option("SESSION", "only this session")
    since = option("TIME", "only the last 12h, 7d, …", seconds)


@command("moorage usage --by day --since 7d")
def usage(args: UsageArgs) -> None:
    """Show tokens and cost."""
    since = time.time() - args.since if args.since else 0
    offset = time.localtime().tm_gmtoff
    query = p.UsageQuery(by=args.by, session_id=args.session, since=since, utc_offset=offset, limit=MAX_USAGE_ROWS)
    report = call_host(query)
    if args.json:
        return print_json(report.rows)
    if not report.rows:
        return say("No requests have been made.")
    header = (args.by.upper(), "REQUESTS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "CACHE HITS", "COST")
    print_table(header, [_cells(row) for row in (*report.rows, report.total)], numbers_from=1)
    if unpriced := report.total.unpriced:
        say(f"\nThe cost of {count(unpriced, 'request')} is unknown: no price is set, or no usage was reported.")
    return None


def _cells(row: p.UsageRow) -> list[str]:
    name = f"{local_time(row.at, TIME_FORMAT)} {row.model} {row.kind} {row.status}" if row.at else row.key
    if row.title:
        name = f"{row.key} {one_line(row.title, TITLE_WIDTH)}"
    numbers = (row.requests, row.input, row.cache_read, row.cache_write, row.output)
    hits = "-" if row.cache_hit_rate is None else f"{row.cache_hit_rate:.0%}"
    cost = dollars(row.cost or 0)
    if row.unpriced:
        cost = f"{cost} + unknown" if row.cost else "unknown"
    return [name or "deleted sessions", *(f"{number:,}" for number in numbers), hits, cost]


class InspectArgs(SessionArgs, JsonArgs):
    request = option("N", "print this request's exact bytes: its number from 1, or last")


@command("moorage inspect", "moorage inspect --request last > request.json")
def inspect(args: InspectArgs) -> None:
    """Show a session's model requests, and what fills its context window."""
    with connect() as client:
        session_id = find_session(client, args.session).id
        events = [e for e in client.transcript(session_id) if isinstance(e, p.ModelRequested | p.ModelFinished)]
        requests = [event for event in events if isinstance(event, p.ModelRequested)]
        if args.request:
            return _print_body(client, session_id, requests, args.request.lower())
        context = client.call(p.ContextQuery(session_id=session_id))
    ends = {event.request_id: event for event in events if isinstance(event, p.ModelFinished)}
    numbered = [(number, request, ends.get(request.request_id)) for number, request in enumerate(requests, 1)]
    if args.json:
        rows = [_request_fields(*row) for row in numbered]
        return print_json({"sessionId": session_id, "requests": rows, "context": context})
    header = ("N", "TIME", "MODEL", "KIND", "STATUS", "BYTES", "IN", "CACHED", "OUT", "COST")
    print_table(header, [_request_cells(*row) for row in numbered[-SHOWN_REQUESTS:]], numbers_from=5)
    say(f"\n`moorage inspect {session_id} --request N` prints a request exactly as it was sent.\n")
    return _print_context(context)


def _request_fields(number: int, request: p.ModelRequested, end: p.ModelFinished | None) -> dict[str, object]:
    outcome = msgspec.to_builtins(end) if end else {"status": "open"}
    return {**outcome, **msgspec.to_builtins(request), "number": number}


def _request_cells(number: int, request: p.ModelRequested, end: p.ModelFinished | None) -> list[str]:
    counts = ["-", "-", "-"]
    if end and (used := end.usage):
        counts = [f"{used.prompt:,}", f"{used.cache_read / max(1, used.prompt):.0%}", f"{used.output:,}"]
    cost = "unknown" if end is None or end.cost is None else dollars(end.cost)
    status = end.status if end else "open"
    return [
        str(number),
        local_time(request.at, TIME_FORMAT),
        request.model,
        request.kind,
        status,
        f"{request.size:,}",
        *counts,
        cost,
    ]


def _print_body(client: BlockingClient, session_id: str, requests: list[p.ModelRequested], which: str) -> None:
    number = len(requests) if which == "last" else int(which) if which.isdecimal() else 0
    if not 1 <= number <= len(requests):
        raise MoorageError("usage", f"There is no request {which}: the session has made {len(requests):,}.")
    body = client.call(p.RequestQuery(session_id=session_id, seq=requests[number - 1].seq)).body
    sys.stdout.buffer.write(f"{printable(body)}\n".encode() if sys.stdout.isatty() else body.encode())


def _print_context(context: p.Context) -> None:
    total = sum(part.tokens for part in context.parts)
    rows = [(part.name, f"{part.tokens:,}", f"{part.tokens / total:.0%}") for part in context.parts]
    print_table(("THE NEXT REQUEST HOLDS", "TOKENS (ESTIMATED)", "SHARE"), rows, numbers_from=1)
    window = f"{total / context.window:.0%} of the window of {context.window:,}" if context.window else "window unknown"
    counted = f" The provider counted {context.last_counted:,} in the last." if context.last_counted else ""
    say(f"\nAbout {total:,} tokens ({window}).{counted}")
