"""The ProposePlan tool, with which the model asks to leave read-only mode."""

from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.text import one_line
from moorage.tools.base import CallContext, NoIntent, Plan, Result, Tool
from moorage.view.calls import CallStyle


class PlanArguments(Struct, frozen=True):
    plan: Annotated[str, Meta(min_length=1, description="The steps, in Markdown")]


class ProposePlan(Tool[PlanArguments, NoIntent]):
    """Accepting the plan raises the session's mode in the same commit as the answer."""

    name = "ProposePlan"
    style = CallStyle("Plan", kind="switch_mode", has_title=False)
    for_children = "never"
    description = (
        "You are in read-only mode. If the job needs changes, study the code and then propose a plan. "
        "If the user accepts it, you can make them."
    )
    only_in_mode = "read-only"

    async def prepare(self, arguments: PlanArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(arguments.plan, 100), intent=NoIntent(), asks="plan", detail=arguments.plan)

    async def run(self, arguments: PlanArguments, intent: NoIntent, call: CallContext) -> Result:
        return Result(f"The user accepted the plan, and the session is now in {call.guard.mode} mode. Carry it out.")
