"""The commands about the host itself: host, call and doctor."""

import time

from moorage import protocol as p
from moorage.client import local_environment
from moorage.client.launch import wait_for_exit
from moorage.core.errors import MoorageError
from moorage.core.text import count, duration, parse_json
from moorage.frontends.common.commands import Args, CliCommand, JsonArgs, command, positional
from moorage.frontends.common.inputs import absolute, ask_running_host, call_host, connect, read_stdin
from moorage.frontends.common.output import Exit, note, print_json, say
from moorage.root import Root

host = CliCommand("Manage the host, the background process that runs your sessions")


@host.command("status", "moorage host status --json")
def status(args: JsonArgs) -> None:
    """Show the host's status, without starting it."""
    root = Root.from_environment()
    if info := ask_running_host(p.HostStatus()):
        _describe(info, args)
    else:
        stopped = {"pid": None, "hostEpoch": None, "state": "stopped", "root": str(root.path)}
        args.report(stopped, f"No host is running for {root.path}. One starts when it is needed.")


@host.command("start", "moorage host start")
def start(args: JsonArgs) -> None:
    """Start the host, which resumes any unfinished work."""
    with connect() as client:
        info = client.call(p.HostStatus())
        if info.is_stopping:
            wait_for_exit(Root.from_environment(), info.host_epoch)
            info = client.call(p.HostStatus())
    _describe(info, args)


@host.command("stop", "moorage host stop")
def stop(_: Args) -> None:
    """Stop the host. Commands keep running, and turns resume when it next starts."""
    info = stop_host(p.HostStop())
    say("Stopped the host." if info else "No host was running.")
    if info and info.running_sessions:
        say("What it had not finished goes on when it next starts: `moorage host start`.")


@host.command("restart", "moorage host restart")
def restart(args: JsonArgs) -> None:
    """Replace the host without interrupting its work."""
    stop_host(p.HostStop(restart=True))
    start(args)


class BackupArgs(JsonArgs):
    file = positional("FILE", "the file to write (default: in Moorage's backups folder)").optional()


@host.command("backup", "moorage host backup ~/moorage-log.db")
def backup(args: BackupArgs) -> None:
    """Back up the sessions, with their undo and the trash."""
    made = call_host(p.HostBackup(path=args.file and absolute(args.file)))
    args.report(made, made.path)
    if made.checkpoints and not args.json:
        note(f"Undo and the trash are in {made.checkpoints}. It can hold your projects' secret files, such as .env.")


class CallArgs(Args):
    operation = positional("OPERATION", "such as session.list; `schema` describes them all")
    input = positional("JSON", "its input; - reads stdin").optional().default("{}")


@command("moorage call session.list '{\"limit\": 5}'", "moorage call schema > schema.json")
def call(args: CallArgs) -> None:
    """Send any protocol operation, and print its result."""
    try:
        given = parse_json((read_stdin() if args.input == "-" else args.input).strip() or "{}")
    except ValueError as error:
        raise MoorageError("usage", f"The input is not valid JSON: {error}.") from None
    if not isinstance(given, dict):
        raise MoorageError("usage", 'The input must be a JSON object, such as {"sessionId": "…"}.')
    if args.operation == p.SessionCreate.operation:
        given = {"cwd": absolute(None), "environment": local_environment(), **given}
    with connect() as client:
        print_json(client.call_json(args.operation, given))


@command("moorage doctor --json")
def doctor(args: JsonArgs) -> Exit:
    """Check your data, sandbox, model connection and this folder's set-up."""
    try:
        findings = call_host(p.HostCheck(cwd=absolute(None), environment=local_environment())).findings
    except MoorageError as error:
        root = Root.from_environment()
        restore = f"To restore: move {root.database}* away, and copy a file from {root.backups} to {root.database}."
        fix = restore if "Restore a backup" in error.message else ""
        findings = (p.Finding(subject="host", ok=False, detail=error.message, fix=fix),)
    is_well = all(finding.ok for finding in findings)
    lines = []
    for finding in findings:
        verdict = "note" if finding.is_note else "ok" if finding.ok else "PROBLEM"
        lines.append(f"{verdict:8}{finding.subject:10}{finding.detail}")
        if finding.fix:
            lines.append(f"{'':18}{finding.fix}")
    args.report({"ok": is_well, "findings": findings}, *lines)
    return Exit.COMPLETED if is_well else Exit.FAILED


def stop_host(how: p.HostStop) -> p.HostInfo | None:
    """Stops the host and waits for it to exit. Returns None if no host was running."""
    if info := ask_running_host(how):
        wait_for_exit(Root.from_environment(), info.host_epoch)
    return info


def _describe(info: p.HostInfo, args: JsonArgs) -> None:
    if args.json:
        return print_json(info)
    say(f"The host is {info.state}{f': {info.reason}' if info.reason else ''}.")
    say(f"  root      {info.root}")
    say(f"  process   pid {info.pid}, version {info.version}, up {duration(round(time.time() - info.started_at))}")
    return say(f"  work      {count(info.running_sessions, 'session')} running")
