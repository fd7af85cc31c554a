"""The `agent_spawn` tool. A child gets no tool, mode or budget that its parent does not have."""

import re
from itertools import count
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.agents import Agent, AgentAssigned, AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.permissions import Access
from moorage.core.state import SessionState
from moorage.core.text import mask, one_line
from moorage.core.values import MODES, Limits, Mode, Settings, Value
from moorage.protocol.sessions import SessionCreate
from moorage.runtime.agents import terms
from moorage.runtime.agents.presets import Preset, presets_of
from moorage.runtime.agents.tool_selection import tools_for_child
from moorage.runtime.agents.tree import ancestors, named, require_room
from moorage.runtime.model_names import resolve_model_name
from moorage.runtime.protocols import PlacementProvider
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import choose_settings
from moorage.runtime.warnings import warn
from moorage.tools.base import TITLE_WIDTH, CallContext, Plan, Result, Tool, Transaction
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError

MAX_DEPTH = 3
MAX_CHILDREN = 1000

_ROLE = (
    "Another agent gave you this task, and sees nothing of your work but your last message. Make that a full "
    "report. Your background commands end when you finish."
)
_COMMIT = "Commit your changes before you finish: that agent gets only your branch."

# Other agents have these without any file, so commands that were written for them may name one.
_BUILT_IN_PRESETS = {"general-purpose": Preset(), **dict.fromkeys(("explore", "plan"), Preset(mode="read-only"))}

_ToolNames = Annotated[tuple[str, ...], Meta(description="Default: the file and shell tools")]


