"""Slash commands: the UI's own, and how it acts on the result of one that the host ran.

A screen is imported when it is first opened, which keeps the start short.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import one_line
from moorage.frontends.common.inputs import attachments_of
from moorage.frontends.tui import reports
from moorage.frontends.tui.completion import ALIASES
from moorage.frontends.tui.link_cards import answer_card
from moorage.frontends.tui.mentions import absolute_in
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.screens.dialog import Dialog
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.widgets.menu import Choice
from moorage.view.slash import unquoted

_SCREENS = ("picker", "session", "diff", "usage", "panels", "job", "commit", "pr")


class LocalCommand(NamedTuple):
    name: str
    arguments: str
    help: str
    run: Callable[[ChatScreen, str], Awaitable[None]]

    @property
    def info(self) -> p.SlashInfo:
        return p.SlashInfo(name=self.name, arguments=self.arguments, help=self.help)


def local_command(name: str) -> LocalCommand | None:
    return next((command for command in COMMANDS if command.name == ALIASES.get(name.lower(), name.lower())), None)


async def run_on_host(chat: ChatScreen, line: str) -> str | None:
    """Runs the line and shows its result. Returns the text to send as a message, if there is any."""
    session = chat.session
    text, files = chat.composer.pastes.split(line)
    request = partial(
        p.SlashRun,
        line=text,
        attachments=files,
        cwd=session.spec.cwd,
        screens=_SCREENS,
        environment=session.host.environment,
    )
    try:
        result = await chat.call(request(session_id=session.spec.id))
    except MoorageError as error:
        if error.code != "session_needed":
            raise
        result = await chat.call(request(session_id=await session.id()))
    if result.settings:
        await session.keep_settings(result.settings)
    if result.switch_to:
        await _resume(chat, result.switch_to)
    for notice in result.notices:
        if notice.is_minor or result.switch_to or (result.draft or "").startswith("/"):
            chat.flash(notice.text)
        else:
            session.transcript.add_notice(notice)
    if result.draft or result.draft_images or result.draft_files:
        await chat.give_back_message(result.draft or "", result.draft_images, result.draft_files)
    if result.picker:
        chat.enqueue(partial(_pick, chat, result.picker))
    if result.screen:
        await _open_screen(chat, result.screen, result.target)
    chat.request_paint()
    return line if result.send == text else result.send


def show_job(chat: ChatScreen, job: p.Job) -> None:
    from moorage.frontends.tui.screens.job import JobScreen

    chat.app.push_screen(JobScreen(chat.session, job))


async def log_in(chat: ChatScreen, _: str) -> None:
    from moorage.frontends.tui.setup import ProviderSetup

    if model := await ProviderSetup(chat).run():
        await chat.session.configure(model=model)
        await chat.session.load_preview()
        chat.note(f"This session and new ones use {model}.", "good")
    elif not chat.session.model:
        chat.note("There is no model yet. /login sets one up.", "warning")


async def _pick(chat: ChatScreen, picker: p.Picker) -> None:
    session, prefix = chat.session, picker.typed_prefix
    # The host cannot mark the current setting of a session that does not exist yet.
    settings = () if session.spec.id else (session.model, session.mode, session.spec.effort)
    current = next((option.line for option in picker.options if option.is_current or option.label in settings), "")
    choices = [Choice(each.line.removeprefix(prefix), [(each.label, "")], each.detail) for each in picker.options]
    value = current.removeprefix(prefix)
    dialog = Dialog(picker.title, choices, about=picker.about, value=value, takes_text=bool(prefix))
    if chosen := await chat.ui.ask(dialog):
        await run_on_host(chat, prefix + chosen)


async def _open_screen(chat: ChatScreen, screen: str, target: str) -> None:
    if screen == "panels":
        chat.app.push_screen(reports.panels(chat.session))
        return
    session_id = await chat.session.id()
    if screen == "job":
        show_job(chat, (await chat.call(p.JobQuery(session_id=session_id, job_id=target))).job)
    elif screen == "diff":
        from moorage.frontends.tui.screens.review import ReviewScreen

        chat.app.push_screen(ReviewScreen(chat.session, session_id))
    elif screen in ("commit", "pr"):
        from moorage.frontends.tui.screens.landing import open_form

        chat.app.push_screen(await open_form(chat.session, session_id, opens_pull_request=screen == "pr"))
    elif screen == "usage":
        usage = await chat.call(p.UsageQuery(by="model", session_id=session_id))
        context = None if chat.session.spec.engine else await chat.call(p.ContextQuery(session_id=session_id))
        chat.app.push_screen(reports.usage(usage, context))


async def _new(chat: ChatScreen, text: str) -> None:
    """With a flag it starts from the project, even if this session is in a worktree."""
    if text.lower() not in ("", "--worktree", "--project"):
        chat.composer.give_back(f"/new {text}")
        raise MoorageError("usage", "/new takes nothing after it but --worktree or --project.")
    spec = replace(chat.session.spec, id=None)
    spec.wants_worktree = text.lower() == "--worktree" if text else spec.wants_worktree
    with contextlib.suppress(MoorageError):  # it has been deleted
        if (
            text
            and chat.session.spec.id
            and (row := await chat.call(p.SessionFind(session_id=chat.session.spec.id))).worktree
        ):
            spec.cwd = row.project + row.cwd.removeprefix(row.worktree or "")
    chat.open(spec)


async def _attach(chat: ChatScreen, name: str) -> None:
    if not name:
        raise MoorageError("usage", "Put a file after /attach, as in /attach @notes.txt.")
    path = absolute_in(unquoted(name.removeprefix("@")), chat.local_folder)
    if not await asyncio.to_thread(os.path.isfile, path):
        raise MoorageError("usage", f"There is no file {path}.")
    (file,) = await asyncio.to_thread(attachments_of, [path])
    chat.composer.add(f"{chat.composer.pastes.add_file(file)} ")


async def _resume(chat: ChatScreen, session_id: str) -> None:
    from moorage.frontends.tui.screens.overview import OverviewScreen

    host, spec = chat.ui.host, chat.session.spec
    chosen: str | p.OtherSession | p.SearchHit | None = session_id or await chat.ui.ask(
        OverviewScreen(host, spec.id, spec.cwd)
    )
    if isinstance(chosen, p.OtherSession):
        wanted = p.OtherSessionImport(agent=chosen.agent, path=chosen.path, cwd=spec.cwd, environment=host.environment)
        chosen = (await chat.call(wanted)).session.id
    if isinstance(chosen, p.SearchHit):
        chat.open(SessionSpec.from_info(chosen.session))
        chat.show_match(chosen.seq)
    elif chosen and chosen != spec.id:
        chat.open(SessionSpec.from_info(await chat.call(p.SessionFind(session_id=chosen))))


async def _export(chat: ChatScreen, name: str) -> None:
    if (session_id := chat.session.spec.id) is None:
        raise MoorageError("usage", "This session has not begun. Send a message first.")
    document = await chat.call(p.ViewMarkdown(session_id=session_id))

    def write() -> Path:
        path = Path(unquoted(name) or f"moorage-{session_id}.md")
        with contextlib.suppress(RuntimeError):
            path = path.expanduser()
        path = Path(chat.local_folder, path).absolute()
        try:
            if not name:  # an earlier export, or a symlink that the agent has put in its place
                path.unlink(missing_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(document.text)
        except OSError as error:
            raise MoorageError("usage", f"{path} cannot be written: {error.strerror}. Name another file.") from None
        return path

    chat.note(f"Wrote {await asyncio.to_thread(write)}.", "good")


async def _copy(chat: ChatScreen, _: str) -> None:
    replies = [item.text for item in chat.session.view.transcript() if isinstance(item, p.ReplyItem)]
    if reply := next(filter(str.strip, reversed(replies)), None):
        chat.app.copy_to_clipboard(reply)
    else:
        chat.flash("There is no reply to copy yet.")


async def _history(chat: ChatScreen, _: str) -> None:
    sent = dict.fromkeys(reversed(chat.ui.recall.history))
    choices = [Choice(text, [(one_line(text, 400), "")]) for text in sent if text.strip() != "/history"]
    if not choices:
        chat.flash("Nothing has been sent yet.")
    elif chosen := await chat.ui.ask(Dialog("Earlier messages", choices)):
        chat.composer.give_back(chosen)


async def _help(chat: ChatScreen, _: str) -> None:
    await chat.completer.completions.refresh_commands()
    chat.app.push_screen(reports.help_page([info for info in chat.completer.completions.listed if not info.is_prompt]))


async def _quit(chat: ChatScreen, _: str) -> None:
    chat.leave()


COMMANDS = (
    LocalCommand("new", "[--worktree]", "Start a new session; this one goes on", _new),
    LocalCommand("resume", "[SESSION]", "See all sessions, and open one", _resume),
    LocalCommand("attach", "FILE", "Attach a file to the next message", _attach),
    LocalCommand("copy", "", "Copy the last reply as Markdown", _copy),
    LocalCommand("export", "[FILE]", "Write the conversation to a Markdown file", _export),
    LocalCommand("history", "", "Search what you have sent", _history),
    LocalCommand("link", "", "Answer an agent's request for another machine", answer_card),
    LocalCommand("login", "", "Set up a provider and a model", log_in),
    LocalCommand("help", "", "Show the keys and commands", _help),
    LocalCommand("quit", "", "Leave; the work goes on", _quit),
)
