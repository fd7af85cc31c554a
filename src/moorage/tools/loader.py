from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec import Struct

from moorage.core.text import head_and_tail
from moorage.tools.base import AnyTool, Call, Group, NoIntent, Plan, Result, Tool
from moorage.workspace.errors import Problem

MAX_CATALOG_CHARACTERS = 4000  # of summaries; the names are always listed
MAX_LISTED_CHARACTERS = 4000


class LoadArguments(Struct, frozen=True):
    group: str


class LoadTools(Tool[LoadArguments, NoIntent]):
    """Loading is the result itself: the fold reads it from the log, so it lasts across steps and restarts."""

    name = "load_tools"

    def __init__(self, groups: Mapping[str, Group], load: Callable[[Group], Awaitable[Sequence[AnyTool]]]) -> None:
        self._groups, self._load = groups, load
        share = MAX_CATALOG_CHARACTERS // max(1, len(groups))
        listed = "; ".join(f"{g.name} ({g.summary[:share]})" if g.summary else g.name for g in groups.values())
        self.description = f"Bring in a group of further tools. The groups: {listed}."

    async def prepare(self, arguments: LoadArguments, call: Call) -> Plan[NoIntent]:
        return Plan(title=self._group(arguments).name, intent=NoIntent())

    async def run(self, arguments: LoadArguments, intent: NoIntent, call: Call) -> Result:
        group = self._group(arguments)
        names = ", ".join(tool.name for tool in await self._load(group)) or "no more tools: the group is empty"
        return Result(f"You now have {head_and_tail(names, MAX_LISTED_CHARACTERS)}.", loaded=group.name)

    def _group(self, arguments: LoadArguments) -> Group:
        if (group := self._groups.get(arguments.group.strip().lower())) is None:
            raise Problem(f"there is no such group. The groups are {', '.join(g.name for g in self._groups.values())}")
        return group
