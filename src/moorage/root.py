"""The layout of a root's files, and the locks that limit it to one host and one keeper.

Clients, the host and the keeper all import this module, so it uses only the standard library.
"""

import contextlib
import fcntl
import os
import stat
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

JOB_OBJECTS = "borrowed"  # in a fleet job's folder, a link to the git objects that its working copy borrows
GATEWAY_PORT = 7420  # unless `serve` is given another
MAX_SOCKET_PATH_BYTES = 100  # `sun_path` holds 104 bytes on macOS and 108 on Linux


class Root:
    def __init__(self, path: Path, config: Path | None = None, vault: Path | None = None) -> None:
        """`config` and `vault` let a temporary root use the user's own files."""
        self.path = Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 (these never raise)
        self.config = config.expanduser().absolute() if config else self.path / "config.toml"
        self.registration = self.path / "registration.json"
        self.database = self.path / "data" / "log.db"
        self.log_cache = self.path / "data" / "log.db-cache"  # it moves with `log.db*` when a backup is restored
        self.backups = self.path / "backups"
        self.secrets = self.path / "secrets"
        self.vault = vault or self.secrets / "vault.json"
        self.outputs = self.path / "outputs"
        self.work = self.path / "work"
        self.checkpoints = self.path / "checkpoints"
        self.fleet = self.path / "fleet"
        self.logs = self.path / "logs"
        self.run = self.path / "run"
        self.host_lock = self.run / "host.lock"
        self.keeper_lock = self.run / "keeper.lock"
        self.commands = self.run / "commands"
        self.spare_sockets = Path(f"/tmp/moorage-{os.getuid()}")

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Root":
        if home := environment.get("MOORAGE_HOME"):
            return cls(Path(home))

        def xdg(variable: str, default: str) -> Path:
            value = environment.get(variable, "")
            return Path(value if value.startswith("/") else default) / "moorage"

        return cls(xdg("XDG_DATA_HOME", "~/.local/share"), xdg("XDG_CONFIG_HOME", "~/.config") / "config.toml")

    @property
    def private_paths(self) -> tuple[Path, ...]:
        """The files and folders that no agent may read, wherever they are."""
        return (*self.private_folders, self.backups, self.registration, self.config.resolve(), self.vault.parent)

    @property
    def private_folders(self) -> tuple[Path, ...]:
        return (
            self.run,
            self.commands,
            self.database.parent,
            self.secrets,
            self.outputs,
            self.logs,
            self.work,
            self.checkpoints,
        )

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in self.private_folders:
            folder.mkdir(mode=0o700, exist_ok=True)

    def socket(self, name: str) -> Path:
        """Return the path of a named Unix socket. If the root's path is too long, the socket goes under /tmp."""
        path = self.run / f"{name}.sock"
        if len(bytes(path)) <= MAX_SOCKET_PATH_BYTES:
            return path
        import hashlib

        folder = self.spare_sockets
        folder.mkdir(mode=0o700, exist_ok=True)
        info = folder.lstat()
        if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
            raise PermissionError(f"{folder} is not a private folder of yours. Remove it, or use a shorter root")
        return folder / f"{hashlib.sha256(bytes(self.path)).hexdigest()[:24]}-{name}.sock"

    @property
    def tag(self) -> str:
        """Distinguishes this root's commands from another root's, where a session may have the same id."""
        return f"{zlib.crc32(bytes(self.path)):08x}"

    def sandbox_folder(self, session_id: str) -> Path:
        return self.run / "berths" / session_id  # running keepers and sandboxes use this name

    def host_command(self) -> list[str]:
        # -P keeps the working folder off sys.path, so a project's files cannot shadow our imports.
        places = ["--root", str(self.path), "--config", str(self.config), "--vault", str(self.vault)]
        return [sys.executable, "-P", "-m", "moorage.host", *places]


def try_lock(path: Path) -> int | None:
    """Return a descriptor that holds the lock, or None if another process holds it. A child can inherit it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def write_pid(descriptor: int) -> None:
    """Write this process's pid into the lock file, so that it can be found if it stops answering."""
    with contextlib.suppress(OSError):
        os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)


def is_locked(path: Path) -> bool:
    try:
        descriptor = try_lock(path)
    except FileNotFoundError:
        return False
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None
