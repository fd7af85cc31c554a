"""`moorage trust`: trusts a project's own files, and lists or drops the rules that are kept for it."""

import sys

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.frontends.common.commands import Args, command, flag, option, positional
from moorage.frontends.common.inputs import absolute, connect
from moorage.frontends.common.output import print_json, say


class TrustArgs(Args):
    folder = positional("DIR", "the project (default: this folder)").optional()
    list = flag("only list the rules that are saved for the project")
    drop = option("RULE", "remove one saved rule, by its text or its number")
    revoke = flag('withdraw the trust and the "always" approvals')
    json = flag("only print the project's state")


@command("moorage trust  # after you have read the project's files", "moorage trust ~/src/app --revoke")
def trust(args: TrustArgs) -> None:
    """Allow a project's own settings, MCP servers and hooks to take effect."""
    cwd = absolute(args.folder)
    with connect() as client:
        if args.drop:
            return _drop(client, cwd, args.drop)
        project = client.call(p.ProjectQuery(cwd=cwd))
        if args.json:
            return print_json(project)
        if args.revoke:
            client.call(p.ProjectTrust(cwd=cwd))
            lost = f", and has lost {count(len(project.allow), 'remembered approval')}" if project.allow else ""
            return say(f"{project.folder} is not trusted{lost}.")
        has_rules = _list_rules(client, cwd)
        if args.list or (has_rules and project.path is None):
            return None if has_rules else say(f"No rules are kept for {project.folder}.")
        return _trust_files(client, cwd, project)


def _list_rules(client: BlockingClient, cwd: str) -> bool:
    kept = client.call(p.RuleList(cwd=cwd))
    if kept.rules:
        say(f"Rules kept for {kept.folder}. `moorage trust --drop RULE` drops one, by its text or its number.\n")
        for number, row in enumerate(kept.rules, 1):
            say(f"{number:3}  {row.kind:5}  {row.rule}")
        say("")
    return bool(kept.rules)


def _drop(client: BlockingClient, cwd: str, named: str) -> None:
    numbered = {str(number): row.rule for number, row in enumerate(client.call(p.RuleList(cwd=cwd)).rules, 1)}
    rule = numbered.get(named.strip(), named)
    client.call(p.RuleDrop(cwd=cwd, rule=rule))
    say(f"Dropped {rule}.")


def _trust_files(client: BlockingClient, cwd: str, project: p.ProjectInfo) -> None:
    if project.path is None:
        nothing = f"{project.folder} has no settings, servers or hooks to trust."
        raise MoorageError("not_found", f"{nothing} `moorage trust --revoke` drops what was trusted before.")
    say(f"{project.path}:\n\n{project.content.strip()}\n")
    if not project.is_trusted and sys.stdin and sys.stdin.isatty():
        print("This can run programs, and choose the model and the rules. Trust it? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            return say("Not trusted.")
    client.call(p.ProjectTrust(cwd=cwd, digest=project.digest))
    return say("Trusted. A file that changes must be trusted again.")
