"""`moorage sessions import`: an export of our own, or this folder's sessions in another agent."""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import get_args

from moorage import protocol as p
from moorage.client import local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.features.imports import api
from moorage.frontends.common.commands import JsonArgs, choice, command, option, positional
from moorage.frontends.common.inputs import absolute, connect
from moorage.frontends.common.output import Exit, note, print_json, say

AGENTS: tuple[api.OtherAgent, ...] = get_args(api.OtherAgent)


class ImportArgs(JsonArgs):
    file = positional(
        "FILE", "an export in the moorage format; - reads stdin. With --from, one of that agent's files"
    ).optional()
    from_ = choice(AGENTS, "import this folder's sessions from that agent, each once")
    cwd = option("DIR", "its workspace (default: this folder)", short="-C")


@command("moorage sessions import session.jsonl", "moorage sessions import --from claude")
def sessions_import(args: ImportArgs) -> Exit:
    """Import an exported session, or your Claude Code or Codex history."""
    if args.from_:
        return _from_agent(args.from_, args)
    if args.file is None:
        raise MoorageError("usage", "Name an export's file, or give --from claude or --from codex.")
    with connect() as client, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stdin") if args.file == "-" else Path(absolute(args.file))
        if args.file == "-":
            with path.open("wb") as file:
                shutil.copyfileobj(sys.stdin.buffer, file)
        made = client.call(p.SessionImport(path=str(path), cwd=absolute(args.cwd), environment=local_environment()))
    args.report(made, made.id)
    return Exit.COMPLETED


def _from_agent(agent: api.OtherAgent, args: ImportArgs) -> Exit:
    if args.file == "-":
        raise MoorageError("usage", "--from reads the agent's own files. Name one, or leave out the -.")
    cwd, environment = absolute(args.cwd), local_environment()
    made: list[p.SessionInfo] = []
    with connect() as client:
        if args.file:
            paths, known, skipped = [absolute(args.file)], 0, 0
        else:
            found = client.call(api.OtherSessionList(cwd=cwd, agent=agent, environment=environment))
            paths = [session.path for session in reversed(found.sessions) if not session.is_imported]
            known, skipped = len(found.sessions) - len(paths), len(found.skipped)
            for file in found.skipped:
                note(f"{file.path} is skipped: {file.reason}.")
        for path in paths:
            try:
                done = client.call(api.OtherSessionImport(agent=agent, path=path, cwd=cwd, environment=environment))
            except MoorageError as error:
                if error.code != "unreadable":
                    raise
                note(error.message)
                skipped += 1
                continue
            if not done.is_new:
                known += 1
                continue
            made.append(done.session)
            if not args.json:
                say(f"{done.session.id}  {done.session.title}")
            if done.warning:
                note(f"{done.session.id}: {done.warning}")
    if args.json:
        print_json(made)
    nothing = f"Found no {agent} session that was started in {cwd}."
    note(_summary(made, known, skipped) if made or known or skipped else nothing)
    return Exit.FAILED if skipped and not (made or known) else Exit.COMPLETED


def _summary(made: list[p.SessionInfo], known: int, skipped: int) -> str:
    sentences = [
        f"Imported {count(len(made), 'session')}.",
        f"Left {known:,} as imported before, without anything that was added there since." if known else "",
        f"Skipped {count(skipped, 'file')}." if skipped else "",
        f"Go on with: moorage resume {made[-1].id}" if made else "",
    ]
    return " ".join(filter(None, sentences))
