"""`moorage automations`."""

from moorage.client import local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.core.values import MODES
from moorage.features.automations import api
from moorage.frontends.common.commands import Args, CliCommand, JsonArgs, choice, option, positional, words
from moorage.frontends.common.inputs import absolute, call_host, shorten_home, text_of
from moorage.frontends.common.output import local_time, note, print_json, print_table, say
from moorage.frontends.common.values import dollars, seconds

TIME_FORMAT = "%a %Y-%m-%d %H:%M:%S %Z"
SCHEDULE_HELP = 'such as "weekdays at 9:30", "every 15 minutes" or "tomorrow at 8am"'

automations = CliCommand("Send prompts on a schedule", default="list")


def _cost_limit(text: str) -> float:
    return 0 if text.strip().lower() in ("none", "0") else dollars(text)


class AutomationArgs(Args):
    id = positional("ID", "its id, or a prefix of it")


class AutomationJsonArgs(AutomationArgs, JsonArgs):
    pass


@automations.command("list", "moorage automations list --json")
def list_automations(args: JsonArgs) -> None:
    """List the automations."""
    found = call_host(api.AutomationList()).automations
    if args.json:
        return print_json(found)
    if not found:
        return note("There are no automations. `moorage automations add` adds one.")
    rows = [
        (a.id, a.status, a.schedule, _next(a), a.session_id or shorten_home(a.cwd), one_line(a.prompt, 50))
        for a in found
    ]
    print_table(("ID", "STATUS", "SCHEDULE", "NEXT", "IN", "PROMPT"), rows)
    for automation in found:
        if automation.reason:
            note(f"{automation.id} is paused. {automation.reason}")
    return None


class AddArgs(JsonArgs):
    prompt = words("PROMPT", "what to send; a - adds stdin")
    schedule = option("WORDS", SCHEDULE_HELP)
    cron = option("CRON", "five fields, or @hourly, @daily, @weekly or @monthly")
    time_zone = option("ZONE", "for a time of day, such as Europe/Paris (default: this machine's)")
    every = option("TIME", "at this interval: 90s, 15m, 2h or 7d", seconds)
    after = option("TIME", "once, after this long", seconds)
    session = option("SESSION", "send it to this session (default: a new one each time)")
    cwd = option("DIR", "the new sessions' workspace (default: this folder)", short="-C")
    model = option("CONNECTION/MODEL", "the model of the new sessions", short="-m")
    mode = choice(MODES, "the permission mode of the new sessions")
    max_cost = option("USD", "pause it once all its runs together have cost this", dollars)


