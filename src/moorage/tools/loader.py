from collections.abc import Mapping

from msgspec import Struct

from moorage.tools.base import Call, NoIntent, Plan, Result, Tool
from moorage.workspace.errors import Problem


class LoadArguments(Struct, frozen=True):
    group: str


class LoadTools(Tool[LoadArguments, NoIntent]):
    """Loading is the result itself: the fold reads it from the log, so it lasts across steps and restarts."""

    name = "load_tools"

    def __init__(self, groups: Mapping[str, list[str]]) -> None:
        self._groups = groups
        listed = "; ".join(f"{group} ({', '.join(names)})" for group, names in groups.items())
        self.description = f"Bring in a group of further tools. The groups: {listed}."

    async def prepare(self, arguments: LoadArguments, call: Call) -> Plan[NoIntent]:
        if arguments.group.lower() not in self._groups:
            raise Problem(f"there is no such group. The groups are {', '.join(self._groups)}")
        return Plan(title=arguments.group.lower(), intent=NoIntent())

    async def run(self, arguments: LoadArguments, intent: NoIntent, call: Call) -> Result:
        group = arguments.group.lower()
        return Result(f"You now have {', '.join(self._groups[group])}.", loaded=group)
