"""Turns a caller's choices into a session's settings. A bad configuration is refused before any work is accepted."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.rules import EXTERNAL_PREFIX, FAMILIES, RULE_PATTERN
from moorage.core.text import clean, mask
from moorage.core.values import MODES, Settings
from moorage.protocol.base import SettingsCommand
from moorage.protocol.sessions import SessionCreate
from moorage.runtime.protocols import EngineProvider
from moorage.runtime.services import Services

MAX_SESSION_RULES = 1000

_SEVERAL_RULES = re.compile(rf"(?i)\)[\s,]+({'|'.join(FAMILIES)})\(|^\s*{EXTERNAL_PREFIX}.*,")

# The resolved folder that a remote caller's request was checked for. Its handler must not follow a newer symlink.
CHECKED_FOLDER: ContextVar[str | None] = ContextVar("checked_folder", default=None)


async def choose_settings(
    services: Services, cwd: str, kept: Mapping[str, str], old: Settings | None, chosen: SettingsCommand[Any]
) -> Settings:
    """`kept` is the environment to use if `chosen` brings none."""
    environment = kept if chosen.environment is None else chosen.environment
    for name, value in environment.items():
        if not name or "=" in name or "\0" in name + value:
            raise MoorageError("invalid_request", f"{name[:100]!r} cannot be set as an environment variable.")
    if old and (place := old.placement):
        if chosen.changes_more_than_mode:
            raise MoorageError("invalid_request", f"This session runs on {place.label}, so only its mode can change.")
        return replace(old, mode=min(chosen.mode or old.mode, place.access, key=MODES.index))
    connections = await services.connections(environment, cwd)
    model = chosen.model or (old.model if old else None)
    engine = old.engine if old else chosen.engine if isinstance(chosen, SessionCreate) else None
    if engine is None:
        model = connections.endpoint(model).name
    else:
        services.provider(EngineProvider).require_engine(engine, connections)
    if old and old.engine and chosen.append_system_prompt not in (None, old.prompt):
        raise MoorageError("invalid_request", "An outside agent gets added instructions only when its session is made.")
    prompt = chosen.append_system_prompt and mask(chosen.append_system_prompt, await services.secrets(environment))
    old = old or Settings(model="", mode=connections.mode, engine=engine, add_dirs=tuple(connections.others.folders))
    return replace(
        await with_folders(old, chosen),
        model=model or engine,
        mode=chosen.mode or old.mode,
        effort=chosen.effort or old.effort,
        tools=old.tools if chosen.tools is None else services.toolbox.exact_list(chosen.tools),
        prompt=old.prompt if prompt is None else prompt,
        allow=_with_rules(old.allow, chosen.allow),
        deny=_with_rules(old.deny, chosen.deny),
    )


async def with_folders(old: Settings, chosen: SettingsCommand[Any]) -> Settings:
    """An editor's folders replace its earlier ones. A folder that was also opened in another way stays open."""
    lasting = [folder for folder in old.add_dirs if folder not in old.editor_dirs]
    lasting += [await asyncio.to_thread(real_folder, folder) for folder in chosen.add_dirs]
    editors = [await asyncio.to_thread(real_folder, folder) for folder in chosen.editor_dirs or ()]
    if chosen.editor_dirs is None:
        editors = [folder for folder in old.add_dirs if folder in old.editor_dirs]
    return replace(
        old,
        add_dirs=tuple(dict.fromkeys([*lasting, *editors])),
        editor_dirs=tuple(dict.fromkeys(folder for folder in editors if folder not in lasting)),
    )


def _with_rules(kept: tuple[str, ...], added: Sequence[str]) -> tuple[str, ...]:
    for rule in added:
        if _SEVERAL_RULES.search(rule):  # as one rule, it would match nothing
            raise MoorageError("invalid_request", f"{rule[:200]!r} holds several rules. Give each on its own.")
        if not re.match(RULE_PATTERN, rule):
            examples = "Bash(git status*), Read(.env) or mcp__server__tool"
            raise MoorageError("invalid_request", f"{rule[:200]!r} is not a rule. A rule looks like {examples}.")
    rules = tuple(dict.fromkeys([*kept, *map(str.strip, added)]))
    if len(rules) > MAX_SESSION_RULES:
        raise MoorageError("invalid_request", f"A session may have {MAX_SESSION_RULES:,} rules of each kind.")
    return rules


def real_folder(written: str) -> str:
    """Resolve and check a folder. A ~ means the host's home folder, since a remote caller has no shell to expand it."""
    if written.partition("/")[0] == "~":
        written = f"{Path.home()}{written[1:]}"
    if not written.startswith("/") or "\0" in written:
        raise MoorageError("invalid_request", f"{written[:200]!r} is not an absolute path.")
    real = os.path.realpath(written)
    if real != written and written == CHECKED_FOLDER.get():
        raise MoorageError("forbidden", f"{written[:200]} is now a link to another folder.")
    if clean(real) != real:
        raise MoorageError("invalid_request", f"The path of {clean(written)[:200]} is not UTF-8.")
    if not os.path.isdir(real):  # noqa: PTH112 (Path.is_dir raises on a name too long)
        raise MoorageError("invalid_request", f"There is no folder {written[:200]}.")
    return real
