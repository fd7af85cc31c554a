"""Completes the word before the cursor, as a slash command or as a file."""

import asyncio
import contextlib
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.mentions import best_files, list_files, mention
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.widgets.menu import Choice
from moorage.view import commands

FRESH_SECONDS = 5
ALIASES = {"exit": "quit", "clear": "new", "sessions": "resume"}

_COMMAND = re.compile(r"/[\w:.-]*")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]*)"?|(\S*))\Z')


class Word(NamedTuple):
    """`typed` is the text that a choice would replace, and `query` is the part of it to search for."""

    typed: str
    query: str

    @property
    def is_command(self) -> bool:
        return self.typed.startswith("/")


def word_at(before_cursor: str, row: int) -> Word | None:
    if row == 0 and _COMMAND.fullmatch(before_cursor):
        return Word(before_cursor, before_cursor)
    found = _MENTION.search(before_cursor, max(0, len(before_cursor) - 1000))
    return Word(found[0], found[1] or found[2] or "") if found else None


class Completions:
    def __init__(self, host: HostWatcher, spec: SessionSpec, own: Sequence[p.SlashInfo]) -> None:
        """The folder is read from `spec` at each use, since a session moves into its worktree when it begins."""
        self.listed = [*(command.info for command in commands.COMMANDS), *own]  # until the host has listed its own
        self._own = own
        self._host = host
        self._spec = spec
        self._files: list[str] = []
        self._listed_at = self._asked_at = -float("inf")

    def commands(self, word: Word) -> list[Choice]:
        typed = word.query[1:].lower()
        exact = ALIASES.get(typed, typed)  # Enter takes the first, which must be the one that was typed in full
        found = [info for info in self.listed if info.name.lower() == exact or typed in info.name.lower()]
        found.sort(key=lambda info: (info.name.lower() != exact, not info.name.lower().startswith(typed)))
        return [Choice(f"/{c.name} ", [(f"/{c.name}", ""), (f" {c.arguments}", "muted")], c.help) for c in found]

    async def refresh_commands(self) -> None:
        """Lists the host's commands, then the UI's own, and then the prompts."""
        if time.monotonic() - self._asked_at > FRESH_SECONDS:
            with contextlib.suppress(MoorageError):  # those that are known are still worth offering
                found = await self._host.client.call(
                    p.SlashList(cwd=self._spec.cwd, environment=self._host.environment)
                )
                by_name = {info.name: info for info in (*found.commands, *self._own)}
                self.listed = sorted(by_name.values(), key=lambda info: info.is_prompt)
                self._asked_at = time.monotonic()

    async def files(self, word: Word) -> list[Choice]:
        cwd = self._spec.cwd
        if not self._host.url and time.monotonic() - self._listed_at > FRESH_SECONDS:
            self._files, self._listed_at = await asyncio.to_thread(list_files, cwd), time.monotonic()
        paths = await asyncio.to_thread(best_files, self._files, word.query, cwd)
        return [Choice(mention(path) + ("" if path.endswith("/") else " "), _label(path)) for path in paths]


def _label(path: str) -> list[tuple[str, str]]:
    name = path.rstrip("/").rfind("/") + 1
    return [(path[:name], "muted"), (path[name:], "")]
