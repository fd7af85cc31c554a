"""Starts, steers and stops a parent's children as its log says, and records their progress in that log.

Each step is safe to repeat: a child's id and its messages' ids were committed first, in the parent. A result enters
the parent's inbox in the commit that marks the child as ended, so it arrives once.
"""

import asyncio
import contextlib

from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.actions import cost_limit_reason
from moorage.core.agents import Agent, AgentAssigned, AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.values import MODES, Interaction, Message
from moorage.protocol.base import Done
from moorage.runtime.agents import terms
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.protocols import PlacementProvider, WorktreeProvider
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.store.database import StoreError
from moorage.workspace.errors import ToolError


class Supervisor:
    def __init__(self, parent: Session, sessions: LoadedSessions) -> None:
        self._parent, self._sessions, self._services = parent, sessions, parent.services
        self._state = parent.state

    async def run(self) -> None:
        if any(asked.kind == "resume" for asked in self._state.interactions.values()):
            return
        await asyncio.gather(*(self._supervise(agent) for agent in self._state.agents.values() if agent.is_active))
        await self._relay()

    async def _supervise(self, agent: Agent) -> None:
        assigned = self._state.assigned.get(agent.id, ())
        try:
            if agent.status == "stopping":
                await self._stop(agent, assigned)
            elif agent.status == "pending":
                await self._start(agent, assigned)
            else:
                await self._follow(agent, assigned)
        except StoreError:
            raise
        except (MoorageError, ToolError) as error:
            status = "cancelled" if agent.status == "stopping" else "failed"  # only a failure is reported
            await self._record(agent, assigned, replace(agent, status=status, result=str(error)))

    async def _start(self, agent: Agent, assigned: tuple[AgentAssigned, ...]) -> None:
        earlier = [self._state.agents[key] for key in agent.after]
        if lost := next((other for other in earlier if other.status in ("failed", "cancelled")), None):
            why = f"It never began, since {lost.name}, which it came after, did not complete."
            await self._record(agent, assigned, replace(agent, status="cancelled", result=why))
        elif not any(other.is_active for other in earlier):
            first, cwd, running = assigned[0], self._state.cwd, replace(agent, status="running")
            assert first.settings is not None, "an agent's first assignment has its settings"
            if first.in_worktree:
                cwd, running = await self._services.provider(WorktreeProvider).worktree_for_agent(running, cwd)
            if not await self._services.index.has(agent.id):
                created = ev.SessionCreated(
                    cwd=cwd, settings=first.settings, parent_id=self._state.id, title=agent.name
                )
                await self._sessions.create(agent.id, created, await self._parent.own_environment())
            await self._record(agent, assigned, running)

    async def _follow(self, agent: Agent, assigned: tuple[AgentAssigned, ...]) -> None:
        if not (self._sessions.loaded(agent.id) or await self._services.index.has(agent.id)):
            raise ToolError("It never began, or it has been deleted. Spawn another.")
        child = await self._sessions.open(agent.id)
        if MODES.index(child.state.settings.mode) > MODES.index(mode := self._state.settings.mode):
            await child.commit(lambda state: commands.configure(state, replace(state.settings, mode=mode)))
        if not set(self._state.settings.deny) <= set(child.state.settings.deny):
            await child.commit(self._pass_on_deny_rules)
        for assignment in assigned:
            await self._deliver(child, agent, assignment)
        is_over_budget = cost_limit_reason(self._state.allowance) and not agent.is_for_user
        if is_over_budget or child.state.status == "idle":
            await _stop_child(child)  # an agent's background commands end with it
        seen = replace(agent, cost=child.state.cost, tokens=child.state.tokens)
        if child.state.status == "idle":
            patches, patch_problem = self._patches_of(child.state)
            status, result = terms.result_of(child.state, patch_problem)
            patches = patches[agent.earlier_patches :]  # one for each turn, and it may have had several
            await self._record(agent, assigned, replace(seen, status=status, result=result, patches=patches))
        elif seen != agent and self._has_budget():
            await self._record(agent, assigned, seen)

    def _patches_of(self, child: SessionState) -> tuple[tuple[str, ...], str]:
        if child.settings.placement is None:
            return (), ""
        return self._services.provider(PlacementProvider).remote_patches(child)

    def _pass_on_deny_rules(self, child: SessionState) -> list[ev.Event]:
        deny = tuple(dict.fromkeys([*child.settings.deny, *self._state.settings.deny]))
        return commands.configure(child, replace(child.settings, deny=deny))

    async def _deliver(self, child: Session, agent: Agent, assignment: AgentAssigned) -> None:
        key = assignment.message_id
        if child.state.turn_info(key) or await self._services.log.receipt(key):
            return
        earlier = [self._state.agents[other] for other in agent.after if assignment.settings]
        now = self._services.clock.now()
        message = Message(
            id=key,
            text=terms.with_results(assignment.text, earlier),
            steer=True,
            origin="parent",
            limits=assignment.limits if agent.is_for_user else terms.within(self._state, assignment.limits, now),
        )
        await child.command(IdempotencyKey(key, b""), lambda state: (commands.send(state, message), Done()))

    async def _stop(self, agent: Agent, assigned: tuple[AgentAssigned, ...]) -> None:
        ended = replace(agent, status="cancelled", result="")
        if await self._services.index.has(agent.id):
            await _stop_child(child := await self._sessions.open(agent.id))
            if child.state.status != "idle":
                return
            ended = replace(ended, cost=child.state.cost, tokens=child.state.tokens)
        await self._record(agent, assigned, ended)

    def _has_budget(self) -> bool:
        """Without a budget, a child's cost is recorded only when it ends."""
        state = self._state
        feature_has_one = any(part.has_budget for part in state.slices.values())
        return bool(state.allowance.limits.max_cost or feature_has_one or state.parent_id)

    async def _record(self, old: Agent, assigned: tuple[AgentAssigned, ...], new: Agent) -> None:
        """Records nothing if the parent changed the agent meanwhile, since that commit runs the supervisor again."""

        def decide(state: SessionState) -> list[ev.Event]:
            if (state.agents[old.id], state.assigned.get(old.id, ())) != (old, assigned):
                return []
            if new.is_active or new.is_for_user or old.status == "stopping":
                return [AgentChanged(agent=new)]
            report = Message(id=terms.report_id(new) + new_id(6), text=terms.report(new), steer=True, origin="agent")
            return [AgentChanged(agent=new), *commands.send(state, report)]

        await self._parent.commit(decide)

    async def _relay(self) -> None:
        """Copies the children's open interactions into the parent."""
        children: dict[str, Session] = {}
        for agent in list(self._state.agents.values()):
            with contextlib.suppress(MoorageError):
                if agent.parent_id == self._state.id and (agent.status == "running" or self._sessions.loaded(agent.id)):
                    children[agent.name] = await self._sessions.open(agent.id)

        def decide(state: SessionState) -> list[ev.Event]:
            wanted: dict[str, Interaction] = {
                asked.id: replace(asked, agent=asked.agent or name)
                for name, child in children.items()
                for asked in (*child.state.interactions.values(), *child.state.relayed.values())
            }
            return [
                *(ev.InteractionClosed(interaction_id=key, answer=None) for key in state.relayed if key not in wanted),
                *(ev.InteractionOpened(interaction=asked) for key, asked in wanted.items() if key not in state.relayed),
            ]

        await self._parent.commit(decide)


async def _stop_child(child: Session) -> None:
    def decide(state: SessionState) -> list[ev.Event]:
        events = commands.stop(state, None, withdraw_queued=True)
        is_repeat = all(isinstance(event, ev.WorkStopped) for event in events) and state.is_winding_down
        return [] if is_repeat else events

    await child.commit(decide)
