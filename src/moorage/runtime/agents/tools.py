"""The tools with which an agent steers, awaits, lists and cancels its children."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.agents import Agent, AgentAssigned, AgentChanged
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import dollars, one_line
from moorage.core.values import MAX_TIMEOUT_SECONDS, Limits, Value
from moorage.runtime.agents import terms
from moorage.runtime.agents.tree import named, require_room
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.base import TITLE_WIDTH, CallContext, NoIntent, Plan, Result, Tool, Transaction, Transactional
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError


class SendArguments(Struct, frozen=True):
    agent: str
    message: Annotated[str, Meta(min_length=1)]


class AgentSend(Transactional[SendArguments]):
    name = "agent_send"
    style = CallStyle("Tell agent", is_quiet=True)
    for_children = "on_request"
    description = "Steer a child agent or, if it has ended, give it more work."
    group = "agents"

    def __init__(self, sessions: LoadedSessions) -> None:
        self._sessions = sessions

    async def prepare(self, arguments: SendArguments, call: CallContext) -> Plan[NoIntent]:
        if not named(call.state, arguments.agent).is_active:
            await require_room(self._sessions, await self._sessions.open(call.session_id))
        return await super().prepare(arguments, call)

    def title(self, arguments: SendArguments) -> str:
        return f"{arguments.agent} {arguments.message}"

    def decide(self, arguments: SendArguments, state: SessionState) -> Result:
        agent = named(state, arguments.agent)
        if agent.status == "stopping" or agent.parent_id != state.id:
            raise ToolError(f"{agent.name} is being stopped, or belongs to the session that this one was copied from")
        earlier = agent.earlier_patches + len(agent.patches)
        running = replace(agent, status="running", result="", patches=(), earlier_patches=earlier)
        again = [] if agent.is_active else [AgentChanged(agent=running)]
        assigned = AgentAssigned(agent_id=agent.id, message_id=new_id(), text=arguments.message, limits=Limits())
        return Result(f"Sent to {agent.name}.", events=[*again, assigned])


class WaitArguments(Struct, frozen=True):
    agents: Annotated[tuple[str, ...], Meta(description="Default: all")] = ()
    timeout_seconds: Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)] | None = None


class WaitIntent(Value, frozen=True):
    ids: tuple[str, ...]
    until: float | None


class AgentWait(Tool[WaitArguments, WaitIntent]):
    """A result that it returns is taken out of the inbox in the same commit, so the model reads it once."""

    name = "agent_wait"
    style = CallStyle("Wait for agents")
    for_children = "on_request"
    description = "Wait until child agents have ended, and get their results."
    only_waits = True
    group = "agents"

    def __init__(self, sessions: LoadedSessions) -> None:
        self._sessions = sessions

    async def prepare(self, arguments: WaitArguments, call: CallContext) -> Plan[WaitIntent]:
        state, now = call.state, (await self._sessions.open(call.session_id)).services.clock.now()
        unread = [agent for agent in state.agents.values() if agent.is_active or _unread_reports(state, agent)]
        agents = [named(state, name) for name in arguments.agents] or unread
        until = arguments.timeout_seconds and now + arguments.timeout_seconds
        title = one_line(", ".join(agent.name for agent in agents), TITLE_WIDTH)
        return Plan(title=title, intent=WaitIntent(tuple(dict.fromkeys(agent.id for agent in agents)), until))

    async def run(self, arguments: WaitArguments, intent: WaitIntent, call: CallContext) -> Transaction:
        session, state = await self._sessions.open(call.session_id), call.state

        async def until_ended() -> None:
            while any(state.agents[key].is_active for key in intent.ids) and not _is_steered(state):
                await session.changed()

        waits = [until_ended(), *([session.services.clock.sleep_until(intent.until)] if intent.until else [])]
        tasks = list(map(asyncio.create_task, waits))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

        def decide(state: SessionState) -> Result:
            agents = [state.agents[key] for key in intent.ids]
            unread = {key: state.queue[key].text for agent in agents for key in _unread_reports(state, agent)}
            others = [_status_line(agent) for agent in agents if agent.is_active or not _unread_reports(state, agent)]
            text = "\n\n".join([*unread.values(), *others]) or "No agent is at work."
            return Result(text, events=[ev.MessageWithdrawn(message_id=key) for key in unread])

        return decide


class ListArguments(Struct, frozen=True):
    agent: Annotated[str, Meta(description="Show this one's last result again")] = ""


class AgentList(Transactional[ListArguments]):
    name = "agent_list"
    style = CallStyle("Agents", is_quiet=True)
    for_children = "on_request"
    description = "List your child agents."
    group = "agents"

    def decide(self, arguments: ListArguments, state: SessionState) -> Result:
        if arguments.agent:
            agent = named(state, arguments.agent)
            return Result(_status_line(agent) if agent.is_active else terms.report(agent))
        return Result("\n".join(map(_status_line, state.agents.values())) or "You have no agents.")


class CancelArguments(Struct, frozen=True):
    agent: str


class AgentCancel(Transactional[CancelArguments]):
    name = "agent_cancel"
    style = CallStyle("Stop agent", is_quiet=True)
    for_children = "on_request"
    description = "Stop a child agent, and its own children."
    group = "agents"

    def title(self, arguments: CancelArguments) -> str:
        return arguments.agent

    def decide(self, arguments: CancelArguments, state: SessionState) -> Result:
        if not (agent := named(state, arguments.agent)).is_active:
            return Result(_status_line(agent))
        return Result(f"{agent.name} is being stopped.", events=[AgentChanged(agent=replace(agent, status="stopping"))])


def _unread_reports(state: SessionState, agent: Agent) -> list[str]:
    return [key for key in state.queue if key.startswith(terms.report_id(agent))]


def _is_steered(state: SessionState) -> bool:
    return any(message.steer and message.origin in ("user", "parent") for message in state.queue.values())


def _status_line(agent: Agent) -> str:
    place = agent.branch or agent.machine
    details = [agent.status, dollars(agent.cost) if agent.cost else "", f"on {place}" if place else ""]
    return f"{agent.name}: {', '.join(filter(None, details))}"