@automations.command(
    "add",
    'moorage automations add "triage new issues" --schedule "weekdays at 9:30" --time-zone Europe/Paris',
    'moorage automations add "is the deploy done?" --every 10m --session 3f2a',
    alias="create",
)
def add(args: AddArgs) -> None:
    """Schedule a prompt, and print its id."""
    if args.session and (args.cwd or args.model or args.mode):
        raise MoorageError("usage", "A session keeps its own folder, model and mode. Leave those out, or --session.")
    if sum(map(bool, (args.schedule, args.cron, args.every, args.after))) != 1:
        raise MoorageError("usage", "Give one of --schedule, --cron, --every and --after.")
    if args.time_zone and not (args.cron or args.schedule):
        raise MoorageError(
            "usage", "--time-zone goes with --cron or --schedule. An interval or a delay counts from now."
        )
    if args.every and args.every < 1:
        raise MoorageError("usage", "--every must be at least a second.")
    if not (prompt := text_of(args.prompt)):
        raise MoorageError("usage", "The prompt is empty. Say what each run is to do.")
    request = api.AutomationCreate(
        prompt=prompt,
        schedule=args.schedule or None,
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
    made = call_host(request)
    args.report(made, made.id)
    note(
        f"It runs {made.schedule}. It first runs on {_next(made)}."
        if made.cron or made.every_seconds
        else f"It runs once, on {_next(made)}."
    )


class AutomationEditArgs(AutomationJsonArgs):
    prompt = option("TEXT", "what to send; - reads stdin")
    schedule = option("WORDS", SCHEDULE_HELP)
    cron = option("CRON", "five fields, or @hourly, @daily, @weekly or @monthly")
    every = option("TIME", "at this interval: 90s, 15m, 2h or 7d", seconds)
    after = option("TIME", "once, after this long", seconds)
    time_zone = option("ZONE", "for a time of day, such as Europe/Paris")
    model = option("CONNECTION/MODEL", "the model of its new sessions", short="-m")
    mode = choice(MODES, "the permission mode of the new sessions")
    max_cost = option("USD", "pause it once all its runs together have cost this; none for no limit", _cost_limit)


@automations.command("edit", 'moorage automations edit 5e81 --schedule "every monday at 8am"')
def edit(args: AutomationEditArgs) -> None:
    """Change an automation's prompt, schedule, model, mode or cost limit."""
    timed = (args.every and f"every {args.every:f} seconds", args.after and f"in {args.after:f} seconds")
    schedules = [str(given) for given in (args.schedule, args.cron, *timed) if given]
    if len(schedules) > 1:
        raise MoorageError("usage", "Give one of --schedule, --cron, --every and --after.")
    if not schedules and (args.prompt, args.time_zone, args.model, args.mode, args.max_cost) == (None,) * 5:
        raise MoorageError("usage", "Say what to change, such as --prompt TEXT or --schedule WORDS.")
    prompt = None if args.prompt is None else text_of([args.prompt])
    if prompt == "":
        raise MoorageError("usage", "The prompt is empty. Say what each run is to do.")
    request = api.AutomationEdit(
        automation_id=args.id,
        prompt=prompt,
        schedule=next(iter(schedules), None),
        time_zone=args.time_zone,
        model=args.model,
        mode=args.mode,
        max_cost=args.max_cost,
    )
    changed = call_host(request)
    outlook = f"It next runs on {_next(changed)}." if changed.status == "active" else f"It is {changed.status}."
    args.report(changed, f"{changed.id} runs {changed.schedule}. {outlook}")


@automations.command("run", "moorage automations run 5e81")
def run_now(args: AutomationJsonArgs) -> None:
    """Run an automation now, and print its session's id."""
    run = call_host(api.AutomationFire(automation_id=args.id))
    args.report(run, run.session_id or "")
    note(f"Follow it with: moorage wait {run.session_id}")


@automations.command("pause", "moorage automations pause 5e81")
def pause(args: AutomationArgs) -> None:
    """Pause an automation."""
    say(f"Paused {call_host(api.AutomationPause(automation_id=args.id, paused=True)).id}.")


@automations.command("resume", "moorage automations resume 5e81")
def resume(args: AutomationArgs) -> None:
    """Resume a paused automation at its next scheduled time."""
    resumed = call_host(api.AutomationPause(automation_id=args.id, paused=False))
    say(f"{resumed.id} next runs on {_next(resumed)}.")


@automations.command("remove", "moorage automations remove 5e81", alias="delete")
def remove(args: AutomationArgs) -> None:
    """Remove an automation and its history."""
    call_host(api.AutomationDelete(automation_id=args.id))
    say("Removed.")


@automations.command("history", "moorage automations history 5e81")
def history(args: AutomationJsonArgs) -> None:
    """List an automation's latest runs."""
    runs = call_host(api.AutomationHistory(automation_id=args.id)).runs
    if args.json:
        return print_json(runs)
    rows = [
        (local_time(run.fired_at, TIME_FORMAT), run.status, run.session_id or "-", one_line(run.detail, 80))
        for run in runs
    ]
    return print_table(("AT", "STATUS", "SESSION", "RESULT"), rows) if rows else note("It has not run yet.")


def _next(automation: api.Automation) -> str:
    return local_time(automation.next_at, TIME_FORMAT) if automation.next_at and automation.status == "active" else "-"
