"""How child agents are shown, and the command `/agents`."""

from collections.abc import Iterable

from moorage import protocol as p
from moorage.core.agents import AgentChanged
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.text import count, head_and_tail, one_line
from moorage.protocol.items import Item
from moorage.view.calls import SUMMARY_WIDTH
from moorage.view.feature import Activity, FeatureView
from moorage.view.rows import agent_row
from moorage.view.slash import SlashCommand, SlashContext, say
from moorage.view.transcript import MAX_OUTPUT_CHARACTERS


async def _command(context: SlashContext) -> p.SlashResult:
    if context.text and context.can_open("session"):
        return p.SlashResult(switch_to=(await context.call(p.SessionFind(session_id=context.text))).id)
    if context.request.session_id is None:
        return say("This session has no child agents.")
    agents = (await context.call(p.AgentGraphQuery(session_id=context.session_id))).agents
    if agent := next((agent for agent in agents if agent.id == context.text), None):
        result = head_and_tail(agent.result, MAX_OUTPUT_CHARACTERS)
        return say(f"Agent {agent.name}: {agent.status}.", detail=result, format="markdown")
    options = []
    if (parent := (await context.status()).parent_id) and context.can_open("session"):
        options.append(p.SlashAction(label="↑ The session that started this one", line=f"/agents {parent}"))
    depths: dict[str, int] = {}
    for agent in agents:
        depth = depths[agent.id] = depths.get(agent.parent_id, -1) + 1
        detail = one_line(f"{agent.status}: {agent.result}" if agent.result else agent.status, SUMMARY_WIDTH)
        options.append(p.SlashAction(label="  " * depth + agent.name, line=f"/agents {agent.id}", detail=detail))
    if not options:
        return say("This session has no child agents.")
    return context.pick(p.Picker(title="Open an agent", options=tuple(options)))


class AgentView(FeatureView):
    commands = (SlashCommand("agents", "[AGENT]", "Open a child agent, or go back to its parent", _command),)

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if isinstance(event, AgentChanged) and (agent := event.agent).status not in ("pending", "stopping"):
            old = before.agents.get(agent.id)
            if old is None or old.status != agent.status:
                text = f"Agent {agent.name} ({agent.id}): {agent.status}"
                yield p.NoticeItem(text=text, topic="agents", is_minor=True)

    def panel(self, state: SessionState) -> p.Panel | None:
        if not state.agents:
            return None
        active = sum(agent.is_active for agent in state.agents.values())
        rows = tuple(map(agent_row, state.agents.values()))
        return p.Panel(id="agents", title="Agents", summary=count(active, "agent") if active else "", rows=rows)

    def activity(self, state: SessionState) -> Activity | None:
        active = sum(agent.is_active for agent in state.agents.values())
        return Activity(f"Waiting for {count(active, 'agent')}") if active else None
