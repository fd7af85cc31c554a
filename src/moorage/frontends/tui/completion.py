"""What to offer for the word before the cursor: a command, a skill or a file."""

import asyncio
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.core.text import one_line
from moorage.frontends.tui.host import Host
from moorage.frontends.tui.mentions import best_files, list_files, mention
from moorage.frontends.tui.slash_commands import ALIASES
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.widgets.menu import Choice

FRESH_SECONDS = 5

_COMMAND = re.compile(r"/[\w:.-]*")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"]*)"?|(\S*))\Z')


class Word(NamedTuple):
    """`typed` is all that a choice would replace."""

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
    def __init__(self, host: Host, standing: Standing, commands: Sequence[Choice]) -> None:
        """The folder is read at each use: a session moves into its worktree with its first message."""
        self.skills: Sequence[p.SkillInfo] = ()
        self._host, self._standing, self._commands = host, standing, commands
        self._files: list[str] = []
        self._listed_at = self._asked_at = -float("inf")

    def commands(self, word: Word) -> list[Choice]:
        taken = {choice.value for choice in self._commands}
        skills = [
            Choice(f"/{s.name} ", [(f"/{s.name}", ""), (f" {s.argument_hint}", "muted")], one_line(s.description, 200))
            for s in self.skills
            if f"/{s.name} " not in taken
        ]
        typed = word.query[1:].lower()
        meant = f"/{ALIASES.get(typed, typed)} "  # Enter takes the first, which must be what was typed in full
        named = [(str(c.value).lower(), c) for c in (*self._commands, *skills)]
        named.sort(key=lambda pair: (pair[0] != meant, not pair[0].startswith(f"/{typed}")))
        return [choice for name, choice in named if name == meant or typed in name]

    async def refresh_skills(self) -> None:
        if time.monotonic() - self._asked_at > FRESH_SECONDS:
            try:
                found = await self._host.client.call(
                    p.SkillList(cwd=self._standing.cwd, environment=self._host.environment)
                )
            except MoorageError:
                return  # the commands are still worth offering
            self.skills = [skill for skill in found.skills if skill.status in ("on", "pinned")]
            self._asked_at = time.monotonic()

    async def files(self, word: Word) -> list[Choice]:
        cwd = self._standing.cwd
        if not self._host.url and time.monotonic() - self._listed_at > FRESH_SECONDS:
            self._files, self._listed_at = await asyncio.to_thread(list_files, cwd), time.monotonic()
        paths = await asyncio.to_thread(best_files, self._files, word.query, cwd)
        return [Choice(mention(path) + ("" if path.endswith("/") else " "), _label(path)) for path in paths]


def _label(path: str) -> list[tuple[str, str]]:
    name = path.rstrip("/").rfind("/") + 1
    return [(path[:name], "muted"), (path[name:], "")]
