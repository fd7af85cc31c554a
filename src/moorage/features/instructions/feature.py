"""Gives the model the personalisation settings and the instruction files.

The files from the top of the repository down to the workspace are part of the system prompt. A file further down is
appended as a notice when its folder is first touched, so that the provider's prompt cache stays valid.
"""

import asyncio
import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct, field

from moorage.config.other_agents import SetupItem
from moorage.core.history import Step
from moorage.core.state import SessionState
from moorage.core.text import clean, mask, parse_json
from moorage.features.instructions.api import INSTRUCTIONS, PERSONALISATION, Personalisation
from moorage.features.instructions.files import InstructionReader
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session
from moorage.runtime.sources import Sources
from moorage.runtime.warnings import carry_over_limit, warn
from moorage.tools.edit import patch_sections

MAX_PATHS_OF_A_COMMAND = 20
MAX_SCANNED_CHARACTERS = 4000
MAX_PATH_CHARACTERS = 4096

TOPIC = "instructions "

_OPENING = "Follow these instructions. Where they disagree, the later file wins, and the user's message wins over all."
_FILE_TOOLS = ("Read", "Write", "Edit", "FormatJson")
_IN_A_COMMAND = re.compile(r"(?:\bcd|\bls|-C)\s+[\"']?([\w.@+-]+)(?![\w.@+/-])|(?<![\w.@+/:-])([\w.@+-]*/[\w./@+-]*)")


class _TurnFiles(Struct):
    reader: InstructionReader
    initial: dict[str, str]
    touched: set[str]
    nested: dict[str, str] = field(default_factory=dict)


class Instructions(Feature):
    config_tables = (PERSONALISATION, INSTRUCTIONS)

    async def prompt_parts(self, session: Session) -> PromptParts:
        config = (await session.connections()).config
        sections = [_personalisation(PERSONALISATION.of(config))]
        if not INSTRUCTIONS.of(config).enabled:
            return PromptParts(sections=sections)
        turn = await self._turn(session)
        if turn.initial:
            sections.append(mask("\n\n".join([_OPENING, *turn.initial.values()]), await session.secrets()))
        return PromptParts(sections=sections, warnings=dict(turn.reader.problems))

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        if not (await session.config(INSTRUCTIONS)).enabled:
            return ()
        turn = await self._turn(session)
        return turn.reader.setup_items(turn.initial)

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        if not (await session.config(INSTRUCTIONS)).enabled:
            return {}
        turn = await self._turn(session)
        earlier = _sent_paths(state) if state.open_turn.is_fresh else []
        touched = [
            path for path in _touched_paths(state, with_files=bool(turn.reader.rules)) if path not in turn.touched
        ]
        if not (earlier or touched):
            return {}
        turn.touched.update(touched)

        def read() -> None:
            for path in earlier:
                turn.nested |= turn.reader.reread(path)
            for path in touched:
                with contextlib.suppress(OSError):  # a command may remove a link while it is being followed
                    turn.nested |= turn.reader.read_for_path(path)

        await asyncio.to_thread(read)
        await warn(session, turn.reader.problems)
        return await self._notices(session, turn, earlier)

    async def _notices(self, session: Session, turn: _TurnFiles, earlier: list[str]) -> dict[str, str]:
        sent, notices = session.state.last_notices, {}
        room = await carry_over_limit(session) if earlier else 0
        for path, blocks in turn.nested.items():
            topic, shown = TOPIC + clean(path), turn.reader.sources.show(path)
            text = mask(f"These hold for files that you have touched:\n{blocks}", await session.secrets())
            pointer = f"{shown} has instructions for files that you have touched. Read it again before you go on there."
            if sent.get(topic) == pointer:
                continue
            if topic in sent and sent[topic] is None:  # a compaction dropped it
                text = text if len(text) <= room else pointer
                room -= len(text)
            notices[topic] = text
        return notices

    async def _turn(self, session: Session) -> _TurnFiles:
        async def read() -> _TurnFiles:
            reader = InstructionReader(await Sources.of(session))
            return _TurnFiles(reader, await asyncio.to_thread(reader.read_initial), {session.state.cwd})

        return await session.once_a_turn("instructions", read)


def _personalisation(settings: Personalisation) -> str:
    name = settings.name and f"The user's name is {settings.name}."
    tone = settings.tone and f"The tone that the user wants from you: {settings.tone}"
    return "\n".join(filter(None, [name, tone])) if settings.enabled else ""


def _sent_paths(state: SessionState) -> list[str]:
    """Return the nested files that the model has been given."""
    return [topic.removeprefix(TOPIC) for topic in state.last_notices if topic.startswith(TOPIC)]


def _touched_paths(state: SessionState, *, with_files: bool) -> Iterator[str]:
    """Yield the paths that the model's latest calls named. Unless `with_files`, a file yields its folder."""
    if (step := next((entry for entry in reversed(state.history) if isinstance(entry, Step)), None)) is None:
        return
    for call in step.message.calls:
        if (result := step.results.get(call.id)) is None or result.status == "denied":
            continue
        sections = patch_sections(call.arguments, state.shell_folder) if call.name == "Edit" else []
        for written in [path for section, _ in sections for path in section.paths] or _paths(call.arguments):
            if "\0" not in written and len(written) < MAX_PATH_CHARACTERS:
                path = written if written.startswith("/") else f"{state.cwd}/{written}"
                yield path.rpartition("/")[0] if call.name in _FILE_TOOLS and not with_files else path


def _paths(arguments: str) -> list[str]:
    with contextlib.suppress(ValueError):
        match parse_json(arguments):
            case {"path": str(path)}:
                return [path]
            case {"workdir": str(folder)}:
                return [folder]
            case {"command": str(command)}:
                found = _IN_A_COMMAND.finditer(command[:MAX_SCANNED_CHARACTERS])
                return [word[1] or word[2] for word in islice(found, MAX_PATHS_OF_A_COMMAND)]
            case _:
                pass
    return []
