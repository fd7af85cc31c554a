"""The `Feature` that offers the agent tools, and runs a supervisor whenever a parent or its child changes."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from moorage.config.other_agents import SetupItem, not_honoured
from moorage.core import events as ev
from moorage.core.agents import AgentAssigned, AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.values import MODES, FeatureEvent
from moorage.protocol.frames import GraphFrame
from moorage.protocol.sessions import AgentGraph, AgentGraphQuery
from moorage.runtime.agents.presets import describe_presets, presets_of
from moorage.runtime.agents.spawning import AgentSpawn
from moorage.runtime.agents.supervision import Supervisor
from moorage.runtime.agents.tools import AgentCancel, AgentList, AgentSend, AgentWait
from moorage.runtime.agents.tree import ancestors, descendants
from moorage.runtime.agents.view import AgentView
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import handles
from moorage.runtime.session import Session
from moorage.tools.base import AnyTool

# The events after which the supervisor runs, by whether the child or the parent committed them.
_IN_EITHER = (AgentChanged, FeatureEvent, ev.ModelFinished, ev.InteractionClosed)
_IN_CHILD = (*_IN_EITHER, ev.TurnEnded, ev.InteractionOpened, ev.MessageWithdrawn)
_IN_PARENT = (*_IN_EITHER, AgentAssigned, ev.SessionConfigured)


class Agents(Feature):
    def view(self) -> AgentView:
        return AgentView()

    def tools(self) -> Sequence[AnyTool]:
        sessions = self.sessions
        return [AgentSpawn(sessions), AgentSend(sessions), AgentWait(sessions), AgentList(), AgentCancel()]

    async def prompt_parts(self, session: Session) -> PromptParts:
        exact = session.state.settings.tools
        if exact is not None and AgentSpawn.name not in exact:
            return PromptParts()
        found = await presets_of(session)
        warnings = {f"preset {path}": problem for path, problem in found.problems.items()}
        return PromptParts(sections=[describe_presets(found, await session.secrets())], warnings=warnings)

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        found = await presets_of(session)
        of_features = {key for feature in self.services.providers(Feature) for key in feature.preset_fields}
        items = [SetupItem(path, problem=problem) for path, problem in found.problems.items()]
        for name, preset in found.by_name.items():
            items.append(SetupItem(preset.source, "agent", name))
            items += not_honoured(preset.source, [key for key in preset.unused if key not in of_features])
        return items

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ev.WorkStopped):
            working = [agent for agent in after.agents.values() if agent.status in ("pending", "running")]
            return [AgentChanged(agent=replace(agent, status="stopping")) for agent in working]
        if isinstance(event, ev.SessionConfigured) and after.parent_id:
            highest = (await self.sessions.open(after.parent_id)).state.settings.mode
            if MODES.index(event.settings.mode) > MODES.index(highest):
                raise MoorageError("forbidden", f"A child agent cannot go above its parent's mode, which is {highest}.")
        return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        if state.parent_id and (not events or any(isinstance(event, _IN_CHILD) for event in events)):
            self.run_in_background(state.parent_id, partial(self._supervise, state.parent_id))
        is_parent = state.has_agents or state.relayed
        if is_parent and (not events or any(isinstance(event, _IN_PARENT) for event in events)):
            self.run_in_background(state.id, partial(self._supervise, state.id))
        for event in events:
            if isinstance(event, AgentChanged):
                self.run_in_background((state.id, event.agent.id), partial(self._announce, session, event.agent.id))

    async def _supervise(self, parent_id: str) -> None:
        await Supervisor(await self.sessions.open(parent_id), self.sessions).run()

    async def _announce(self, parent: Session, agent_id: str) -> None:
        for session in [parent, *await ancestors(self.sessions, parent)]:
            session.feed.broadcast(GraphFrame, agent=parent.state.agents[agent_id])

    @handles(AgentGraphQuery)
    async def _query_graph(self, request: AgentGraphQuery) -> AgentGraph:
        return AgentGraph(agents=tuple(await descendants(self.sessions, await self.sessions.open(request.session_id))))
