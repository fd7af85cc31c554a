"""Named kinds of child agent: Markdown files whose front matter has `description`, `tools` and `model`."""

import asyncio
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from moorage.config.loader import decode_text
from moorage.config.project import project_folder
from moorage.core.text import one_line
from moorage.features.front_matter import split_front_matter
from moorage.runtime.session import Session
from moorage.tools.guard import Guard
from moorage.workspace.errors import Problem

MAX_PRESETS = 500
MAX_PRESET_BYTES = 256 << 10
MAX_LISTING_CHARACTERS = 8000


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
        return await asyncio.to_thread(_load, await session.guard(), session.services.root.config.parent)

    return await session.once_a_turn(Presets, load)


def describe_presets(presets: Presets) -> str:
    width = max(20, MAX_LISTING_CHARACTERS // max(1, len(presets.by_name)))
    lines = [f"- {name}: {one_line(preset.description, width)}" for name, preset in presets.by_name.items()]
    return "\n".join(["The presets for agent_spawn:", *lines]) if lines else ""


def _load(guard: Guard, config_folder: Path) -> Presets:
    found = Presets({}, {})
    for file, is_users in islice(_files(guard, config_folder), MAX_PRESETS):
        try:
            name, preset = _read(file, None if is_users else guard)
            found.by_name.setdefault(name, preset)
        except (Problem, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            found.problems[f"preset {file}"] = f"The agent preset {file} is skipped: {cause}."
    return found


def _files(guard: Guard, config_folder: Path) -> Iterator[tuple[Path, bool]]:
    """The project's first. With each, whether it is the user's own."""
    cwd, home = guard.scope.cwd, guard.scope.home
    tops = dict.fromkeys([cwd, project_folder(cwd)])
    folders = [(top / maker / "agents", False) for top in tops for maker in (".moorage", ".claude")]
    folders += [(config_folder / "agents", True), *([(Path(home, ".claude", "agents"), True)] if home else [])]
    for folder, is_users in folders:
        yield from ((file, is_users) for file in sorted(folder.rglob("*.[mM][dD]")))


def _read(file: Path, guard: Guard | None) -> tuple[str, Preset]:
    real = Path(os.path.realpath(file))
    if guard:
        is_inside = real.is_relative_to(project_folder(guard.scope.cwd))
        if not is_inside or guard.judge(guard.path_access(str(file), real, writing=False)).action == "refuse":
            raise Problem("it leads out of the project, or to a file that may not be read")
    if not real.is_file() or real.stat().st_size > MAX_PRESET_BYTES:
        raise Problem(f"it is not a file of at most {MAX_PRESET_BYTES >> 10} KiB")
    given, body = split_front_matter(decode_text(real.read_bytes()))
    fields = {re.sub("[-_]", "", str(key).lower()): value for key, value in given.items()}
    model = str(fields.get("model") or "")
    return str(fields.get("name") or file.stem).strip().lower(), Preset(
        description=str(fields.get("description") or ""),
        prompt=body.strip(),
        tools=None if fields.get("tools") in (None, "", "*") else _names(fields["tools"]),
        withheld=_names(fields.get("disallowedtools") or ()),
        model=model if "/" in model else None,  # another agent's alias, such as sonnet, means the parent's
    )


def _names(value: object) -> tuple[str, ...]:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return tuple(re.findall(r"[\w-]+", re.sub(r"\([^)]*\)", "", text)))
