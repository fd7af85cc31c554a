"""The tools that load groups of further tools, and call them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from msgspec import Struct

from moorage.core.aliases import CALL_TOOL
from moorage.core.errors import MoorageError
from moorage.core.events import HostWarning
from moorage.core.text import head_and_tail, one_line
from moorage.core.values import ToolSpec
from moorage.providers.tool_schemas import MAX_CHAT_TOOLS
from moorage.tools.arguments import parse_object
from moorage.tools.base import AnyTool, CallContext, NoArguments, NoIntent, Plan, Result, Tool, ToolGroup
from moorage.tools.external import ExternalTool
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError

MAX_CATALOG_CHARACTERS = 2000  # of summaries; the names are always listed
MAX_SUMMARY_CHARACTERS = 300
MIN_SUMMARY_CHARACTERS = 20
MAX_LISTED_CHARACTERS = 4000
MAX_INSTRUCTION_CHARACTERS = 4000


def left_out(group: str, error: Exception) -> str:
    return f"The tools of {group} are left out: {str(error).rstrip('.')}."


class LoadArguments(Struct, frozen=True):
    group: str


class LoadTools(Tool[LoadArguments, NoIntent]):
    """The logged result is what marks a group as loaded, so loading lasts across steps and restarts.

    `catalog` is keyed by lower-case name, which an external group may share with a built-in one. The `ready` groups
    need no loading, so the description does not list them.
    """

    name = "load_tools"
    style = CallStyle("Load tools", is_quiet=True)

    def __init__(
        self,
        catalog: Mapping[str, Sequence[ToolGroup]],
        load: Callable[[ToolGroup], Awaitable[Sequence[AnyTool]]],
        ready: Mapping[str, ToolGroup],
    ) -> None:
        self._catalog, self._load = catalog, load
        summaries = {groups[0].name: ", ".join(g.summary for g in groups if g.summary) for groups in catalog.values()}
        share = min(MAX_CATALOG_CHARACTERS // max(1, sum(map(bool, summaries.values()))), MAX_SUMMARY_CHARACTERS)
        self._ready = ready
        listed = "; ".join(
            f"{name} ({one_line(summary, share)})" if summary and share >= MIN_SUMMARY_CHARACTERS else name
            for name, summary in summaries.items()
        )
        self.description = f"Load a group of further tools: {listed}."

    async def prepare(self, arguments: LoadArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=self._groups(arguments)[0].name, intent=NoIntent())

    async def run(self, arguments: LoadArguments, intent: NoIntent, call: CallContext) -> Result:
        groups = self._groups(arguments)
        tools: list[AnyTool] = []
        problems: dict[str, str] = {}
        for group in groups:
            try:
                tools += await self._load(group)
            except (ToolError, MoorageError) as error:
                problems[f"tools {group.name}"] = left_out(group.name, error)
        warnings = problems | _too_many_tools_warning(groups[0].name, len(tools), call)
        events = [HostWarning(topic=key, text=text) for key, text in warnings.items() if key not in call.state.warned]
        if problems and not tools:
            advice = ["Go on without them."] if events else []
            return Result("\n".join([*problems.values(), *advice]), "error", events=events)
        names = ", ".join(tool.name for tool in tools) or "no more tools: the group is empty"
        instructions = next((tool.instructions for tool in tools if isinstance(tool, ExternalTool)), "")
        lines = [f"You now have {head_and_tail(names, MAX_LISTED_CHARACTERS)}.", *problems.values()]
        if instructions:
            lines.append(f"Their server says:\n{head_and_tail(instructions, MAX_INSTRUCTION_CHARACTERS)}")
        return Result("\n".join(lines), loaded=groups[0].name.lower(), events=events)

    def _groups(self, arguments: LoadArguments) -> Sequence[ToolGroup]:
        key = arguments.group.strip().lower()
        if (groups := self._catalog.get(key) or ([self._ready[key]] if key in self._ready else None)) is None:
            names = ", ".join(groups[0].name for groups in self._catalog.values())
            raise ToolError(f"there is no such group. The groups are {names}")
        return groups


def _too_many_tools_warning(group: str, added: int, call: CallContext) -> dict[str, str]:
    before = len(call.state.context.tools) if call.state.context else 0
    if group.lower() in call.state.loaded_groups or before + added <= MAX_CHAT_TOOLS:
        return {}
    text = (
        f"With {group}, the session has {before + added} tools. After a compaction, some providers get only the "
        f"first {MAX_CHAT_TOOLS}. To load fewer of a server's, name them in its `tools` setting."
    )
    return {"many tools": text}


class CallTool(Tool[NoArguments, NoIntent]):
    """A call that names a tool is logged as a call of that tool, so only a call that names none reaches this class."""

    name = CALL_TOOL
    description = "Call a tool that a notice has described."

    def spec(self) -> ToolSpec:
        fields = {"name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}}
        parameters = {"type": "object", "required": ["name"], "properties": fields}
        return ToolSpec(name=self.name, description=self.description, parameters=parameters)

    def parse(self, text: str) -> tuple[NoArguments, list[str]]:
        parse_object(text)
        raise ToolError("give another tool's `name`, and its `arguments` as an object")
