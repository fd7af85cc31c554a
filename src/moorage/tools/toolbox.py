from collections.abc import Iterable, Sequence

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import ToolSpec
from moorage.keeper.link import KeeperLink
from moorage.tools.arguments import specify
from moorage.tools.base import AnyTool
from moorage.tools.bash import Bash
from moorage.tools.change import Edit, FormatJson, Write
from moorage.tools.question import AskUserQuestion
from moorage.tools.read import Read
from moorage.tools.search import Glob, Grep


def default_tools(keeper: KeeperLink) -> list[AnyTool]:
    return [Read(), Write(), Edit(), FormatJson(), Glob(), Grep(), Bash(keeper), AskUserQuestion()]


class Toolbox:
    """The host's tools. Their names are matched in any letter case."""

    def __init__(self, tools: Iterable[AnyTool]) -> None:
        self._tools = {tool.name.lower(): tool for tool in tools}
        self._specs = {tool.name: specify(tool) for tool in self._tools.values()}
        self.parallel = frozenset(tool.name for tool in self._tools.values() if tool.runs_in_parallel)

    def find(self, name: str) -> AnyTool | None:
        return self._tools.get(name.strip().lower())

    def specs(self, names: Sequence[str] | None) -> tuple[ToolSpec, ...]:
        return tuple(spec for name, spec in self._specs.items() if names is None or name in names)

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
