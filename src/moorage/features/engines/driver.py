"""Drives a session's turn with its engine: records a prompt, and then follows it to its end.

The engine outlives the host, so a new host follows an open request like any other. The turn fails only if the engine is
gone too. What the engine had done by then is unknown, so the prompt is never sent again.
"""

import asyncio
import base64
import contextlib

import msgspec

from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.core import events as ev
from moorage.core.actions import Action, FollowEngine, RecordEvents, fail_turn, next_action
from moorage.core.commands import cancel_interactions
from moorage.core.compaction import summary_prompt
from moorage.core.errors import MoorageError
from moorage.core.history import InputEntry, RequestTarget, Step, repair, seq_of
from moorage.core.ids import new_id
from moorage.core.state import SessionState, Turn
from moorage.core.text import mask
from moorage.core.values import Failure
from moorage.features.engines.api import ENGINES, KNOWN_ENGINES, EngineAttached
from moorage.features.engines.client import EngineClient, EngineError, EngineRefusedError, EngineSessionOptions
from moorage.features.engines.follower import WINDOW, PromptFollower
from moorage.features.engines.pool import EnginePool
from moorage.features.engines.process import EngineLaunch, EngineProcess
from moorage.features.engines.recorder import UNKNOWN
from moorage.features.engines.state import EngineSlice
from moorage.features.engines.tool_bridge import ToolBridge
from moorage.features.worktrees.api import WorktreeService
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.session import Session
from moorage.runtime.warnings import warn
from moorage.store.attached_servers import AttachedServers
from moorage.store.packing import digest
from moorage.workspace.effects import Effects

RECAP_TOKENS = 30_000


