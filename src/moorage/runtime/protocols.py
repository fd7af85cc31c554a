"""What the kernel needs from features, without importing them.

A feature lists a protocol among its bases, and `Services.provider` finds it.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from moorage.config.connections import Connections
from moorage.config.schema import Config
from moorage.core.agents import Agent
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.values import Mode, Settings


class WorktreeProvider(Protocol):
    """Makes worktrees for new sessions. A call that is repeated after a crash finds the worktree that it made."""

    async def worktree_for_agent(self, agent: Agent, cwd: str) -> tuple[str, Agent]:
        """Returns the child's folder, and the agent with its `worktree` and `branch` set."""

    async def worktree_for_fork(self, source: SessionState, turn_id: str, command_id: str) -> tuple[str, list[Event]]:
        """Returns a folder with the files as that turn left them, and any warnings for the fork's log."""


class EngineProvider(Protocol):
    """Runs the sessions whose settings name an `engine`."""

    def require_engine(self, name: str, connections: Connections) -> None:
        """Raises `MoorageError` unless an engine has this name."""

    def engine_environments(self, config: Config) -> Sequence[Mapping[str, str]]:
        """The variables that are configured for each engine. Model keys among them must be masked."""


class PlacementProvider(Protocol):
    """Runs the sessions whose settings have a `placement` on another machine."""

    async def remote_settings(
        self,
        machine: str,
        cwd: str,
        mode: Mode,
        *,
        path: str | None,
        in_worktree: bool,
        with_changes: bool,
        model: str | None,
    ) -> Settings:
        """The settings for a new session that runs on that machine."""

    def remote_patches(self, state: SessionState) -> tuple[tuple[str, ...], str]:
        """The patch files that the session has received and, if its last turn's is missing, the reason."""
