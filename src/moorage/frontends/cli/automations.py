"""`moorage automations`."""

import time
from argparse import Namespace

from moorage import protocol as p
from moorage.client import local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import duration, one_line
from moorage.core.values import MODES
from moorage.frontends.common.arguments import Parser, dollars, mode_name, seconds
from moorage.frontends.common.inputs import absolute, connect, shorten_home, text_of
from moorage.frontends.common.output import note, print_json, print_table, say


def declare(parser: Parser) -> None:
    parser.json().set_defaults(handler=list_automations)
    parser.command("list", list_automations, "List the automations").json()
    adding = parser.command("add", add, "Schedule a prompt, and print its id", aliases=["create"])
    argument = adding.json().add_argument
    argument("prompt", metavar="PROMPT", nargs="+", help="what to send; a - adds stdin")
    argument("--cron", metavar="CRON", help="five fields, or @hourly, @daily, @weekly or @monthly")
    argument("--time-zone", metavar="ZONE", help="for --cron, such as Europe/Paris (default: this machine's)")
    argument("--every", metavar="TIME", type=seconds, help="at this interval: 90s, 15m, 2h or 7d")
    argument("--after", metavar="TIME", type=seconds, help="once, after this long")
    argument("--session", metavar="SESSION", help="send it to this session (default: a new one each time)")
    argument("-C", "--cwd", metavar="DIR", help="the new sessions' workspace (default: this folder)")
    argument("-m", "--model", metavar="CONNECTION/MODEL", help="their model")
    argument("--mode", type=mode_name, choices=MODES, help="their mode")
    argument("--max-cost", metavar="USD", type=dollars, help="pause it once all its runs together have cost this")
    for command in (
        parser.command("pause", lambda args: pause(args, True), "Hold an automation"),
        parser.command("resume", lambda args: pause(args, False), "Let a paused automation go on from its next slot"),
        parser.command("remove", remove, "Remove an automation and its history", aliases=["delete"]),
        parser.command("history", history, "List an automation's latest runs").json(),
    ):
        command.add_argument("id", metavar="ID", help="its id or the id's start")


def list_automations(args: Namespace) -> None:
    with connect() as client:
        automations = client.call(p.AutomationList()).automations
    if args.json:
        return print_json(automations)
    if not automations:
        return note("There are no automations. `moorage automations add` adds one.")
    rows = [
        (a.id, a.status, _schedule(a), _next(a), a.session_id or shorten_home(a.cwd), one_line(a.prompt, 50))
        for a in automations
    ]
    print_table(("ID", "STATUS", "SCHEDULE", "NEXT", "IN", "PROMPT"), rows)
    for automation in automations:
        if automation.reason:
            note(f"{automation.id} is paused. {automation.reason}")
    return None


def add(args: Namespace) -> None:
    if args.session and (args.cwd or args.model or args.mode):
        raise MoorageError("usage", "A session keeps its own folder, model and mode. Leave those out, or --session.")
    if sum(map(bool, (args.cron, args.every, args.after))) != 1:
        raise MoorageError("usage", "Give one of --cron, --every and --after.")
    if args.time_zone and not args.cron:
        raise MoorageError("usage", "--time-zone goes with --cron. An interval or a delay counts from now.")
    if args.every and args.every < 1:
        raise MoorageError("usage", "--every must be at least a second.")
    if not (prompt := text_of(args.prompt)):
        raise MoorageError("usage", "The prompt is empty. Say what each run is to do.")
    request = p.AutomationCreate(
        prompt=prompt,
        cron=args.cron,
        max_cost=args.max_cost,
        time_zone=args.time_zone,
        every_seconds=args.every,
        after_seconds=args.after,
        session_id=args.session,
        cwd=None if args.session else absolute(args.cwd),
        model=args.model,
        mode=args.mode,
        environment=local_environment(),
    )
    with connect() as client:
        made = client.call(request)
    if args.json:
        print_json(made)
    else:
        say(made.id)
    note(f"It runs once, on {_next(made)}." if args.after else f"It first runs on {_next(made)}.")


def pause(args: Namespace, paused: bool) -> None:
    with connect() as client:
        changed = client.call(p.AutomationPause(automation_id=args.id, paused=paused))
    say(f"Paused {changed.id}." if paused else f"{changed.id} next runs on {_next(changed)}.")


def remove(args: Namespace) -> None:
    with connect() as client:
        client.call(p.AutomationDelete(automation_id=args.id))
    say("Removed.")


def history(args: Namespace) -> None:
    with connect() as client:
        runs = client.call(p.AutomationHistory(automation_id=args.id)).runs
    if args.json:
        return print_json(runs)
    rows = [(_clock(run.fired_at), run.status, run.session_id or "-", one_line(run.detail, 80)) for run in runs]
    return print_table(("AT", "STATUS", "SESSION", "RESULT"), rows) if rows else note("It has not run yet.")


def _schedule(automation: p.Automation) -> str:
    if automation.cron:
        return f"{automation.cron} ({automation.time_zone})"
    return f"every {duration(automation.every_seconds)}" if automation.every_seconds else "once"


def _next(automation: p.Automation) -> str:
    return _clock(automation.next_at) if automation.next_at and automation.status == "active" else "-"


def _clock(moment: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M:%S %Z", time.localtime(moment))