class EngineDriver:
    def __init__(self, session: Session, engines: EnginePool, tool_bridge: ToolBridge) -> None:
        self._session, self._engines = session, engines
        self._tool_bridge = tool_bridge
        self._name = session.state.settings.engine or ""

    def next_action(self) -> Action | None:
        state = self._session.state
        if state.turn and state.turn.request:
            return FollowEngine()
        if state.turn and state.turn.calls:
            return RecordEvents(self._fail_lost_turn(state, state.turn))
        return next_action(state, self._session.services.clock.now(), ())

    async def ask(self) -> None:
        await (self._follow() if self._session.state.open_turn.request else self._record_prompt())

    async def _record_prompt(self) -> None:
        session = self._session
        for worktrees in session.services.providers(WorktreeService):
            if failure := await worktrees.set_up(session.state.id):
                await warn(session, {"set-up": failure})
        rewritten_seq = session.state.rewritten_seq
        for feature in session.services.features:
            await feature.before_request(session)
        if session.state.open_turn.ending or session.state.rewritten_seq != rewritten_seq:  # a prompt was refused
            return
        wanted = await self._new_client()
        client = await self._engines.acquire(session.state.id, wanted)
        client.process.secrets = secrets = wanted.process.secrets
        is_needed = False
        try:
            is_new = await self._attach(client, secrets)
            await warn(session, await client.configure(session.state.settings))
            checkpointing = session.services.feature(Checkpointing)
            await checkpointing.begin_turn(session)
            await checkpointing.open_window(session, WINDOW, Effects(), is_background=True)
            blocks = await self._blocks(client, is_new=is_new)
            body = msgspec.json.encode(m.PromptParams(client.state.session_id or "", prompt=blocks))
            client.save_handover()
            turn = session.state.open_turn
            events = self._request_events(client, body, is_new=is_new)
            is_needed = True  # a cancel does not stop the commit, and the turn's end closes an unused engine
            is_needed = await session.commit(lambda _: [] if turn.ending else events, request=body)
        except EngineError as error:
            raise MoorageError(error.code, mask(error.message, secrets)) from None
        finally:
            if not is_needed:
                self._engines.close_engine(session.state.id)

    def _request_events(self, client: EngineClient, body: bytes, *, is_new: bool) -> list[ev.Event]:
        """Record a new engine session together with its first prompt, which recaps the conversation."""
        state = self._session.state
        request = ev.ModelRequested(
            turn_id=state.open_turn.id,
            request_id=new_id(12),
            model=f"{client.name}/{'default' if state.settings.model == client.name else state.settings.model}",
            provider=client.name,
            kind="main",
            sha256=digest(body),
            size=len(body),
        )
        own_id = client.state.session_id or ""
        attached = EngineAttached(engine=client.name, engine_session_id=own_id, owner_id=state.id)
        return [attached, request] if is_new else [request]

    async def _follow(self) -> None:
        session, state, turn = self._session, self._session.state, self._session.state.open_turn
        assert turn.request is not None
        client, is_taken_over = self._engines.working.get(state.id), False
        if client is None:
            with contextlib.suppress(MoorageError):  # it may no longer be configured
                client = self._engines.working[state.id] = await self._new_client()
                is_taken_over = await client.take_over()
            if client is None or not is_taken_over:
                self._engines.close_engine(state.id)
                await session.commit(lambda state: self._fail_lost_turn(state, turn))
                return
        body = (await session.services.log.request(state.id, turn.request.seq)).body
        follower = PromptFollower(session, client, is_taken_over=is_taken_over)
        try:
            await follower.follow(body)
        except Exception:
            self._engines.close_engine(state.id)
            raise
        self._engines.keep_idle(state.id) if follower.is_answered else self._engines.close_engine(state.id)

    def _fail_lost_turn(self, state: SessionState, turn: Turn) -> list[ev.Event]:
        events = cancel_interactions(state)
        events += [
            ev.ToolFinished(turn_id=turn.id, call_id=key, name=held.call.name, status="unknown", text=UNKNOWN)
            for key, held in turn.calls.items()
        ]
        if turn.request:
            events.append(ev.ModelFinished(turn_id=turn.id, request_id=turn.request.request_id, status="aborted"))
        message = f"The engine {self._name} was lost in mid-turn. Send a message to reload it and go on."
        return [*events, *fail_turn(state, Failure(code="engine_died", message=message))]

    async def _new_client(self) -> EngineClient:
        state, connections = self._session.state, await self._session.connections()
        if (engine := (KNOWN_ENGINES | ENGINES.of(connections.config)).get(self._name)) is None:
            raise MoorageError("invalid_config", f"{connections.file} no longer has [engines.{self._name}].")
        environment = {**await self._session.environment(), "PWD": state.cwd, **engine.env}
        launch = EngineLaunch(command=engine.command, cwd=state.cwd, environment=environment)
        # The engine's `env` may hold keys that the session lacks.
        secrets = await self._session.services.secrets(environment, await self._session.secrets())
        process = EngineProcess(self._name, state.id, launch, self._session.services.relays, secrets)
        servers = await asyncio.to_thread(AttachedServers(self._session.services.root).get, state.id)
        servers += await self._tool_bridge.servers(self._session)
        options = EngineSessionOptions(modes=engine.modes, folders=state.settings.add_dirs, servers=servers)
        return EngineClient(self._name, process, options)

    async def _attach(self, client: EngineClient, secrets: list[str]) -> bool:
        """Open the engine's session, and return whether it is new. A fork or an undo needs a new one."""
        state, warnings = self._session.state, {}
        if not client.process.is_alive:
            await client.start()
        old = state.slice(EngineSlice).attached
        is_kept = old is not None and old.owner_id == state.id and old.seq > state.rewritten_seq
        if old and is_kept and client.state.session_id != old.engine_session_id:
            try:
                await client.reload(old.engine_session_id)
            except EngineRefusedError as error:
                warnings[f"engine {old.seq}"] = f"{mask(error.message, secrets)} It starts afresh, with a recap."
                is_kept = False
        if not is_kept:
            await client.begin()
        if state.settings.mode != "full" or state.settings.tools is not None:
            warnings["engine"] = (
                f"The engine {self._name} has its own tools, and runs outside Moorage's sandbox. "
                "The mode and the rules hold for what it asks permission for."
            )
        if untrusted := (await self._session.connections()).untrusted:
            warnings["untrusted"] = f"{untrusted} is not in use. Read it, and run `moorage trust` to use it."
        await warn(self._session, warnings)
        return not is_kept

    async def _blocks(self, client: EngineClient, *, is_new: bool) -> tuple[u.Block, ...]:
        """Return the messages that the engine has not been sent. A new engine session first gets a recap."""
        state = self._session.state
        last = state.last_request_seq or 0
        sent = [entry for entry in state.history if isinstance(entry, Step) or seq_of(entry) < last]
        blocks: list[u.Block] = [u.Text(f"{state.settings.prompt}\n\n")] if is_new and state.settings.prompt else []
        if is_new and sent:
            recap = await asyncio.to_thread(summary_prompt, sent, RECAP_TOKENS)
            lead = "The conversation so far, with you as the engineer. Its calls were made, so do not repeat them."
            blocks.append(u.Text(f"<host-notice>{lead}\n\n{recap}</host-notice>\n\n"))
        for number, entry in enumerate(state.history[len(sent) :]):
            if isinstance(said := repair(entry, RequestTarget(self._name, client.sees_images)), InputEntry):
                blocks.append(u.Text(f"\n\n{said.text}" if number else said.text))
                for image in said.images:
                    data = base64.b64encode(await self._session.load_blob(image.blob)).decode()
                    blocks.append(u.ImageContent(data=data, mime_type=image.media_type))
        return tuple(blocks)
