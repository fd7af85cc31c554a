"""Chooses a child's tools: those asked for, its preset's, or the default ones, but none that its parent lacks."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from moorage.core.rules import EXTERNAL_PREFIX, Rules, Subject
from moorage.runtime.agents.presets import Preset
from moorage.runtime.session import Session
from moorage.tools.toolbox import Toolbox
from moorage.workspace.errors import ToolError


async def tools_for_child(parent: Session, asked: Sequence[str] | None, preset: Preset) -> tuple[str, ...]:
    """A preset may have been written for another agent, so the tools that it names and we lack are left out."""
    if asked is not None:
        names = await _expand(parent, asked)
        if missing := [name for name in names if not _may_have(parent, name)]:
            raise ToolError(f"a child of yours cannot have {', '.join(missing)[:300]}")
        return names
    toolbox = parent.services.toolbox
    names = _default_tools(toolbox) if preset.tools is None else await _expand(parent, preset.tools)
    withheld = [name for written in preset.withheld for name in _own_tools(toolbox, written)]
    return tuple(name for name in names if _may_have(parent, name) and not any(_covers(w, name) for w in withheld))


def _default_tools(toolbox: Toolbox) -> tuple[str, ...]:
    tools = toolbox.tools.values()
    return tuple(tool.name for tool in tools if tool.group in (None, "web") and tool.for_children == "always")


def _may_have(parent: Session, name: str) -> bool:
    exact = parent.state.settings.tools
    is_external = name.lower().startswith(EXTERNAL_PREFIX) and not _is_pattern(name)
    is_known = is_external or name in parent.services.toolbox.specs
    is_barred = (own := parent.services.toolbox.find(name)) is not None and own.for_children == "never"
    return is_known and not is_barred and (exact is None or name in exact)


async def _expand(parent: Session, requested: Sequence[str]) -> tuple[str, ...]:
    """Expands groups and patterns. A name that matches no tool is kept as it was written."""
    names = []
    for name in requested:
        names += await _external_tools(parent, name) if _is_pattern(name) else _own_tools(parent.services.toolbox, name)
    return tuple(dict.fromkeys(names))


def _own_tools(toolbox: Toolbox, written: str) -> list[str]:
    """Returns the tools of the group with this name, or else the one tool."""
    grouped = [tool.name for tool in toolbox.tools.values() if tool.group == written]
    return grouped or [tool.name if (tool := toolbox.find(written)) else written]


async def _external_tools(parent: Session, pattern: str) -> list[str]:
    """As in a rule, `mcp__server` and `mcp__server__*` stand for those of its tools that the parent can have."""
    groups = [group.name.lower() for part in await parent.prompt_parts() for group in part.groups]
    wanted = [name for name in groups if fnmatchcase(name, pattern.lower().split("__")[1])]
    tools = await (await parent.turn_tools()).tools(parent.state.settings, wanted)
    return [tool.name for tool in tools if _covers(pattern, tool.name)] or [pattern]


def _is_pattern(name: str) -> bool:
    return name.lower().startswith(EXTERNAL_PREFIX) and ("*" in name or "__" not in name[len(EXTERNAL_PREFIX) :])


def _covers(written: str, name: str) -> bool:
    return written == name or Rules(allow=(written,)).allows(Subject(EXTERNAL_PREFIX, name))
