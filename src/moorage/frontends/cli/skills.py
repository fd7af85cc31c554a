"""`moorage skills`."""

import os
from argparse import Namespace

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.client.launch import local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import one_line, suggestion
from moorage.frontends.common.arguments import Parser
from moorage.frontends.common.inputs import absolute, connect, shorten_home
from moorage.frontends.common.output import note, print_json, print_table, say

DESCRIPTION_WIDTH = 60

# Each change: its summary, and the list in [skills] that it puts a name in.
_CHANGES = {
    "pin": ("Always list these skills in the prompt, in full", "pinned"),
    "unpin": ("List these skills only as there is room", None),
    "off": ("Switch these skills off", "disabled"),
    "on": ("Switch these skills on again", None),
}


def declare(parser: Parser) -> None:
    parser.set_defaults(handler=list_skills)
    parser.json()
    parser.command("list", list_skills, "List this folder's skills, each with its source").json()
    for action, (summary, _) in _CHANGES.items():
        command = parser.command(action, change, summary)
        command.add_argument("names", metavar="NAME", nargs="+", help="a skill's name")
        command.set_defaults(action=action)


def list_skills(args: Namespace) -> None:
    with connect() as client:
        skills = _skills(client)
    if args.json:
        return print_json(skills)
    here = f"{os.path.realpath(absolute(None))}/"

    def place(text: str) -> str:
        return shorten_home(text.removeprefix(here))

    rows = [(s.name, s.status, place(s.source), one_line(s.description, DESCRIPTION_WIDTH)) for s in skills]
    print_table(("NAME", "STATUS", "SOURCE", "DESCRIPTION"), rows)
    if remarks := [skill for skill in skills if skill.reason]:
        say("")
    for skill in remarks:
        say(f"{place(skill.source)}{' is skipped' if skill.status == 'skipped' else ''}: {place(skill.reason)}.")
    return None


def change(args: Namespace) -> None:
    joins = _CHANGES[args.action][1]
    leaves = {"unpin": ["pinned"], "on": ["disabled"]}.get(args.action, ["pinned", "disabled"])
    with connect() as client:
        config = client.call(p.ConfigQuery())
        lists = config.values["skills"]
        known = [*(skill.name for skill in _skills(client)), *lists["pinned"], *lists["disabled"]]
        names = list(dict.fromkeys(_known(name, known) for name in args.names))
        changes = []
        for key in leaves:
            kept = [name for name in lists[key] if name.lower() not in map(str.lower, names)]
            if (wanted := [*kept, *names] if key == joins else kept) != list(lists[key]):
                changes.append(p.ConfigChange(key=("skills", key), value=wanted or None))
        client.call(p.ConfigMutate(revision=config.revision, changes=tuple(changes)))
        statuses = {skill.name: skill.status for skill in reversed(_skills(client)) if skill.status != "skipped"}
    for name in names:
        say(f"{name} is {statuses.get(name, 'not usable in this folder')}.")
    if not lists["enabled"]:
        note(f"All skills are off, by `enabled` under [skills] in {config.path}.")


def _skills(client: BlockingClient) -> tuple[p.SkillInfo, ...]:
    return client.call(p.SkillList(cwd=absolute(None), environment=local_environment())).skills


def _known(written: str, names: list[str]) -> str:
    for name in names:
        if name.lower() == written.lstrip("/").lower():
            return name
    close = suggestion(written, names)
    hint = f"Did you mean {close}?" if close else "`moorage skills` lists them."
    raise MoorageError("not_found", f"There is no skill {written}. {hint}")
