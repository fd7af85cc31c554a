"""`moorage links`: the machines that this one may hand work to, and those that may hand work to it."""

import shlex
from typing import Literal

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.core.values import MODES
from moorage.features.links import api
from moorage.frontends.common.commands import CliCommand, JsonArgs, choice, flag, option, positional, words
from moorage.frontends.common.inputs import absolute, addresses_and_code, call_host, connect
from moorage.frontends.common.output import local_time, print_json, print_table, say
from moorage.frontends.common.run_args import Cleanup, RunArgs
from moorage.protocol.pairing import MAX_CODE_CHARACTERS

DAY = "%Y-%m-%d"

# The flags of `run` that have a meaning on another machine. Any other is refused, so that none is silently dropped.
_REMOTE_FLAGS = {
    *("--on", "--committed", "--cwd", "--worktree", "--model", "--mode", "--tools", "--image", "--on-approval"),
    *("--max-steps", "--max-cost", "--timeout", "--max-wait", "--detach", "--json", "--output-format"),
}


links = CliCommand("Link other machines, so that work can be handed to them", default="list")


class LinkRunArgs(RunArgs):
    on = option("MACHINE", "run on a linked machine, in a copy of this project or in its folder --cwd")
    committed = flag("with --on, copy the last commit and leave uncommitted changes behind")

    def conflict(self) -> str | None:
        if self.committed and self.on is None:
            return "--committed says what goes to another machine. Add --on MACHINE."
        if self.on is not None and not self.on.strip():  # as from an unset variable: the work must not run here
            return "--on needs a machine. `moorage links` lists them."
        if self.on and (refused := sorted(self.given_flags() - _REMOTE_FLAGS)):
            return f"--on starts a new session on another machine, and takes no {' or '.join(refused)}."
        return super().conflict()

    def create_session(self, client: BlockingClient, cwd: str, cleanup: Cleanup) -> p.SessionInfo:
        if self.on is None:
            return super().create_session(client, cwd, cleanup)
        create = api.LinkSessionCreate(
            machine=self.on,
            cwd=absolute(None),
            path=self.cwd,
            in_worktree=self.committed or "--worktree" in self.given_flags(),
            with_changes=not self.committed,
            model=self.model,
            mode=self.mode,
            tools=self.settings()["tools"],
        )
        return client.call(create)

    def start_operation(self, client: BlockingClient, turn: p.TurnStart) -> p.Command[p.TurnAccepted]:
        return turn if self.on else super().start_operation(client, turn)


@links.command("list", "moorage links list --json")
def list_links(args: JsonArgs) -> None:
    """List the links in both directions, and check each machine."""
    with connect() as client:
        found = client.call(api.LinkList(probe=True)).links
        if args.json:
            return print_json(found)
        own = client.call(api.MachineQuery())
    if found:
        print_table(["ID", "LABEL", "WORK GOES", "ACCESS", "STATUS", "EXPIRES", "ADDRESSES"], list(map(_row, found)))
    else:
        say("No machine is linked. Run `moorage serve` and `moorage pair` there, and `moorage links add URL` here.")
    return say(f"This machine is {own.label} ({own.id}).")


def _row(link: api.LinkInfo) -> list[str]:
    status = f"{link.status}, {count(link.owed_stops, 'stop')} owed" if link.owed_stops else link.status
    expires = local_time(link.expires_at, DAY)
    way = "there" if link.direction == "out" else "here"
    return [link.id[:12], link.label, way, link.access, status, expires, " ".join(link.addresses)]


class LinkAddArgs(JsonArgs):
    urls = words("URL", "one or more URLs of its `moorage serve`; unreachable ones are skipped")
    access = choice(MODES, "the highest mode of the work there (default: all that the code gives)").default("full")


@links.command("add", "moorage links add https://build.example.com --access auto")
def add(args: LinkAddArgs) -> None:
    """Link a machine. The code from its `moorage pair` is read from stdin."""
    if len(args.urls) > api.MAX_ADDRESSES:
        raise MoorageError("usage", f"A link may have {api.MAX_ADDRESSES} addresses at most.")
    addresses, code = addresses_and_code(args.urls)
    link = call_host(api.LinkAdd(addresses=addresses, code=code[:MAX_CODE_CHARACTERS], mode=args.access))
    linked = (
        f"Linked {link.label} ({link.id[:12]}), with {link.access} access until {local_time(link.expires_at, DAY)}."
    )
    args.report(
        link, linked, f'Next: moorage run --on {shlex.quote(link.label)} "PROMPT", or ask an agent to use {link.label}.'
    )


class MachineArgs(JsonArgs):
    machine = positional("MACHINE", "its label, its id, or a prefix of it")


@links.command("remove", "moorage links remove build")
def remove(args: MachineArgs) -> None:
    """Forget a machine, and stop the work that was handed to it."""
    _end(args, "out")


@links.command("revoke", "moorage links revoke laptop")
def revoke(args: MachineArgs) -> None:
    """End another machine's link to this one, and stop the work that it started."""
    _end(args, "in")


def _end(args: MachineArgs, direction: Literal["out", "in"]) -> None:
    link = call_host(api.LinkRemove(machine=args.machine, direction=direction))
    way = "to" if link.direction == "out" else "from"
    ended = f"The link {way} {link.label} has ended, and its work is stopped."
    pending = f"Removed {link.label}. It cannot be reached, so its work will be stopped once it can."
    args.report(link, pending if link.owed_stops else ended)
