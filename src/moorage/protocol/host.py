"""The operations on the host as a whole."""

from typing import Any

from moorage.core.values import Value
from moorage.protocol.base import Operation
from moorage.protocol.frames import HostState


class HostInfo(Value, frozen=True, kw_only=True):
    """`state` is ready or draining. `reason` says why it drains. Unless it `isStopping`, it waits for the disk."""

    pid: int
    host_epoch: str
    state: HostState
    root_id: str = ""
    root: str = ""
    version: str = "0"
    started_at: float = 0
    keeper_pid: int | None = None
    connections: int = 0
    running_sessions: int = 0
    is_stopping: bool = False
    reason: str | None = None


class HostStatus(Operation[HostInfo], frozen=True):
    """Describes the host."""

    operation = "host.status"
    access = "read"


class HostStop(Operation[HostInfo], frozen=True, kw_only=True):
    """Drains the host, which then exits. Commands go on, and open turns resume in the next host.

    With `restart`, the keeper starts that host if nobody else does. With `endWork`, every turn is stopped
    first, and the keeper exits too.
    """

    operation = "host.stop"
    access = "owner"
    restart: bool = False
    end_work: bool = False


class Backup(Value, frozen=True, kw_only=True):
    """`path` and `size` are the log's. `checkpoints` is the file with undo's records and the trash, if any."""

    path: str
    size: int
    checkpoints: str | None = None


class HostBackup(Operation[Backup], frozen=True, kw_only=True):
    """Copies the log to the absolute `path`, or into the root's `backups`, and the checkpoints beside it."""

    operation = "host.backup"
    access = "local"
    path: str | None = None


class Finding(Value, frozen=True, kw_only=True):
    """One that `isNote` is no fault, but tells of a setting that is not in use."""

    subject: str
    ok: bool
    detail: str
    fix: str = ""
    is_note: bool = False


class Findings(Value, frozen=True, kw_only=True):
    findings: tuple[Finding, ...]


class HostCheck(Operation[Findings], frozen=True, kw_only=True):
    """Checks the root, the database and the connection to the configured model. With `cwd`, also its set-up."""

    operation = "host.check"
    access = "owner"
    cwd: str | None = None
    environment: dict[str, str] | None = None


class SchemaQuery(Operation[dict[str, Any]], frozen=True):
    """The JSON Schema of the whole protocol."""

    operation = "schema"
    access = "read"