class SpawnArguments(Struct, frozen=True):
    prompt: Annotated[str, Meta(min_length=1, description="The whole task: it sees nothing else")]
    name: Annotated[str, Meta(max_length=200)] = ""
    preset: str = ""
    tools: _ToolNames | None = None
    model: Annotated[str, Meta(description="connection/model")] = ""
    engine: Annotated[str, Meta(description="An outside agent")] = ""
    mode: Mode | None = None
    after: Annotated[tuple[str, ...], Meta(description="Agents whose results it waits for")] = ()
    worktree: Annotated[bool, Meta(description="Work on a branch of its own")] = False
    machine: Annotated[str, Meta(description="A linked machine: you get a patch")] = ""
    path: Annotated[str, Meta(description="A folder there")] = ""
    uncommitted: Annotated[bool, Meta(description="Send your changes there")] = True
    max_steps: Annotated[int, Meta(ge=1)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None


class SpawnIntent(Value, frozen=True):
    id: str
    settings: Settings
    max_steps: int | None = None  # these two may come from the preset
    in_worktree: bool = False


class AgentSpawn(Tool[SpawnArguments, SpawnIntent]):
    name = "agent_spawn"
    style = CallStyle("New agent", is_quiet=True)
    description = "Start a child agent, which works while you go on. Its result comes as a notice."
    group = "agents"
    needs_loading = False

    def __init__(self, sessions: LoadedSessions) -> None:
        self._sessions = sessions

    async def prepare(self, arguments: SpawnArguments, call: CallContext) -> Plan[SpawnIntent]:
        parent = await self._sessions.open(call.session_id)
        preset, arguments = await _with_preset(parent, arguments)
        if len(await ancestors(self._sessions, parent)) >= MAX_DEPTH:
            raise ToolError(f"agents may be {MAX_DEPTH} levels deep. Do this yourself")
        await require_room(self._sessions, parent)
        if arguments.path and not arguments.machine:
            raise ToolError("`path` is a folder on another machine, so it needs `machine`")
        if arguments.worktree and not arguments.machine and call.guard.mode == "read-only":
            raise ToolError("the session is in read-only mode, so it cannot make a worktree")
        settings = await _settings(parent, arguments, preset)
        beyond = f"The outside agent {settings.engine} runs with no sandbox."
        return Plan(
            title=one_line(
                ": ".join(filter(None, [arguments.name or arguments.preset, arguments.prompt])), TITLE_WIDTH
            ),
            intent=SpawnIntent(new_id(), settings, arguments.max_steps, arguments.worktree),
            access=Access("command", beyond=beyond) if settings.engine else None,
            detail=arguments.prompt,
        )

    async def run(self, arguments: SpawnArguments, intent: SpawnIntent, call: CallContext) -> Transaction:
        now = (await self._sessions.open(call.session_id)).services.clock.now()

        limits = Limits(max_steps=arguments.max_steps or intent.max_steps, max_cost=arguments.max_cost)

        def decide(state: SessionState) -> Result:
            if len(state.agents) >= MAX_CHILDREN:
                raise ToolError(f"a session may have {MAX_CHILDREN:,} agents in all")
            agent = Agent(
                id=intent.id,
                parent_id=state.id,
                name=_free_name(state, arguments.name or arguments.preset),
                call_id=call.id,
                machine=place.label if (place := intent.settings.placement) else None,
                after=tuple(dict.fromkeys(named(state, name).id for name in arguments.after)),
            )
            assigned = AgentAssigned(
                agent_id=agent.id,
                message_id=new_id(),
                text=arguments.prompt,
                limits=terms.within(state, limits, now),
                settings=intent.settings,
                in_worktree=(arguments.worktree or intent.in_worktree) and not place,
            )
            text = f"Started agent {agent.name} ({agent.id}). Go on, call agent_wait, or end your turn: it wakes you."
            return Result(text, loaded=self.group, events=[AgentChanged(agent=agent), assigned])

        return decide


async def _with_preset(parent: Session, arguments: SpawnArguments) -> tuple[Preset, SpawnArguments]:
    """Return the preset, and the arguments with its defaults. It can lower the child's mode, but never raise it."""
    if not (name := arguments.preset.lower()):
        return Preset(), arguments
    presets = (await presets_of(parent)).by_name
    if (preset := presets.get(name) or _BUILT_IN_PRESETS.get(name)) is None:
        raise ToolError(f"there is no such preset. The presets are: {', '.join(presets) or 'none'}")
    mode = arguments.mode
    if (
        preset.mode
        and preset.mode != "auto"
        and MODES.index(preset.mode) < MODES.index(mode or parent.state.settings.mode)
    ):
        mode = preset.mode
    max_steps = arguments.max_steps or preset.max_steps
    return preset, replace(arguments, mode=mode, max_steps=max_steps, worktree=arguments.worktree or preset.in_worktree)


async def _preset_model(parent: Session, preset: Preset) -> str | None:
    if not preset.model:
        return None
    try:
        return resolve_model_name(preset.model, parent.state.settings.model, await parent.connections())
    except MoorageError as error:
        if "/" in preset.model:
            raise
        text = f"The agent in {preset.source} runs on its parent's model, and not on {preset.model}. {error.message}"
        await warn(parent, {f"model {preset.model}": text})
        return None


async def _settings(parent: Session, arguments: SpawnArguments, preset: Preset) -> Settings:
    own = parent.state.settings
    if MODES.index(arguments.mode or own.mode) > MODES.index(own.mode):
        raise ToolError(f"a child cannot go above your own mode, which is {own.mode}")
    chosen = await (
        _remote_settings(parent, arguments) if arguments.machine else _local_settings(parent, arguments, preset)
    )
    tools = await tools_for_child(parent, arguments.tools, preset)
    has_branch = arguments.worktree and not arguments.machine
    parts = [mask(preset.prompt, await parent.secrets()), _ROLE, _COMMIT if has_branch else ""]
    prompt = "\n\n".join(filter(None, parts))
    chosen = replace(chosen, allow=own.allow, deny=own.deny, preset=arguments.preset.lower())
    return replace(chosen, tools=tools, add_dirs=own.add_dirs, prompt=prompt, origin=own.origin)


async def _local_settings(parent: Session, arguments: SpawnArguments, preset: Preset) -> Settings:
    """An engine's child runs on the configured model, unless it is given an engine too."""
    own, cwd = parent.state.settings, parent.state.cwd
    model = arguments.model or (None if arguments.engine else await _preset_model(parent, preset))
    chosen = SessionCreate(
        cwd=cwd, model=model, mode=arguments.mode or own.mode, engine=arguments.engine or None, effort=preset.effort
    )
    inherited = None if arguments.engine or own.engine else own
    return await choose_settings(parent.services, cwd, await parent.own_environment(), inherited, chosen)


async def _remote_settings(parent: Session, arguments: SpawnArguments) -> Settings:
    if origin := parent.state.settings.origin:
        raise ToolError(f"capability_denied: the link from {origin.label} started this work, so it may use no other")
    if parent.state.settings.deny:
        raise ToolError("this session has deny rules of its own, which would not hold on another machine")
    if arguments.engine:
        raise ToolError("an agent on another machine runs on that machine's models. Leave out `engine`")
    return await parent.services.provider(PlacementProvider).remote_settings(
        arguments.machine,
        parent.state.cwd,
        arguments.mode or parent.state.settings.mode,
        path=arguments.path,
        in_worktree=arguments.worktree,
        with_changes=arguments.uncommitted,
        model=arguments.model,
    )


def _free_name(state: SessionState, wanted: str) -> str:
    stem = re.sub(r"[^\w.-]+", "-", wanted).strip("-.")[:40] or "agent"
    taken = {agent.name.lower() for agent in state.agents.values()}
    names = (stem if number == 1 and wanted else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name.lower() not in taken)
