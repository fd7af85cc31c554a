"""The commands that an editor offers after a `/`: these built-in ones, and the skills, which the host expands."""

import contextlib
import re

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.client import Client, MoorageError
from moorage.core.text import head_and_tail, one_line
from moorage.features.goals.api import MAX_CONDITION_CHARACTERS
from moorage.frontends.acp.calls import fenced
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.narrator import describe_goal
from moorage.frontends.acp.thread import Start, Thread
from moorage.view import reverting

DESCRIPTION_WIDTH = 200
MAX_PATCH_CHARACTERS = 200_000

_BUILT_IN = (
    u.AvailableCommand(
        name="goal",
        description="Keep working until a condition holds",
        input=u.CommandInput("a condition, or pause, resume or clear"),
    ),
    u.AvailableCommand(name="compact", description="Replace the history with a summary"),
    u.AvailableCommand(name="diff", description="Show the session's file changes"),
    u.AvailableCommand(name="undo", description="Take back the last turn and its file changes"),
    u.AvailableCommand(name="redo", description="Put back the turn that was last undone"),
    u.AvailableCommand(name="rules", description="List the project's kept rules", input=u.CommandInput("drop NUMBER")),
    u.AvailableCommand(name="stop", description="Stop all the session's work, whichever client began it"),
)
_GOAL_CHANGES = {"pause": p.GoalPause, "clear": p.GoalClear}


async def available(editor: Editor, cwd: str, *, with_skills: bool) -> u.CommandsChanged:
    if not with_skills:
        return u.CommandsChanged(_BUILT_IN)
    commands = {command.name: command for command in _BUILT_IN}
    with contextlib.suppress(MoorageError):
        for skill in (await editor.lookups.ask(p.SkillList(cwd=cwd, environment=editor.environment), cwd)).skills:
            if skill.status in ("on", "pinned") and skill.name not in commands:
                about, hint = one_line(skill.description, DESCRIPTION_WIDTH), skill.argument_hint or "more to say"
                commands[skill.name] = u.AvailableCommand(
                    name=skill.name, description=about, input=u.CommandInput(hint)
                )
    return u.CommandsChanged(tuple(commands.values()))


def interpret(thread: Thread, text: str, images: tuple[bytes, ...], limits: p.Limits) -> Start | tuple[str, str]:
    """What starts the prompt's turn or, for a command that needs none, its name and argument."""
    found = re.fullmatch(r"\s*/(\w+)(?:\s+(.*))?", text, re.DOTALL)
    name, rest = (found[1].lower(), (found[2] or "").strip()) if found else ("", "")
    session_id = thread.id
    if (name, rest.lower()) == ("goal", "resume"):
        return p.GoalResume(session_id=session_id)
    if name == "goal" and rest and rest.lower() not in _GOAL_CHANGES:
        if len(rest) > MAX_CONDITION_CHARACTERS:
            message = (
                f"A goal may have {MAX_CONDITION_CHARACTERS:,} characters. Put the details in a file, and name it."
            )
            raise MoorageError("invalid_request", message)
        return p.GoalSet(session_id=session_id, condition=rest, images=images, limits=limits)
    is_for_engine = name == "compact" and thread.view.settings.engine
    if is_for_engine or all(command.name != name for command in _BUILT_IN):
        return p.TurnStart(session_id=session_id, text=text, images=images, limits=limits)
    if rest and name not in ("goal", "rules"):
        raise MoorageError("invalid_request", f"/{name} takes nothing after it.")
    return p.SessionCompact(session_id=session_id) if name == "compact" else (name, rest.lower())


async def carry_out(client: Client, session_id: str, name: str, argument: str) -> str:
    match name:
        case "goal":
            if argument:
                await client.call(_GOAL_CHANGES[argument](session_id=session_id))
            goal = (await client.call(p.SessionQuery(session_id=session_id))).goal
            return describe_goal(goal) if goal else "There is no goal."
        case "diff":
            turns = (await client.call(p.SessionDiff(session_id=session_id))).turns
            return "\n\n".join(map(_changes, turns)) or "This session has changed no file."
        case "rules":
            return await _rules(client, session_id, argument)
        case "stop":
            stopping = await client.call(p.TurnStop(session_id=session_id, withdraw_queued=True))
            was_busy = stopping.turn_id or stopping.withdrawn or stopping.had_other_work
            return "Stopped." if was_busy else "Nothing was running."
        case _:
            revert = p.SessionUndo if name == "undo" else p.SessionRedo
            return _reverted("Undid" if name == "undo" else "Redid", await client.call(revert(session_id=session_id)))


async def _rules(client: Client, session_id: str, argument: str) -> str:
    cwd = (await client.call(p.SessionFind(session_id=session_id))).cwd
    kept = {f"drop {number}": row for number, row in enumerate((await client.call(p.RuleList(cwd=cwd))).rules, 1)}
    if not argument:
        rows = "\n".join(f"{key.removeprefix('drop ')}. {row.kind} {row.rule}" for key, row in kept.items())
        return f"{fenced(rows)}\n\n`/rules drop NUMBER` drops one." if kept else "No rules are kept for this project."
    if (row := kept.get(" ".join(argument.split()))) is None:
        raise MoorageError("invalid_request", "Write `/rules drop NUMBER`, with a number that `/rules` lists.")
    await client.call(p.RuleDrop(cwd=cwd, rule=row.rule))
    return f"Dropped:\n\n{fenced(row.rule)}"


def _changes(turn: p.TurnChanges) -> str:
    if turn.patch is None:
        return f"Turn {turn.number} has no checkpoint."
    return f"Turn {turn.number}:\n\n{fenced(head_and_tail(turn.patch, MAX_PATCH_CHARACTERS), 'diff')}"


def _reverted(verb: str, reverted: p.Reverted) -> str:
    paragraphs = [reverting.summary(verb, reverted)]
    if changed := reverting.changed_files(reverted):
        paragraphs.append(fenced("\n".join(f"{word} {path}" for word, path in changed)))
    if left := reverting.left_files(reverted):
        paragraphs += ["These were left as they are:", fenced("\n".join(left))]
    paragraphs += reverting.advice(reverted)
    return "\n\n".join(paragraphs) + "\n\n"
