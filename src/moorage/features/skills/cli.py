"""`moorage skills`."""

import os

from moorage import protocol as p
from moorage.client import BlockingClient, local_environment
from moorage.core.errors import MoorageError
from moorage.core.text import did_you_mean, one_line
from moorage.features.skills import api
from moorage.frontends.common.commands import Args, CliCommand, JsonArgs, words
from moorage.frontends.common.inputs import absolute, connect, shorten_home
from moorage.frontends.common.output import note, print_json, print_table, say

DESCRIPTION_WIDTH = 60


skills = CliCommand("List the skills, each with its source", default="list")


class SkillNamesArgs(Args):
    names = words("NAME", "a skill's name")


@skills.command("list", "moorage skills list --json")
def list_skills(args: JsonArgs) -> None:
    """List this folder's skills, each with its source."""
    with connect() as client:
        found = _skills(client)
    if args.json:
        return print_json(found)
    here = f"{os.path.realpath(absolute(None))}/"

    def place(text: str) -> str:
        return shorten_home(text.removeprefix(here))

    rows = [(s.name, s.status, place(s.source), one_line(s.description, DESCRIPTION_WIDTH)) for s in found]
    print_table(("NAME", "STATUS", "SOURCE", "DESCRIPTION"), rows)
    if remarks := [skill for skill in found if skill.reason]:
        say("")
    for skill in remarks:
        say(f"{place(skill.source)}{' is skipped' if skill.status == 'skipped' else ''}: {place(skill.reason)}.")
    return None


@skills.command("pin", "moorage skills pin release-notes")
def pin(args: SkillNamesArgs) -> None:
    """Always list these skills in the prompt, in full."""
    _change(args, ["pinned", "disabled"], joins="pinned")


@skills.command("unpin", "moorage skills unpin release-notes")
def unpin(args: SkillNamesArgs) -> None:
    """Stop pinning these skills."""
    _change(args, ["pinned"])


@skills.command("off", "moorage skills off release-notes pdf")
def off(args: SkillNamesArgs) -> None:
    """Switch these skills off."""
    _change(args, ["pinned", "disabled"], joins="disabled")


@skills.command("on", "moorage skills on pdf")
def on(args: SkillNamesArgs) -> None:
    """Switch these skills on again."""
    _change(args, ["disabled"])


def _change(args: SkillNamesArgs, leaves: list[str], joins: str | None = None) -> None:
    """Takes the names out of the lists of [skills] in `leaves`, and puts them in the list `joins`."""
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


def _skills(client: BlockingClient) -> tuple[api.SkillInfo, ...]:
    return client.call(api.SkillList(cwd=absolute(None), environment=local_environment())).skills


def _known(written: str, names: list[str]) -> str:
    for name in names:
        if name.lower() == written.lstrip("/").lower():
            return name
    hint = did_you_mean(written, names, "`moorage skills` lists them.")
    raise MoorageError("not_found", f"There is no skill {written}. {hint}")
