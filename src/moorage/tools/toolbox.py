"""The tools that the host has, and those of them that one turn offers."""

from collections.abc import Container, Iterable, Sequence
from functools import partial

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import Settings, ToolSpec
from moorage.keeper.link import KeeperLink
from moorage.providers.routes import Routes
from moorage.tools.base import AnyTool, Group
from moorage.tools.bash import Bash
from moorage.tools.change import Edit, FormatJson, Write
from moorage.tools.loader import LoadTools
from moorage.tools.planning import ProposePlan
from moorage.tools.question import AskUserQuestion
from moorage.tools.read import Read
from moorage.tools.sandboxing import Sandboxes
from moorage.tools.search import Glob, Grep
from moorage.tools.web import WebFetch
from moorage.workspace.errors import Problem

OUTSIDE = "mcp__"  # how the name of an MCP server's or a client's tool begins


def default_tools(keeper: KeeperLink, sandboxes: Sandboxes, routes: Routes) -> list[AnyTool]:
    files: list[AnyTool] = [Read(), Write(), Edit(), FormatJson(), Glob(sandboxes), Grep(sandboxes)]
    return [*files, Bash(keeper, sandboxes), AskUserQuestion(), ProposePlan(), WebFetch(routes)]


class Toolbox:
    """The host's own tools. Their names are matched in any letter case."""

    def __init__(self) -> None:
        self.tools: dict[str, AnyTool] = {}
        self.specs: dict[str, ToolSpec] = {}
        self.parallel: set[str] = set()

    def add(self, tools: Iterable[AnyTool]) -> None:
        for tool in tools:
            self.tools[tool.name.lower()], self.specs[tool.name] = tool, tool.spec()
            self.parallel.update([tool.name] if tool.runs_in_parallel else [])

    def find(self, name: str) -> AnyTool | None:
        return self.tools.get(name.strip().lower())

    def exact_list(self, names: Sequence[str]) -> tuple[str, ...]:
        """A user's list of tools, by their proper names."""
        found = []
        for name in names:
            if tool := self.find(name):
                found.append(tool.name)
            elif name.startswith(OUTSIDE):
                found.append(name)
            else:
                close = suggestion(name, self.specs)
                hint = f"Did you mean {close}?" if close else f"The tools are {', '.join(self.specs)}."
                raise MoorageError("invalid_request", f"There is no tool {name}. {hint}")
        return tuple(dict.fromkeys(found))


class Offer:
    """One turn's tools: the host's own, less those `withheld`, and the outside `groups`.

    A group is loaded at most once a turn. `problems` says why any that the session had loaded before is missing.
    """

    def __init__(self, toolbox: Toolbox, groups: Sequence[Group], withheld: Container[str]) -> None:
        self.problems: dict[str, str] = {}
        self._toolbox = toolbox
        self._own = [tool for tool in toolbox.tools.values() if tool.name not in withheld]
        self._outside = groups
        self._loaded: dict[str, Sequence[AnyTool]] = {}
        catalog = {name: self._own_group(name) for tool in self._own if (name := tool.group)}
        catalog |= {group.name.lower(): group for group in groups if group.name.lower() not in catalog}
        self._loader = LoadTools(catalog, self._load)

    async def tools(self, settings: Settings, loaded: Container[str]) -> list[AnyTool]:
        if (exact := settings.tools) is not None:
            wanted = [g for g in self._outside if any(name.startswith(f"{OUTSIDE}{g.name}__") for name in exact)]
            return [tool for tool in (*self._own, *await self._tools_of(wanted)) if tool.name in exact]
        own = [t for t in self._own if t.only_in_mode in (None, settings.mode) and (not t.group or t.group in loaded)]
        return [*own, self._loader, *await self._tools_of([g for g in self._outside if g.name in loaded])]

    async def specs(self, settings: Settings, loaded: Container[str]) -> tuple[ToolSpec, ...]:
        return tuple(self._toolbox.specs.get(tool.name) or tool.spec() for tool in await self.tools(settings, loaded))

    def _own_group(self, name: str) -> Group:
        tools = [tool for tool in self._own if tool.group == name]
        return Group(name, ", ".join(tool.name for tool in tools), partial(_ready, tools))

    async def _load(self, group: Group) -> Sequence[AnyTool]:
        if group.name not in self._loaded:
            self._loaded[group.name] = await group.load()
            self.problems.pop(group.name, None)
        return self._loaded[group.name]

    async def _tools_of(self, groups: Sequence[Group]) -> list[AnyTool]:
        tools: list[AnyTool] = []
        for group in groups:
            try:
                tools += [] if group.name in self.problems else await self._load(group)
            except (Problem, MoorageError) as error:
                self.problems[group.name] = f"The tools of {group.name} are left out: {str(error).rstrip('.')}."
        return tools


async def _ready(tools: Sequence[AnyTool]) -> Sequence[AnyTool]:
    return tools
