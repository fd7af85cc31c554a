"""The commands that begin with a slash. A screen is imported when it is first opened."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar, get_args

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import one_line, suggestion
from moorage.frontends.tui import reports, status
from moorage.frontends.tui.link_cards import answer_card
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.widgets.menu import Choice, plain
from moorage.view import reverting

if TYPE_CHECKING:
    from moorage.frontends.tui.screens.chat import Chat

Name = TypeVar("Name", bound=str)

ALIASES = {"exit": "quit", "clear": "new", "sessions": "resume"}
_CHECK = re.compile(r"(?<!\S)--check(?:[\s=]|\Z)")
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)


class Command(NamedTuple):
    name: str
    argument: str
    about: str
    run: Callable[["Chat", str], Awaitable[None]]

    @property
    def choice(self) -> Choice:
        return Choice(f"/{self.name} ", [(f"/{self.name}", ""), (f" {self.argument}", "muted")], self.about)


def named(name: str) -> Command | None:
    return next((command for command in COMMANDS if command.name == ALIASES.get(name.lower(), name.lower())), None)


def show_job(chat: "Chat", job: p.Job) -> None:
    from moorage.frontends.tui.screens.job import JobScreen

    chat.app.push_screen(JobScreen(chat.session, job))


async def log_in(chat: "Chat", _: str) -> None:
    from moorage.frontends.tui.setup import Setup

    if model := await Setup(chat.ui).run():
        await chat.session.configure(model=model)
        await chat.session.look_ahead()
        chat.note(f"This session and new ones use {model}.", "good")
    elif not chat.session.model:
        chat.note("There is no model yet. /login sets one up.", "warning")


async def _model(chat: "Chat", name: str) -> None:
    host, current = chat.ui.host, chat.session.model

    async def served() -> Sequence[Choice]:
        listed = await chat.call(p.ModelList(environment=host.environment))
        return [reports.model_choice(model) for model in listed.models]

    dialog = Dialog("Model for this session", [plain(current)], value=current, takes_text=True, more=served)
    if engine := chat.session.standing.engine:  # the connections' models mean nothing to it
        dialog = Dialog("Model for this session", about=f"As the engine {engine} names it.")
    if chosen := name or await chat.ui.ask(dialog):
        await chat.session.configure(model=chosen)


async def _mode(chat: "Chat", name: str) -> None:
    if mode := await _one_of(chat, "Mode", reports.MODE_MEANINGS, name, chat.session.mode):
        await chat.session.configure(mode=mode)


async def _effort(chat: "Chat", name: str) -> None:
    efforts: dict[p.Effort, str] = dict.fromkeys(get_args(p.Effort), "")
    if effort := await _one_of(chat, "Effort", efforts, name, chat.session.standing.effort):
        await chat.session.configure(effort=effort)


async def _one_of(chat: "Chat", title: str, about: dict[Name, str], typed: str, current: str | None) -> Name | None:
    dialog = Dialog(title, [plain(*pair) for pair in about.items()], value=current or "")
    chosen = typed.lower().replace("_", "-") or await chat.ui.ask(dialog)
    if chosen and chosen not in about:
        hint = f"Did you mean {close}?" if (close := suggestion(chosen, about)) else f"There are {', '.join(about)}."
        raise MoorageError("usage", f"There is no {title.lower()} {chosen}. {hint}")
    return next((name for name in about if name == chosen), None)


async def _new(chat: "Chat", _: str) -> None:
    chat.ui.attach(chat.session.standing.afresh())


async def _resume(chat: "Chat", session_id: str) -> None:
    from moorage.frontends.tui.screens.overview import Overview

    host, here = chat.ui.host, chat.session.standing.id
    cwd = chat.session.standing.cwd
    chosen: str | p.OtherSession | None = session_id or await chat.ui.ask(Overview(host, here, cwd))
    if isinstance(chosen, p.OtherSession):
        wanted = p.OtherSessionImport(agent=chosen.agent, path=chosen.path, cwd=cwd, environment=host.environment)
        chosen = (await chat.call(wanted)).session.id
    if chosen and chosen != here:
        chat.ui.attach(Standing.of_row(await chat.call(p.SessionFind(session_id=chosen))))


async def _fork(chat: "Chat", _: str) -> None:
    chat.ui.attach(Standing.of_row(await chat.call(p.SessionFork(session_id=_begun(chat)))))
    chat.notice("This is the fork. The original is in /resume.")


async def _compact(chat: "Chat", _: str) -> None:
    await chat.call(p.SessionCompact(session_id=_idle(chat)))


async def _plan(chat: "Chat", text: str) -> None:
    await chat.session.configure(mode="read-only")
    if text:
        chat.controls.submit(text)
    else:
        chat.notice("The agent will study the code, and propose a plan before it changes anything.")


async def _undo(chat: "Chat", _: str) -> None:
    await _revert(chat, p.SessionUndo, "Undo", "Undid")


async def _redo(chat: "Chat", _: str) -> None:
    await _revert(chat, p.SessionRedo, "Redo", "Redid")


async def _revert(chat: "Chat", command: type[p.SessionUndo | p.SessionRedo], verb: str, past: str) -> None:
    """If files would change, it names them first and asks."""
    session_id = _idle(chat)
    preview = await chat.call(p.UndoPreview(session_id=session_id, is_redo=command is p.SessionRedo))
    question = f"{verb} {reverting.turns_of(preview)}?"
    dialog = Dialog(question, [plain(verb), plain("Cancel")], about=reports.planned_files(preview))
    if not preview.restored or await chat.ui.ask(dialog) == verb:
        chat.note(*reports.reverted(past, await chat.call(command(session_id=session_id, turn_id=preview.turn_id))))


async def _diff(chat: "Chat", _: str) -> None:
    if turns := (await chat.call(p.SessionDiff(session_id=_begun(chat)))).turns:
        chat.app.push_screen(reports.changes(turns))
    else:
        chat.notice("This session has changed no file.")


async def _goal(chat: "Chat", text: str) -> None:
    if kind := {"pause": p.GoalPause, "resume": p.GoalResume, "clear": p.GoalClear}.get(text.lower()):
        await chat.call(kind(session_id=_begun(chat)))
    elif text:
        condition, *checks = map(_unquoted, _CHECK.split(text, maxsplit=1))
        if checks == [""]:
            raise MoorageError("usage", "Put a command after --check, as in /goal The tests pass --check make test.")
        check = checks[0] if checks else None
        condition = condition or f"`{check}` passes"
        await chat.call(p.GoalSet(session_id=await chat.session.id_to_drive(), condition=condition, check=check))
    elif chat.session.standing.goal:
        await _tasks(chat, "")
    else:
        chat.composer.give_back("/goal ")
        chat.notice("Say what must hold. Add --check COMMAND to let a command decide.")


async def _tasks(chat: "Chat", _: str) -> None:
    chat.app.push_screen(reports.work(chat.session))


async def _jobs(chat: "Chat", job_id: str) -> None:
    if not (jobs := chat.session.standing.jobs):
        chat.notice("This session has no background jobs. !!COMMAND starts one in a terminal.")
        return
    ordered = sorted(jobs.values(), key=lambda job: job.is_running)[::-1]
    choices = [
        Choice(j.id, [status.job_mark(j), (one_line(j.command, 200), "")], "", [(j.status, "muted")]) for j in ordered
    ]
    if chosen := job_id if job_id in jobs else await chat.ui.ask(Dialog("Background jobs", choices)):
        show_job(chat, jobs[chosen])


async def _agents(chat: "Chat", agent_id: str) -> None:
    parent = chat.session.standing.parent_id
    choices = [Choice(parent, [("↑ The session that started this one", "")])] if parent else []
    choices += [
        Choice(agent.id, [("  " * depth, ""), status.mark(agent.status), (agent.name, "")], one_line(agent.result, 200))
        for depth, agent in chat.session.agent_tree()
    ]
    if not choices:
        chat.notice("This session has no child agents.")
    elif chosen := agent_id or await chat.ui.ask(Dialog("Open an agent", choices)):
        await _resume(chat, chosen)


async def _usage(chat: "Chat", _: str) -> None:
    session_id = _begun(chat)
    usage = await chat.call(p.UsageQuery(by="model", session_id=session_id))
    context = None if chat.session.standing.engine else await chat.call(p.ContextQuery(session_id=session_id))
    chat.app.push_screen(reports.usage(usage, context))


async def _export(chat: "Chat", name: str) -> None:
    from moorage.frontends.cli.exports import as_markdown

    host = chat.ui.host
    session = await chat.call(p.SessionFind(session_id=_begun(chat)))
    events = [event async for event in host.client.transcript(session.id)]

    def write() -> Path:
        path = Path(_unquoted(name) or f"moorage-{session.id}.md")
        with contextlib.suppress(RuntimeError):
            path = path.expanduser()
        path = Path("." if host.url else session.cwd, path).absolute()
        try:
            if not name:  # an earlier export, or a symlink that the agent has put in its place
                path.unlink(missing_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write("\n\n".join(as_markdown(session, events)) + "\n")
        except OSError as error:
            raise MoorageError("usage", f"{path} cannot be written: {error.strerror}. Name another file.") from None
        return path

    chat.note(f"Wrote {await asyncio.to_thread(write)}.", "good")


async def _copy(chat: "Chat", _: str) -> None:
    if reply := chat.session.transcript.last_reply:
        chat.app.copy_to_clipboard(reply)
    else:
        chat.notice("There is no reply to copy yet.")


async def _history(chat: "Chat", _: str) -> None:
    sent = dict.fromkeys(reversed(chat.ui.recall.history))
    choices = [Choice(text, [(one_line(text, 400), "")]) for text in sent if text.strip() != "/history"]
    if not choices:
        chat.notice("Nothing has been sent yet.")
    elif chosen := await chat.ui.ask(Dialog("Earlier messages", choices)):
        chat.composer.give_back(chosen)


async def _rules(chat: "Chat", _: str) -> None:
    cwd = chat.session.standing.cwd
    kept = (await chat.call(p.RuleList(cwd=cwd))).rules
    choices = [Choice(row.rule, [(f"{row.kind:6}", "muted"), (one_line(row.rule, 400), "")]) for row in kept]
    if not choices:
        chat.notice("No rules are kept for this project.")
    elif chosen := await chat.ui.ask(Dialog("Drop one of the project's rules", choices)):
        await chat.call(p.RuleDrop(cwd=cwd, rule=chosen))
        chat.note(f"Dropped {chosen}.", "good")


async def _help(chat: "Chat", _: str) -> None:
    chat.app.push_screen(reports.guide([(f"/{c.name} {c.argument}", c.about) for c in COMMANDS]))


async def _quit(chat: "Chat", _: str) -> None:
    chat.ui.leave()


def _unquoted(text: str) -> str:
    """Nothing needs quotes here, but whoever knows the same command from a shell writes them."""
    return quoted[2] if (quoted := _QUOTED.fullmatch(text.strip())) else text.strip()


def _begun(chat: "Chat") -> str:
    if (session_id := chat.session.standing.id) is None:
        raise MoorageError("usage", "This session has not begun. Send a message first.")
    return session_id


def _idle(chat: "Chat") -> str:
    if chat.session.standing.is_working:
        raise MoorageError("session_busy", "The agent is at work. Wait for it, or stop it with esc.")
    return _begun(chat)


COMMANDS = (
    Command("model", "[NAME]", "Change this session's model", _model),
    Command("mode", "[MODE]", "Change what may run unasked", _mode),
    Command("new", "", "Start a new session; this one goes on", _new),
    Command("resume", "[SESSION]", "See all sessions, and open one", _resume),
    Command("plan", "[PROMPT]", "Plan in read-only mode first", _plan),
    Command("diff", "", "Show the file changes, turn by turn", _diff),
    Command("undo", "", "Take back the last turn and its changes", _undo),
    Command("redo", "", "Put an undone turn back", _redo),
    Command("goal", "[TEXT]", "Work until it holds; or pause, resume, clear", _goal),
    Command("compact", "", "Summarise the history, to free context", _compact),
    Command("fork", "", "Go on in a copy of this session", _fork),
    Command("jobs", "[JOB]", "Open a background job", _jobs),
    Command("agents", "[AGENT]", "Open a child agent, or go back to its parent", _agents),
    Command("tasks", "", "Show the goal, jobs, agents and tasks in full", _tasks),
    Command("usage", "", "Show tokens, cost and what fills the context", _usage),
    Command("effort", "[LEVEL]", "Change how hard the model thinks", _effort),
    Command("copy", "", "Copy the last reply as Markdown", _copy),
    Command("export", "[FILE]", "Write the conversation to a Markdown file", _export),
    Command("history", "", "Search what you have sent", _history),
    Command("rules", "", "List the project's kept rules, and drop one", _rules),
    Command("link", "", "Answer an agent's request for another machine", answer_card),
    Command("login", "", "Set up a provider and a model", log_in),
    Command("help", "", "Show the keys and commands", _help),
    Command("quit", "", "Leave; the work goes on", _quit),
)
