from collections.abc import Container, Sequence

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import Settings, ToolSpec
from moorage.keeper.link import KeeperLink
from moorage.providers.routes import Routes
from moorage.tools.arguments import specify
from moorage.tools.base import AnyTool
from moorage.tools.bash import Bash
from moorage.tools.change import Edit, FormatJson, Write
from moorage.tools.loader import LoadTools
from moorage.tools.planning import ProposePlan
from moorage.tools.question import AskUserQuestion
from moorage.tools.read import Read
from moorage.tools.sandboxing import Sandboxes
from moorage.tools.search import Glob, Grep
from moorage.tools.web import WebFetch


def default_tools(keeper: KeeperLink, sandboxes: Sandboxes, routes: Routes) -> list[AnyTool]:
    files: list[AnyTool] = [Read(), Write(), Edit(), FormatJson(), Glob(sandboxes), Grep(sandboxes)]
    return [*files, Bash(keeper, sandboxes), AskUserQuestion(), ProposePlan(), WebFetch(routes)]


class Toolbox:
    """The host's tools. Their names are matched in any letter case."""

    def __init__(self, tools: Sequence[AnyTool]) -> None:
        groups = {tool.group: [t.name for t in tools if t.group == tool.group] for tool in tools if tool.group}
        self._tools = {tool.name.lower(): tool for tool in (*tools, LoadTools(groups))}
        self._specs = {tool.name: specify(tool) for tool in self._tools.values()}
        self.parallel = frozenset(tool.name for tool in self._tools.values() if tool.runs_in_parallel)

    def find(self, name: str) -> AnyTool | None:
        return self._tools.get(name.strip().lower())

    def specs(self, settings: Settings, loaded: Container[str]) -> tuple[ToolSpec, ...]:
        def is_offered(tool: AnyTool) -> bool:
            if settings.tools is not None:
                return tool.name in settings.tools
            return tool.only_in_mode in (None, settings.mode) and (tool.group is None or tool.group in loaded)

        return tuple(self._specs[tool.name] for tool in self._tools.values() if is_offered(tool))

    def exact_list(self, names: Sequence[str]) -> tuple[str, ...]:
        """A user's list of tools, by their proper names."""
        found = []
        for name in names:
            if (tool := self.find(name)) is None:
                close = suggestion(name, self._specs)
                hint = f"Did you mean {close}?" if close else f"The tools are {', '.join(self._specs)}."
                raise MoorageError("invalid_request", f"There is no tool {name}. {hint}")
            found.append(tool.name)
        return tuple(dict.fromkeys(found))
