"""What the keys of the chat screen do."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.attachments import split_files
from moorage.core.text import suggestion
from moorage.frontends.tui import slash_commands, terminal
from moorage.frontends.tui.mentions import mentioned_files
from moorage.frontends.tui.prompt_box import PromptBox
from moorage.frontends.tui.screens.chat import ChatScreen
from moorage.frontends.tui.workers import spawn
from moorage.view.slash import split_line

QUIT_SECONDS = 2
DOUBLE_ESCAPE_SECONDS = 1

# Full mode is left out: passing through it would let whatever waits for approval run with no sandbox.
_NEXT_MODE: dict[p.Mode | None, p.Mode] = {"read-only": "ask", "ask": "auto-edit", "auto-edit": "auto"}
_SLASH_LINE = re.compile(r"/([\w:.-]+)(?:\s+(.*))?", re.DOTALL)
_AS_TEXT = "To send it as a message, put a space before it."


class Controls:
    def __init__(self, chat: ChatScreen) -> None:
        self.commands = [command.info for command in slash_commands.COMMANDS]
        self._chat = chat
        self._interrupted_at = self._escaped_at = -float("inf")

    def press(self, key: str) -> bool:
        """Returns whether it has used the key. If not, the key edits the draft."""
        chat = self._chat
        composer, session = chat.composer, chat.session
        if chat.completer.press(key) or (chat.prompt_box and self._press_for_prompt(chat.prompt_box, key)):
            chat.request_paint()
        elif key in ("enter", "tab"):
            if composer.text.strip() and (key == "enter" or session.status.is_working):
                self.submit(composer.take(), steer=key == "enter")
            elif key == "enter" and chat.offers_retry:
                chat.enqueue(self._retry)
        elif key == "up" and session.view.queue and not composer.text:
            chat.enqueue(partial(self._withdraw, most=1))
        elif key == "ctrl+c" and not composer.selected_text:
            self._interrupt()
        elif key == "ctrl+d" and not composer.text:
            chat.leave()
        elif action := self._actions().get(key):
            action()
        else:
            return False
        return True

    def submit(self, text: str, *, steer: bool = True) -> None:
        chat = self._chat
        chat.ui.recall.remember(text, chat.session.spec.id or "")
        chat.scroller.to_end()
        if not (typed := _SLASH_LINE.fullmatch(text.rstrip())):
            self._deliver(
                text, partial(self._shell, text) if text[0] == "!" else partial(self._send, text, steer=steer)
            )
        elif not (command := slash_commands.local_command(typed[1])):
            self._deliver(text, partial(self._run_on_host, text, typed[1], steer=steer))
        elif typed[2] and not command.arguments:
            chat.composer.give_back(text)
            chat.note(f"/{typed[1]} takes nothing after it. {_AS_TEXT}", "bad")
        else:
            self.run(text)

    def run(self, line: str) -> None:
        """Runs a slash command for a key or a click."""
        name, text = split_line(line)
        if command := slash_commands.local_command(name):
            self._chat.enqueue(partial(command.run, self._chat, text))
        else:
            self._chat.enqueue(partial(slash_commands.run_on_host, self._chat, line))

    async def ensure_model(self) -> None:
        """Finds out what a new session will be, and leads through the set-up if it would have no model."""
        chat = self._chat
        if chat.session.preview or chat.session.spec.id:
            return
        try:
            await chat.session.load_preview()
        except MoorageError as error:
            if error.code != "no_model" or chat.ui.host.url:
                raise
            await slash_commands.log_in(chat, "")

    def _actions(self) -> dict[str, Callable[[], object]]:
        chat, scroller = self._chat, self._chat.scroller
        return {
            "escape": self._escape,
            "ctrl+v": partial(chat.enqueue, self._paste_image),
            "shift+tab": partial(chat.enqueue, self._next_mode),
            "pageup": partial(scroller.page, -1),
            "pagedown": partial(scroller.page, 1),
            "ctrl+up": partial(scroller.move, -1),
            "ctrl+down": partial(scroller.move, 1),
            "ctrl+home": scroller.to_start,
            "ctrl+end": scroller.to_end,
            "ctrl+o": scroller.toggle_folds,
            "ctrl+t": chat.toggle_panel,
            "ctrl+g": self._edit,
            "ctrl+l": chat.refresh,
            "ctrl+z": chat.app.action_suspend_process,
            "ctrl+s": partial(self.run, "/resume"),
            "ctrl+r": partial(self.run, "/history"),
        }

    def _escape(self) -> None:
        """Only two presses that have nothing to stop open the rewind picker, since people repeat a key to stop work."""
        session, now = self._chat.session, time.monotonic()
        is_idle = not (
            session.status.is_working or session.transcript.running_jobs or session.view.prompts or self._chat.unsent
        )
        if is_idle and now - self._escaped_at < DOUBLE_ESCAPE_SECONDS:
            self._escaped_at = -float("inf")
            self.run("/rewind")
        else:
            self._escaped_at = now if is_idle else -float("inf")
            self._chat.enqueue(self._stop)

    async def _retry(self) -> None:
        session = self._chat.session
        try:
            await self._chat.call(p.TurnRetry(session_id=await session.id(), environment=session.host.environment))
        except MoorageError as error:
            if error.code not in ("session_busy", "invalid_request"):  # else the key was pressed twice
                raise

    async def _paste_image(self) -> None:
        chat = self._chat
        if image := await asyncio.to_thread(terminal.clipboard_image):
            chat.composer.add(f"{chat.composer.pastes.add_image(image)} ")
        elif chat.app.clipboard:
            chat.composer.paste_text(chat.app.clipboard)
        else:
            chat.flash("No image came from the clipboard. Drop a file here, or use /attach.")

    async def _next_mode(self) -> None:
        await self._chat.session.configure(mode=_NEXT_MODE.get(self._chat.session.mode, "read-only"))

    def _deliver(self, text: str, work: Callable[[], Awaitable[None]]) -> None:
        """Queues `work`, and puts `text` back into the composer if it fails."""

        async def deliver() -> None:
            try:
                await work()
            except MoorageError:
                self._chat.give_back(text)
                self._chat.unsent.remove(text)
                raise
            self._chat.unsent.remove(text)
            self._chat.keep_draft()
            self._chat.request_paint()

        self._chat.unsent.append(text)
        self._chat.enqueue(deliver)

    async def _run_on_host(self, line: str, name: str, *, steer: bool) -> None:
        chat = self._chat
        try:
            message = await slash_commands.run_on_host(chat, line)
        except MoorageError as error:
            if error.code != "usage" and split_line(line)[1]:
                raise  # what was typed after the name is worth giving back
            chat.note(error.message, "bad")
            return
        if message == line and not chat.session.spec.engine:  # an outside agent has commands of its own
            await chat.completer.completions.refresh_commands()
            names = [info.name for info in chat.completer.completions.listed]
            if name.lower() not in map(str.lower, names):
                hint = f"Did you mean /{close}?" if (close := suggestion(name, names)) else _AS_TEXT
                raise MoorageError("usage", f"There is no command /{name}. {hint}")
        if message:
            await self._send(message, steer=steer)

    async def _send(self, text: str, *, steer: bool) -> None:
        chat = self._chat
        await self.ensure_model()
        session, is_first = chat.session, not chat.session.status.title
        text, files = chat.composer.pastes.split(text)
        await session.send(text, (*files, *mentioned_files(text, chat.local_folder)), steer=steer)
        if is_first:
            spawn(chat, session.ask_for_title)

    async def _shell(self, text: str) -> None:
        await self.ensure_model()
        chat, is_pty = self._chat, text.startswith("!!")
        if not (command := text.removeprefix("!!" if is_pty else "!").strip()):
            raise MoorageError("usage", "Put a command after the !, as in !git status.")
        session_id = await chat.session.id()
        if (environment := chat.ui.host.environment) is not None:  # merely opening a session does not give it ours
            await chat.call(p.SessionConfigure(session_id=session_id, environment=environment))
        job = await chat.call(p.JobStart(session_id=session_id, command=command, pty=is_pty))
        if is_pty:
            slash_commands.show_job(chat, job)

    def _press_for_prompt(self, box: PromptBox, key: str) -> bool:
        """Returns whether the open prompt has used the key."""
        chat, typed = self._chat, self._chat.composer.text.strip()
        if key in ("pageup", "pagedown"):
            return box.page(-1 if key == "pageup" else 1)
        chat.track_prompts()
        if chat.composer.is_masked and typed:
            return self._press_for_secret(box.prompt.interaction, key, typed)
        if chat.prompt_box is not box:  # it has only now appeared, or gone
            return False
        if box.has_draft and chat.composer.is_at_edge(key):
            chat.give_back(chat.composer.take())
            return True
        if box.has_draft or self._is_command(typed):
            return False
        if key in ("up", "down") and not typed:
            box.move(-1 if key == "up" else 1)
        elif key != "enter" or typed.startswith("!"):
            return False
        elif box.is_armed and (answer := box.choose(chat.composer.take().strip())):
            chat.enqueue(partial(self._answer, box.prompt.interaction, answer))
        return True

    def _is_command(self, typed: str) -> bool:
        name = split_line(typed)[0]
        listed = (info.name for info in self._chat.completer.completions.listed if not info.is_prompt)
        return name in listed or slash_commands.local_command(name) is not None

    def _press_for_secret(self, interaction: p.Interaction, key: str, typed: str) -> bool:
        """Uses up every key that could carry the secret anywhere else."""
        chat = self._chat
        if key in ("enter", "ctrl+c"):
            chat.composer.take()
        if key == "enter":
            chat.enqueue(partial(chat.call, p.SecretProvide(interaction_id=interaction.id, value=typed)))
        return key in ("enter", "tab", "up", "down", "ctrl+c", "ctrl+g", "ctrl+r")

    async def _answer(self, interaction: p.Interaction, answer: p.Answer) -> None:
        try:
            await self._chat.call(p.InteractionAnswer(interaction_id=interaction.id, answer=answer))
        except MoorageError as error:
            if error.code != "already_answered":
                self._chat.composer.give_back(answer.message)
                raise
            self._chat.give_back(answer.message)

    async def _withdraw(self, most: int | None = None) -> None:
        """Takes the user's last queued messages back into the composer. The view has only the start of a long one."""
        chat = self._chat
        session_id = await chat.session.id()
        queue = (await chat.call(p.SessionQuery(session_id=session_id))).queue
        for message in [message for message in reversed(queue) if message.origin == "user"][:most]:
            with contextlib.suppress(MoorageError):  # the model has it by now
                await chat.call(p.MessageWithdraw(session_id=session_id, message_id=message.id))
                text, files = split_files(message.text)
                await chat.give_back_message(text, message.images, files)

    async def _stop(self) -> None:
        """Background jobs go on: a server that the agent started is seldom what the user wants to be rid of."""
        session = self._chat.session
        if session.spec.id is None:
            return
        if (jobs := list(session.transcript.running_jobs)) and not session.status.is_working:
            await self._chat.call(p.JobStop(session_id=session.spec.id, job_id=jobs[-1]))
        else:
            await self._withdraw()
            await self._chat.call(p.TurnStop(session_id=session.spec.id))

    def _interrupt(self) -> None:
        chat = self._chat
        if chat.composer.text:
            chat.ui.recall.remember(chat.composer.take(), chat.session.spec.id or "")
        elif time.monotonic() - self._interrupted_at < QUIT_SECONDS:
            chat.leave()
        else:
            self._interrupted_at = time.monotonic()
            goes_on = " The work goes on; esc stops it." if chat.session.status.is_working else ""
            chat.flash(f"Press ctrl+c again to quit.{goes_on}")

    def _edit(self) -> None:
        chat = self._chat
        chat.keep_draft()
        try:
            chat.composer.put(chat.ui.run_suspended(partial(terminal.edit, chat.composer.whole_text)))
        except MoorageError as error:
            chat.note(error.message, "bad")
