"""Which session the UI shows, and with what settings."""

from dataclasses import dataclass
from typing import Self

from moorage import protocol as p


@dataclass(kw_only=True)
class SessionSpec:
    """With no `id`, it describes a session that will be created when it is first needed."""

    cwd: str
    id: str | None = None
    model: str = ""
    mode: p.Mode | None = None
    effort: p.Effort | None = None
    engine: str | None = None
    add_dirs: tuple[str, ...] = ()
    wants_worktree: bool = False

    @classmethod
    def from_info(cls, session: p.SessionInfo) -> Self:
        return cls(id=session.id, cwd=session.cwd, model=session.model, mode=session.mode)

    def update(self, status: p.SessionStatus) -> None:
        self.cwd = status.cwd
        self.model = status.settings.model
        self.mode = status.settings.mode
        self.effort = status.settings.effort
        self.engine = status.settings.engine
        self.add_dirs = status.settings.add_dirs
