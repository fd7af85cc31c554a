"""What a slash command is. A command acts only by performing operations, so it has no rights of its own."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.protocol.base import Command, Operation
from moorage.protocol.items import NoticeItem, Panel, SessionStatus, TextFormat, Tone
from moorage.protocol.sessions import SessionConfigure
from moorage.protocol.view import Picker, SlashInfo, SlashResult, SlashRun, ViewQuery

R = TypeVar("R")

_LINE = re.compile(r"\s*/([\w-]+)(?:\s+(.*))?", re.DOTALL)
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)


class Perform(Protocol):
    """Performs an operation with the caller's access."""

    async def __call__(self, operation: Operation[R], /) -> R: ...


class SlashContext:
    """One run of a command. `text` is what was typed after its name."""

    def __init__(self, request: SlashRun, text: str, perform: Perform) -> None:
        self.request = request
        self.text = text
        self._perform = perform
        self._commands = 0

    @property
    def session_id(self) -> str:
        if self.request.session_id is None:
            raise MoorageError("usage", "This session has not begun. Send a message first.")
        return self.request.session_id

    async def session_to_start(self) -> str:
        """The session, for a command that starts work. An interface with none creates one, and runs the line again.

        The session is given the request's environment, as it would be by a message.
        """
        if self.request.session_id is None:
            raise MoorageError("session_needed", "This command starts work. Create a session for it first.")
        if (environment := self.request.environment) is not None:
            await self._perform(SessionConfigure(session_id=self.request.session_id, environment=environment))
        return self.request.session_id

    async def call(self, operation: Operation[R]) -> R:
        """Commands take their ids from the request's, so a line that is sent again repeats none of them."""
        if isinstance(operation, Command):
            self._commands += 1
            suffix = f"-{self._commands}" if self._commands > 1 else ""
            operation = replace(operation, command_id=self.request.command_id + suffix)
        return await self._perform(operation)

    async def status(self) -> SessionStatus:
        status = (await self.call(ViewQuery(session_id=self.session_id, limit=0))).status
        assert status is not None
        return status

    async def panels(self) -> Sequence[Panel]:
        if self.request.session_id is None:
            return ()
        return (await self.call(ViewQuery(session_id=self.session_id, limit=0))).panels or ()

    async def cwd(self) -> str:
        return self.request.cwd if self.request.cwd and not self.request.session_id else (await self.status()).cwd

    def can_open(self, screen: str) -> bool:
        return screen in self.request.screens

    def pick(self, picker: Picker) -> SlashResult:
        """An interface with no picker is shown the line to type for each option."""
        if self.can_open("picker"):
            return SlashResult(picker=picker)
        rows = []
        for option in (option for option in picker.options if option.line):
            label = "" if option.line.endswith(f" {option.label}") else option.label
            words = (option.line, label, option.detail, "(current)" if option.is_current else "")
            rows.append("  ".join(filter(None, words)))
        return say(f"{picker.title}. {picker.about}".strip(), detail="\n".join(rows))


class SlashCommand(NamedTuple):
    """A command with no `arguments` refuses any text after its name."""

    name: str
    arguments: str
    help: str
    run: Callable[[SlashContext], Awaitable[SlashResult]]

    @property
    def info(self) -> SlashInfo:
        return SlashInfo(name=self.name, arguments=self.arguments, help=self.help)


async def run_line(commands: Sequence[SlashCommand], request: SlashRun, perform: Perform) -> SlashResult:
    name, text = split_line(request.line)
    if (command := next((command for command in commands if command.name == name), None)) is None:
        return SlashResult(send=request.line)
    if text and not command.arguments:
        raise MoorageError("invalid_request", f"/{name} takes nothing after it.")
    return await command.run(SlashContext(request, text, perform))


def split_line(line: str) -> tuple[str, str]:
    """The command's name in lower case, and the text after it. The name is empty if the line is not a command."""
    found = _LINE.fullmatch(line)
    return (found[1].lower(), (found[2] or "").strip()) if found else ("", "")


def say(text: str, tone: Tone = "info", *, detail: str = "", format: TextFormat = "code") -> SlashResult:
    return SlashResult(notices=(NoticeItem(text=text, tone=tone, detail=detail, format=format if detail else "text"),))


def unquoted(text: str) -> str:
    """No argument needs quotes, but whoever knows the same command from a shell writes them."""
    return quoted[2] if (quoted := _QUOTED.fullmatch(text.strip())) else text.strip()


def bounded(text: str, limit: int) -> str:
    if len(text) > limit:
        raise MoorageError("invalid_request", f"The text may have {limit:,} characters.")
    return text
