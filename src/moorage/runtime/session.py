"""A session: its journal, what it looks up once a turn, and the features' say in it."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from moorage.config.connections import Connections
from moorage.config.table import ConfigTable
from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.commands import close_side_requests
from moorage.core.credentials import longest_first
from moorage.core.errors import MoorageError
from moorage.core.permissions import Decision
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import clean, mask
from moorage.core.values import STOPPED, Settings
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.guards import SandboxContext, build_guard, find_sandbox_context
from moorage.runtime.journal import Journal
from moorage.runtime.secrets import FileSecrets
from moorage.runtime.services import Services
from moorage.tools import programs
from moorage.tools.base import AnyTool, CallContext, Plan, Result
from moorage.tools.guard import Guard
from moorage.tools.toolbox import TurnTools

WIND_DOWN_SECONDS = 10
PAGE_BYTES = 1 << 20

R = TypeVar("R")

log = logging.getLogger(__name__)


class Session(Journal):
    def __init__(self, state: SessionState, services: Services) -> None:
        super().__init__(state, services)
        self.calls_to_finish: set[str] = set()  # those that a restart waits for
        self._environment: dict[str, str] | None = None
        self._added_variables: dict[str, str] = {}
        self._connections: Connections | None = None
        self._surveyed: tuple[Settings, SandboxContext] | None = None
        self._secrets: list[str] | None = None
        self._secrets_for: str | None = None  # the call before which the files were last looked at
        self._keys: list[str] = []
        self._file_secrets = FileSecrets(services.root, state.id)
        self._this_turn: dict[Hashable, Any] = {}
        self._interrupted = list(state.side_requests.values())  # an earlier host sent these

    @classmethod
    def unstored(cls, cwd: str, environment: Mapping[str, str], services: Services) -> "Session":
        """A session that only looks things up. Nothing may be committed to it."""
        created = ev.SessionCreated(cwd=cwd, settings=Settings(model="", mode="auto"))
        session = cls(SessionState.begin("unstored", created), services)
        session._environment = dict(environment)
        return session

    async def reactions(self, after: SessionState, event: ev.Event, add: Callable[[Sequence[ev.Event]], None]) -> None:
        for part in after.running_slices if isinstance(event, ev.WorkStopped) else ():
            add(part.on_stop(after, STOPPED))
        for feature in self.services.features:
            if more := await feature.before_commit(self, after, event):
                add(more)

    def after_commit(self, events: Sequence[ev.Event] = ()) -> None:
        if any(isinstance(event, ev.TurnStarted) for event in events):
            self._connections = self._secrets = self._surveyed = None
            self._this_turn = {}
        if self._interrupted:
            self.services.activity.run_in_background(self, self._close_interrupted, busy=True)
        for feature in self.services.features:
            try:
                feature.after_commit(self, events)
            except Exception:  # the commit is stored, so a faulty plug-in must not make it look failed
                log.exception("%s failed after a commit to session %s", type(feature).__name__, self.state.id)

    async def _close_interrupted(self) -> None:
        def decide(state: SessionState) -> list[ev.Event]:
            still_open = [sent for sent in self._interrupted if sent.request_id in state.side_requests]
            return close_side_requests(still_open, "interrupted")

        await self.commit(decide)
        self._interrupted = []

    async def wound_down(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self.services.activity.is_draining else WIND_DOWN_SECONDS):
                while self.state.is_winding_down:
                    await self.changed()

    async def environment(self) -> dict[str, str]:
        """What commands get: the client's variables, and those that other agents' settings add."""
        if self.state.turn and self._connections is None:
            with contextlib.suppress(MoorageError):  # a broken configuration fails the turn elsewhere
                await self.connections()
        own = await self.own_environment()
        return own | self._added_variables if self._added_variables else own

    async def own_environment(self) -> dict[str, str]:
        """The client's variables, which are stored, and passed on to forks and child agents."""
        if self._environment is None:
            loaded = await self.services.environments.load(self.state.id)
            self._environment = loaded if self._environment is None else self._environment
        return self._environment

    async def connections(self) -> Connections:
        """Read once a turn, so that edits apply from the next."""
        if self._connections is None or self.state.turn is None:
            connections = await self.services.connections(await self.own_environment(), self.state.cwd)
            if connections.others.variables != self._added_variables:
                self._added_variables, self._secrets = connections.others.variables, None
            if self.state.turn is None:
                return connections
            self._connections = connections
        return self._connections

    async def config(self, table: ConfigTable[R]) -> R:
        """A feature's settings, with those of a trusted project."""
        return table.of((await self.connections()).config)

    async def secrets(self, *, look_again: bool = False) -> list[str]:
        """What to mask in whatever is logged or shown. Files are looked at before each call, the rest once a turn."""
        calls = [opened.call for opened in self.state.turn.calls.values()] if self.state.turn else []
        if self._secrets is not None and not look_again and (not calls or calls[0].id == self._secrets_for):
            return self._secrets
        environment, keys = await self.environment(), self._keys
        if is_new := self._secrets is None:
            keys = self._keys = await self.services.secrets(environment, (await self.variables()).values())
        folders, arguments = (self.state.cwd, *self.state.settings.add_dirs), " ".join(c.arguments for c in calls)
        find = partial(self._file_secrets.find, folders, environment.get("HOME", ""), arguments, search=is_new)
        self._secrets = longest_first([*keys, *await asyncio.to_thread(find)])
        self._secrets_for = calls[0].id if calls else None
        return self._secrets

    async def variables(self) -> Mapping[str, str]:
        async def gather() -> Mapping[str, str]:
            return {name: value for f in self.services.features for name, value in (await f.variables(self)).items()}

        return await self.once_a_turn("variables", gather)

    def reread_rules(self) -> None:
        self._connections = self._surveyed = None

    def reread_secrets(self) -> None:
        self._secrets = None
        self._this_turn.pop("variables", None)

    async def once_a_turn(self, key: Hashable, compute: Callable[[], Awaitable[R]]) -> R:
        """Its first result is kept until the next turn begins."""
        kept = self._this_turn
        result: R = kept[key] if key in kept else kept.setdefault(key, await compute())
        return result

    async def prompt_parts(self) -> list[PromptParts]:
        async def gather() -> list[PromptParts]:
            return [await feature.prompt_parts(self) for feature in self.services.features]

        return await self.once_a_turn("prompt_parts", gather)

    async def turn_tools(self) -> TurnTools:
        async def make() -> TurnTools:
            prompt_parts = await self.prompt_parts()
            groups = [group for part in prompt_parts for group in part.groups]
            return TurnTools(self.services.toolbox, groups, {name for part in prompt_parts for name in part.withheld})

        return await self.once_a_turn("turn_tools", make)

    async def tool(self, name: str) -> AnyTool | None:
        if own := self.services.toolbox.find(name):
            return own
        offered = await (await self.turn_tools()).tools(self.state.settings, self.state.loaded_groups)
        return next((tool for tool in offered if tool.name == name), None)

    async def before_call(self, call: CallContext, plan: Plan[Any]) -> str | None:
        for feature in self.services.features:
            if refusal := await feature.before_call(self, call, plan):
                return refusal
        return None

    async def before_approval(self, call: CallContext, plan: Plan[Any], asking: Decision) -> Decision:
        """One feature's refusal wins over another's approval."""
        answers = [await feature.before_approval(self, call, plan) for feature in self.services.features]
        return min(filter(None, answers), key=lambda answer: answer.action != "refuse", default=asking)

    async def before_command(self, key: str, command: str) -> str | None:
        for feature in self.services.features:
            if refusal := await feature.before_command(self, key, command):
                return refusal
        return None

    async def after_call(self, call: CallContext, result: Result) -> str:
        return "\n".join(filter(None, [await f.after_call(self, call, result) for f in self.services.features]))

    async def set_environment(self, environment: dict[str, str]) -> None:
        if environment != self._environment:
            await self.services.environments.save(self.state.id, environment)
            self._environment = environment

    async def guard(self) -> Guard:
        connections = await self.connections()
        while self._surveyed is None or self._surveyed[0] != self.state.settings:
            settings = self.state.settings
            features = () if settings.mode == "full" else self.services.features
            guarded = [path for feature in features for path in await feature.guarded_paths(self)]
            context = await find_sandbox_context(self.services, self.state, await self.environment(), guarded)
            self._surveyed = (settings, context)
        return build_guard(self.state, self._surveyed[1], connections)

    async def mask(self, text: str) -> str:
        return mask(clean(text), await self.secrets())

    async def warn(self, topic: str, text: str) -> None:
        warning = ev.HostWarning(topic=topic, text=await self.mask(text))
        await self.commit(lambda state: [] if topic in state.warned else [warning])

    async def denies(self, family: str) -> bool:
        return (await self.guard()).rules.denying([Subject(family, "")]) is not None

    async def find_programs(self, names: Sequence[str]) -> dict[str, str]:
        return await asyncio.to_thread(programs.find, names, await self.guard(), await self.environment())

    async def start_program(self, command: Sequence[str], variables: Mapping[str, str]) -> programs.Program:
        guard, environment = await self.guard(), await self.environment()
        return await programs.start(self.services.sandboxes, self.state.id, guard, command, environment, variables)

    async def events_after(self, seq: int) -> list[ev.Event]:
        if seq >= self.stored_seq:
            return []
        return list(map(decode_event, await self.services.log.read(self.state.id, seq, self.stored_seq, PAGE_BYTES)))

    async def load_blob(self, name: str) -> bytes:
        return await self.services.log.blob(name)

    def show(self, stream_id: str, channel: str, text: str) -> None:
        self.feed.show(stream_id, channel, mask(text, self._secrets or ()) if channel == "output" else text)
