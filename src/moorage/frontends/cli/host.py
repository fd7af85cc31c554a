"""The commands about the host itself: host, call and doctor."""

import time
from argparse import Namespace

from moorage import protocol as p
from moorage.client import local_environment
from moorage.client.launch import wait_for_exit
from moorage.core.errors import MoorageError
from moorage.core.text import count, duration, parse_json
from moorage.frontends.common.inputs import absolute, connect, read_stdin
from moorage.frontends.common.output import Exit, print_json, say
from moorage.root import Root


def status(args: Namespace) -> None:
    root = Root.from_environment()
    if info := _ask_running_host(p.HostStatus()):
        _describe(info, args.json)
    elif args.json:
        print_json({"pid": None, "hostEpoch": None, "state": "stopped", "root": str(root.path)})
    else:
        say(f"No host is running for {root.path}. One starts when it is needed.")


def start(args: Namespace) -> None:
    with connect() as client:
        info = client.call(p.HostStatus())
        if info.is_stopping:
            wait_for_exit(Root.from_environment(), info.host_epoch)
            info = client.call(p.HostStatus())
    _describe(info, args.json)


def stop(_: Namespace) -> None:
    info = stop_host(p.HostStop())
    say("Stopped the host." if info else "No host was running.")
    if info and info.running_sessions:
        say("What it had not finished goes on when it next starts: `moorage host start`.")


def restart(args: Namespace) -> None:
    stop_host(p.HostStop(restart=True))
    start(args)


def backup(args: Namespace) -> None:
    with connect() as client:
        made = client.call(p.HostBackup(path=args.file and absolute(args.file)))
    print_json(made) if args.json else say(made.path)


def call(args: Namespace) -> None:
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


def doctor(args: Namespace) -> Exit:
    try:
        with connect() as client:
            findings = client.call(p.HostCheck(environment=local_environment())).findings
    except MoorageError as error:
        root = Root.from_environment()
        restore = f"To restore: move {root.database}* away, and copy a file from {root.backups} to {root.database}."
        fix = restore if "Restore a backup" in error.message else ""
        findings = (p.Finding(subject="host", ok=False, detail=error.message, fix=fix),)
    is_well = all(finding.ok for finding in findings)
    if args.json:
        print_json({"ok": is_well, "findings": findings})
    else:
        for finding in findings:
            say(f"{'ok' if finding.ok else 'PROBLEM':8}{finding.subject:10}{finding.detail}")
            if finding.fix:
                say(f"{'':18}{finding.fix}")
    return Exit.COMPLETED if is_well else Exit.FAILED


def stop_host(how: p.HostStop) -> p.HostInfo | None:
    """Returns once the host has exited. None if there was none."""
    if info := _ask_running_host(how):
        wait_for_exit(Root.from_environment(), info.host_epoch)
    return info


def _ask_running_host(operation: p.HostStatus | p.HostStop) -> p.HostInfo | None:
    try:
        with connect(start=False) as client:
            return client.call(operation)
    except MoorageError as error:
        if error.code not in ("host_not_running", "connection_closed"):
            raise
        return None


def _describe(info: p.HostInfo, as_json: bool) -> None:
    if as_json:
        return print_json(info)
    say(f"The host is {info.state}{f': {info.reason}' if info.reason else ''}.")
    say(f"  root      {info.root}")
    say(f"  process   pid {info.pid}, version {info.version}, up {duration(round(time.time() - info.started_at))}")
    return say(f"  work      {count(info.running_sessions, 'session')} running")
