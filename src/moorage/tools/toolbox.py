"""The host's built-in tools, and the tools that one turn offers to the model."""

import asyncio
from collections.abc import Container, Iterable, Sequence
from functools import partial

from moorage.core.aliases import TOOLS, normalize_name
from moorage.core.errors import MoorageError
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.text import did_you_mean
from moorage.core.values import Settings, ToolSpec
from moorage.keeper.link import KeeperLink
from moorage.providers.pools import ConnectionPools
from moorage.tools.arguments import without_descriptions
from moorage.tools.base import AnyTool, ToolGroup
from moorage.tools.bash import Bash
from moorage.tools.change import FormatJson, Write
from moorage.tools.edit import Edit
from moorage.tools.loader import CallTool, LoadTools, left_out
from moorage.tools.read import Read
from moorage.tools.sandboxes import Sandboxes
from moorage.tools.search import Glob, Grep
from moorage.tools.user_input import AskUserQuestion, ProposePlan
from moorage.tools.web import WebFetch
from moorage.workspace.errors import ToolError


def default_tools(keeper: KeeperLink, sandboxes: Sandboxes, pools: ConnectionPools) -> list[AnyTool]:
    files: list[AnyTool] = [Read(), Write(), Edit(), FormatJson(), Glob(sandboxes), Grep(sandboxes)]
    return [*files, Bash(keeper, sandboxes), AskUserQuestion(), ProposePlan(), WebFetch(pools)]


class Toolbox:
    """The host's own tools. A tool's schema is built when it is first needed, to keep start-up short."""

    def __init__(self) -> None:
        self.tools: dict[str, AnyTool] = {}
        self.parallel: set[str] = set()
        self._specs: dict[str, ToolSpec] = {}

    def add(self, tools: Iterable[AnyTool]) -> None:
        for tool in tools:
            self.tools[tool.name.lower()] = tool
            self._specs.pop(tool.name, None)
            self.parallel.update([tool.name] if tool.runs_in_parallel else [])

    @property
    def specs(self) -> dict[str, ToolSpec]:
        return {tool.name: self._specs.get(tool.name) or self.spec_of(tool) for tool in self.tools.values()}

    def spec_of(self, tool: AnyTool, *, is_lean: bool = False) -> ToolSpec:
        """Only the host's own tools have a lean form."""
        if self.tools.get(tool.name.lower()) is not tool:
            return tool.spec()
        if tool.name not in self._specs:
            self._specs[tool.name] = tool.spec()
        return without_descriptions(self._specs[tool.name]) if is_lean else self._specs[tool.name]

    def find(self, name: str) -> AnyTool | None:
        """Find a tool by its name or any alias."""
        return self.tools.get(name.strip().lower()) or self.tools.get(TOOLS.get(normalize_name(name), "").lower())

    def is_taken(self, name: str) -> bool:
        """Whether a call by this name already means something."""
        name = name.strip().lower()
        return bool(self.find(name)) or name in (LoadTools.name, CallTool.name) or name.startswith(EXTERNAL_PREFIX)

    def exact_list(self, names: Sequence[str]) -> tuple[str, ...]:
        """Resolve a user's list of tools to their proper names."""
        found = []
        for name in names:
            if tool := self.find(name):
                found.append(tool.name)
            elif name.lower().startswith(EXTERNAL_PREFIX):
                found.append(name)
            else:
                hint = did_you_mean(name, self.specs, f"The tools are {', '.join(self.specs)}.")
                raise MoorageError("invalid_request", f"There is no tool {name}. {hint}")
        return tuple(dict.fromkeys(found))


class TurnTools:
    """One turn's tools: the host's own, except those `withheld`, and the external `groups`.

    A group is loaded at most once in a turn, unless it is replaced. `problems` says why a loaded group is missing.
    """

    def __init__(self, toolbox: Toolbox, groups: Sequence[ToolGroup], withheld: Container[str]) -> None:
        self.problems: dict[str, str] = {}
        self.revision = 0  # counts the replacements
        self._toolbox = toolbox
        self._own = [tool for tool in toolbox.tools.values() if tool.name not in withheld]
        self._external = {group.name.lower(): group for group in groups}
        self._loaded: dict[ToolGroup, Sequence[AnyTool]] = {}

    def replace(self, group: ToolGroup) -> None:
        """Replace a group, starting with the turn's next step."""
        self._loaded.pop(self._external.get(group.name.lower(), group), None)
        self.problems.pop(group.name, None)
        self._external[group.name.lower()] = group
        self.revision += 1

    async def tools(self, settings: Settings, loaded: Container[str], *, is_lean: bool = False) -> list[AnyTool]:
        external = self._external.items()
        if settings.tools is not None:
            exact = {name.lower().removesuffix("__*") for name in settings.tools}
            whole = [group for key, group in external if f"{EXTERNAL_PREFIX}{key}" in exact]
            touched = [g for key, g in external if any(n.startswith(f"{EXTERNAL_PREFIX}{key}__") for n in exact)]
            part = [group for group in touched if group not in whole]
            named = [tool for tool in (*self._own, *await self._tools_of(part)) if tool.name.lower() in exact]
            return [*named, *await self._tools_of(whole)]
        usable = [t for t in self._own if not t.group or t.group in loaded or not (t.needs_loading or is_lean)]
        own = [tool for tool in usable if tool.only_in_mode in (None, settings.mode)]
        added = await self._tools_of([group for key, group in external if key in loaded])
        return [*own, self._make_loader(is_lean=is_lean), CallTool(), *added]

    async def specs(self, settings: Settings, loaded: Container[str], *, is_lean: bool) -> tuple[ToolSpec, ...]:
        """In lean form, for a small context window, every group needs loading and arguments have no descriptions."""
        tools = await self.tools(settings, loaded, is_lean=is_lean)
        return tuple(self._toolbox.spec_of(tool, is_lean=is_lean) for tool in tools)

    def _make_loader(self, *, is_lean: bool) -> LoadTools:
        own = {name: self._own_group(name, is_lean=is_lean) for tool in self._own if (name := tool.group)}
        catalog = {name: [group] for name, group in own.items() if group.summary}
        for key, group in self._external.items():
            catalog.setdefault(key, []).append(group)
        return LoadTools(catalog, self._load, own)

    def _own_group(self, name: str, *, is_lean: bool) -> ToolGroup:
        tools = [tool for tool in self._own if tool.group == name]
        summary = ", ".join(tool.name for tool in tools if tool.needs_loading or is_lean)
        return ToolGroup(name, summary, partial(ready, tools))

    async def _load(self, group: ToolGroup) -> Sequence[AnyTool]:
        if (tools := self._loaded.get(group)) is None:
            tools = self._loaded[group] = await group.load()
            self.problems.pop(group.name, None)
        return tools

    async def _tools_of(self, groups: Sequence[ToolGroup]) -> list[AnyTool]:
        async def start(group: ToolGroup) -> None:
            try:
                await self._load(group)
            except (ToolError, MoorageError) as error:
                self.problems[group.name] = left_out(group.name, error)

        if pending := [group for group in groups if group not in self._loaded and group.name not in self.problems]:
            await asyncio.gather(*map(start, pending))
        return [tool for group in groups for tool in self._loaded.get(group, ())]


async def ready(tools: Sequence[AnyTool]) -> Sequence[AnyTool]:
    return tools
