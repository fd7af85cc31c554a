"""The methods by which the host calls a feature. `Feature` inherits them, and each does nothing until overridden."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from moorage.config.other_agents import SetupItem
from moorage.config.project import ProjectFile
from moorage.core.actions import Action
from moorage.core.events import Event
from moorage.core.permissions import Decision
from moorage.core.state import SessionState
from moorage.core.values import ToolCall
from moorage.protocol.base import Operation
from moorage.protocol.host import Finding
from moorage.runtime.handlers import AccessCheck, ClientConnection, OperationHandler, handlers_of
from moorage.store.projects import ProjectRecord
from moorage.tools.base import AnyTool, CallContext, Plan, Result, ToolGroup
from moorage.view.feature import FeatureView

S = TypeVar("S")  # `Session`, which calls these methods and so cannot be imported here


class PromptParts(Struct, frozen=True, kw_only=True):
    """A feature's part in one turn. `sections` join the system prompt, and `groups` the catalog of tools.

    `withheld` names own tools that are not offered. The user is shown each topic of `warnings` once.
    """

    sections: Sequence[str] = ()
    groups: Sequence[ToolGroup] = ()
    withheld: Sequence[str] = ()
    warnings: Mapping[str, str] = {}


class Driver(Protocol):
    """What takes a session's turns forward: the model, or an outside agent."""

    def next_action(self) -> Action | None: ...

    async def ask(self) -> None: ...


class FeatureCallbacks(Generic[S]):
    def tools(self) -> Sequence[AnyTool]:
        return ()

    def view(self) -> FeatureView | None:
        """Its items, panel and slash commands."""
        return None

    def handlers(self) -> Sequence[OperationHandler]:
        """Its methods that are marked with `@handles`. Override this to add `handlers_of` another object."""
        return handlers_of(self)

    async def check_access(self, operation: Operation[Any], check: AccessCheck) -> Operation[Any]:
        """Checks an operation of its own that is `checked_by_feature`. Returns it, with what was checked written in."""
        check.require("full", operation.operation)
        return operation

    def receive(self, peer: ClientConnection, frame: dict[str, Any]) -> bool:
        """Takes a client's frame that has a `kind`. False if it is not this feature's."""
        return False

    def peer_left(self, peer: ClientConnection) -> None:
        pass

    async def recover(self) -> None:
        """The host is about to take up the open work."""

    async def start(self) -> None:
        """The host has taken up the open work."""

    async def close(self) -> None:
        """The host is about to exit."""

    async def before_fork(self, source: SessionState, fork: SessionState) -> None:
        """A fork that works in the same folder as its source is about to be stored."""

    async def forget(self, session_id: str) -> None:
        """The session has been deleted."""

    async def pairings_revoked(self, pairing_ids: Collection[str], reason: str) -> None:
        """Stop the work that these remote callers started outside any session."""

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        """Return the project's files that the feature uses only once the user trusts them. Runs in a thread."""
        return ()

    def on_trust(self, project: ProjectRecord, top: Path, files: Sequence[ProjectFile]) -> ProjectRecord:
        """Add to the record of a project whose `files` the user has just trusted. Runs in a thread."""
        return project

    async def group_names(self, session: S) -> Collection[str]:
        """Return the names of the tool groups that the feature gives this session, which no client may take."""
        return ()

    def driver(self, session: S) -> Driver | None:
        return None

    async def prompt_parts(self, session: S) -> PromptParts:
        """Once a turn, before its first request."""
        return PromptParts()

    async def setup(self, session: S) -> Sequence[SetupItem]:
        """What it finds in the user's and the project's files. For `moorage doctor` the session is not stored."""
        return ()

    async def findings(self, session: S) -> Sequence[Finding]:
        """Its lines in `moorage doctor`. The session is one that would start in the user's folder."""
        return ()

    async def model_for_turn(self, session: S) -> str | None:
        """A model that takes the place of the session's for the open turn."""
        return None

    async def before_request(self, session: S) -> None:
        """Before each request and its notices. It may commit, and so end the turn or withdraw a prompt."""

    async def before_compaction(self, session: S) -> None:
        """The history is about to be summarised. After a crash or a failed request it is called again."""

    async def notices(self, session: S) -> Mapping[str, str]:
        """Before each request: notices by topic. One is appended unless the history ends that topic with it."""
        return {}

    async def variables(self, session: S) -> Mapping[str, str]:
        """Secret values, which commands may be given and which are masked in whatever is logged or shown."""
        return {}

    def user_folders(self, agent: str) -> Sequence[str]:
        """Names what it reads without trust from the user's folder for an agent, such as `.claude`, to be guarded."""
        return ()

    async def guarded_paths(self, session: S) -> Sequence[Path]:
        """Files and folders that the agent may change only with an approval, below full mode."""
        return ()

    async def before_call(self, session: S, call: CallContext, plan: Plan[Any]) -> str | None:
        """A reason to deny the call. It is asked before any approval, and again after it."""
        return None

    async def before_approval(self, session: S, call: CallContext, plan: Plan[Any]) -> Decision | None:
        """An answer in the user's place, for a call that is about to ask for an approval."""
        return None

    async def before_command(self, session: S, key: str, command: str) -> str | None:
        """A reason not to run a shell command that is part of a prompt. `key` is the same when it is asked again."""
        return None

    async def before_engine_call(self, session: S, call: ToolCall) -> Decision | None:
        """A refusal, or a reason to ask, for a call that an outside engine wants permission for."""
        return None

    async def before_side_prompt(self, session: S, key: str, text: str) -> str | None:
        """A reason not to show the model a user's text that is part of no turn. `key` is as for `before_command`."""
        return None

    async def after_call(self, session: S, call: CallContext, result: Result) -> str:
        """Text to add to the result of a call that ran. After a crash it is asked again."""
        return ""

    async def before_commit(self, session: S, after: SessionState, event: Event) -> Sequence[Event]:
        """Events to commit together with this one. `after` is a draft that holds the commit so far.

        It runs under the session's lock, so it commits nothing itself. Raising `MoorageError` refuses the commit.
        """
        return ()

    def after_commit(self, session: S, events: Sequence[Event]) -> None:
        """After each commit and, with no events, when a new host takes the session up. It must not wait."""
