"""Named kinds of child agent: Markdown files whose front matter has `description`, `tools` and `model`."""

import asyncio
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from moorage.config.loader import normalize_setting
from moorage.core.text import clean, mask, one_line
from moorage.runtime.session import Session
from moorage.runtime.sources import Sources, markdown_below
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter

MAX_PRESETS = 500
MAX_LISTING_CHARACTERS = 4000

_SETTINGS_FOLDERS = (".moorage", ".claude")


class Preset(Struct, frozen=True):
    description: str = ""
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    withheld: tuple[str, ...] = ()
    model: str | None = None


class Presets(Struct, frozen=True):
    by_name: dict[str, Preset]
    problems: dict[str, str]


async def presets_of(session: Session) -> Presets:
    async def load() -> Presets:
        return await asyncio.to_thread(_load, await Sources.of(session), await session.secrets())

    return await session.once_a_turn(Presets, load)


def describe_presets(presets: Presets) -> str:
    width = max(20, MAX_LISTING_CHARACTERS // max(1, len(presets.by_name)))
    lines = [f"- {name}: {one_line(preset.description, width)}" for name, preset in presets.by_name.items()]
    return "\n".join(["The named agents that agent_spawn can start:", *lines]) if lines else ""


def _load(sources: Sources, secrets: list[str]) -> Presets:
    found = Presets({}, {})
    for path, is_users in islice(_files(sources), MAX_PRESETS):
        try:
            found.by_name.setdefault(*_parse(clean(Path(path).stem), sources.read(path, is_users=is_users), secrets))
        except ToolError as problem:
            found.problems[f"preset {clean(path)}"] = f"The agent preset {sources.show(path)} is skipped: {problem}."
    return found


def _files(sources: Sources) -> Iterator[tuple[str, bool]]:
    """Yields each preset's path, the nearest first, and whether the file is the user's own."""
    projects = [(f"{level}/{name}", False) for level in reversed(sources.levels) for name in _SETTINGS_FOLDERS]
    for folder, is_users in [*projects, *((sources.user_folders[name], True) for name in _SETTINGS_FOLDERS)]:
        paths = markdown_below(f"{folder}/agents")
        yield from ((path, is_users) for path in paths if not path.lower().endswith("/readme.md"))


def _parse(stem: str, text: str, secrets: list[str]) -> tuple[str, Preset]:
    given, body = split_front_matter(text)
    fields = {normalize_setting(key): value for key, value in given.items()}
    if not (body or fields):
        raise ToolError("it is empty")
    if isinstance(fields.get("tools"), dict):  # in `bash: false`, the name would be taken as a grant
        raise ToolError("its `tools` is a table. List the names, as in `tools: Read, Grep`")
    model = str(fields.get("model") or "")
    return str(fields.get("name") or stem).strip().lower(), Preset(
        description=mask(str(fields.get("description") or ""), secrets),
        prompt=body,
        tools=None if fields.get("tools") in (None, "", "*", ["*"]) else _names(fields["tools"]),
        withheld=_names(fields.get("disallowedtools") or ()),
        model=model if "/" in model else None,  # another agent's alias, such as sonnet, means the parent's
    )


def _names(value: object) -> tuple[str, ...]:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return tuple(re.findall(r"[\w*-]+", re.sub(r"\([^)]*\)?", "", text)))
