"""Named kinds of child agent: Markdown files whose front matter sets the child up, and whose body instructs it."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.agent_settings import CLAUDE_MODES
from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.loader import normalize_setting
from moorage.config.other_agents import other_keys
from moorage.core.text import clean, mask, one_line
from moorage.core.values import Effort, Mode
from moorage.runtime.session import Session
from moorage.runtime.sources import Sources, markdown_below
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter

MAX_PRESETS = 500
MAX_LISTING_CHARACTERS = 4000

_SETTINGS_FOLDERS = (".moorage", ".claude")
_KNOWN = "name description tools disallowedTools model background"


class Preset(Struct, frozen=True):
    """`fields` is its whole front matter. It `is_users` if it needs no trust."""

    description: str = ""
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    withheld: tuple[str, ...] = ()
    model: str = ""
    mode: Mode | None = None
    effort: Effort | None = None
    max_steps: int | None = None
    in_worktree: bool = False
    source: str = ""
    is_users: bool = False
    variables: dict[str, str] = {}
    fields: dict[str, Any] = {}
    unused: tuple[str, ...] = ()  # the keys and limits that the kernel does not honour


class Presets(Struct, frozen=True):
    """`problems` has why a file is skipped, by its path."""

    by_name: dict[str, Preset]
    problems: dict[str, str]


async def presets_of(session: Session) -> Presets:
    async def load() -> Presets:
        return await asyncio.to_thread(load_presets, await Sources.of(session))

    return await session.once_a_turn(Presets, load)


def describe_presets(presets: Presets, secrets: Sequence[str]) -> str:
    width = max(20, MAX_LISTING_CHARACTERS // max(1, len(presets.by_name)))
    lines = [f"- {name}: {one_line(mask(each.description, secrets), width)}" for name, each in presets.by_name.items()]
    return "\n".join(["The named agents that agent_spawn can start:", *lines]) if lines else ""


def load_presets(sources: Sources) -> Presets:
    """Of two with the same name, the nearest is used. It blocks."""
    found = Presets({}, {})
    for path, is_users, plugin in islice(_files(sources), MAX_PRESETS):
        try:
            name, preset = _parse(clean(Path(path).stem), sources.read(path, is_users=is_users))
        except ToolError as problem:
            found.problems[clean(path)] = f"The agent preset {sources.show(path)} is skipped: {problem}."
            continue
        preset = replace(preset, source=clean(path), is_users=is_users and sources.is_beyond_reach(path))
        if plugin:
            prompt = preset.prompt.replace("${CLAUDE_PLUGIN_ROOT}", plugin.root)
            name, preset = f"{plugin.name}:{name}".lower(), replace(preset, prompt=prompt, variables=plugin.variables)
        found.by_name.setdefault(name, preset)
    return found


def _files(sources: Sources) -> Iterator[tuple[str, bool, ClaudePlugin | None]]:
    """Yields each preset's path, the nearest first, whether the file is the user's own, and its plugin."""
    levels = [f"{level}/{name}/agents" for level in reversed(sources.levels) for name in _SETTINGS_FOLDERS]
    places: list[tuple[str, bool, ClaudePlugin | None]] = [(folder, False, None) for folder in levels]
    places += [(f"{sources.user_folders[name]}/agents", True, None) for name in _SETTINGS_FOLDERS]
    places += [(path, True, plugin) for plugin in sources.plugins for path in plugin.paths("agents", "agents")]
    for place, is_users, plugin in places:
        paths = [place] if place.endswith(".md") else markdown_below(place)
        yield from ((path, is_users, plugin) for path in paths if not path.lower().endswith("/readme.md"))


def _parse(stem: str, text: str) -> tuple[str, Preset]:
    given, body = split_front_matter(text)
    fields = {normalize_setting(key): value for key, value in given.items()}
    if not (body or fields):
        raise ToolError("it is empty")
    if isinstance(fields.get("tools"), dict):  # in `bash: false`, the name would be taken as a grant
        raise ToolError("its `tools` is a table. List the names, as in `tools: Read, Grep`")
    words = {key: str(value).strip().lower() for key, value in fields.items()}
    mode = CLAUDE_MODES.get(words.get("permissionmode", ""))
    effort = next((level for level in get_args(Effort) if level == words.get("effort")), None)
    max_steps = int(words["maxturns"]) if re.fullmatch(r"[1-9][0-9]{0,5}", words.get("maxturns", "")) else None
    in_worktree = words.get("isolation") == "worktree"
    understood = {"permissionmode": mode, "effort": effort, "maxturns": max_steps, "isolation": in_worktree}
    unused = other_keys(given, " ".join([_KNOWN, *filter(understood.get, understood)]))
    narrowed = re.findall(r"[\w*-]+\([^)]*\)", str(fields.get("tools") or ""))  # it gets each of these tools whole
    return str(fields.get("name") or stem).strip().lower(), Preset(
        description=str(fields.get("description") or ""),
        prompt=body,
        tools=None if fields.get("tools") in (None, "", "*", ["*"]) else _names(fields["tools"]),
        withheld=_names(fields.get("disallowedtools") or ()),
        model=str(fields.get("model") or ""),
        mode=mode,
        effort=effort,
        max_steps=max_steps,
        in_worktree=in_worktree,
        fields=fields,
        unused=(*unused, *(f"the limit in {one_line(tool, 50)}" for tool in narrowed)),
    )


def _names(value: object) -> tuple[str, ...]:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return tuple(re.findall(r"[\w*-]+", re.sub(r"\([^)]*\)?", "", text)))
