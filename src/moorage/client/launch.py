"""Connects to a root's host. It starts one if there is none, and replaces one that is out of date.

The client takes the root's lock itself and hands it to the host that it starts. So of twenty clients
that start at once, one starts a host, and the others wait for it.
"""

import contextlib
import os
import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from moorage.checkouts import holds_repository
from moorage.core.errors import MoorageError
from moorage.core.text import clean
from moorage.protocol import frames
from moorage.protocol.host import HostStatus, HostStop
from moorage.root import Root, is_locked, try_lock
from moorage.version import VERSION, is_newer

WAIT_SECONDS = 60
ANSWER_SECONDS = 20
POLL_SECONDS = 0.01
MAX_DEATHS_AT_START = 10
MAX_HANDSHAKE_BYTES = 1 << 16

RootLike = Root | str | os.PathLike[str] | None
Handshake = tuple[socket.socket, frames.Accepted | frames.Incompatible]


def local_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Returns this process's variables for a session, without those that are not UTF-8, which JSON cannot carry."""
    return {name: value for name, value in environment.items() if name and clean(name + value) == name + value}


def as_root(root: RootLike) -> Root:
    return root if isinstance(root, Root) else Root.from_environment() if root is None else Root(Path(root))


class LocalConnector(msgspec.Struct, frozen=True):
    """The host on this machine. With a `caller`, the host rejects operations above that caller's access level."""

    root: Root
    surface: str
    start: bool = True
    caller: frames.Caller | None = None
    environment: dict[str, str] | None = None
    url = None  # only a remote host has one

    def was_stopped(self) -> bool:
        """A host that is stopped removes its registration. One that dies leaves it."""
        return not self.root.registration.exists()

    def connect(self, operation: str) -> socket.socket:
        """Returns a socket on which the handshake is done, and on which `operation` can be sent."""
        return self.handshake(operation)[0]

    def handshake(self, operation: str = "") -> Handshake:
        connection, reply = self._connect_or_start(operation)
        # A host that has not confirmed the caller might serve it as the owner.
        if self.caller and not (isinstance(reply, frames.Accepted) and reply.caller == self.caller):
            connection.close()
            raise _incompatible("handover")
        return connection, reply

    def _connect_or_start(self, operation: str) -> Handshake:
        root, start = self.root, self.start
        any_version = not start and operation in (HostStatus.operation, HostStop.operation)
        deadline, deaths = time.monotonic() + WAIT_SECONDS, 0
        asked_to_stop: set[str] = set()
        while time.monotonic() < deadline:
            if opened := self._try_connect():
                connection, reply = opened
                replacement = _replacement(reply)
                can_talk = (
                    isinstance(reply, frames.Accepted) and reply.compatibility_epoch >= frames.COMPATIBILITY_EPOCH
                )
                if any_version or replacement is None or (can_talk and not start):
                    return opened
                with connection:
                    if replacement != "handover" or not start:
                        raise _incompatible(replacement)
                    if reply.host_epoch not in asked_to_stop:
                        asked_to_stop.add(reply.host_epoch)
                        _ask_to_stop(connection)
            elif not start and not is_locked(root.host_lock):
                raise MoorageError("host_not_running", f"No host is running for {root.path}.")
            elif start and (started := start_host(root)) is not None:
                deaths += not started
                if deaths >= MAX_DEATHS_AT_START:
                    raise MoorageError("host_failed", f"The host dies as it starts. See {root.logs}.")
                continue
            time.sleep(POLL_SECONDS)
        raise MoorageError(
            "host_unresponsive",
            f"The host of {root.path} has not answered for {WAIT_SECONDS} s. "
            f"Its pid is in {root.host_lock}; killing it loses no work.",
        )

    def _try_connect(self) -> Handshake | None:
        connection = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(OSError, ValueError):
            connection.settimeout(ANSWER_SECONDS)
            connection.connect(str(_registration(self.root).get("endpoint") or self.root.socket("host")))
            if reply := exchange_hellos(connection, self.surface, self.caller, self.environment):
                return connection, reply
        connection.close()
        return None


def wait_for_exit(root: Root, host_epoch: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while is_locked(root.host_lock) and _registration(root).get("hostEpoch", host_epoch) == host_epoch:
        if time.monotonic() > deadline:
            raise MoorageError("host_unresponsive", f"The host is still draining. See {root.logs}.")
        time.sleep(POLL_SECONDS)


def _registration(root: Root) -> dict[str, Any]:
    try:
        return msgspec.json.decode(root.registration.read_bytes(), type=dict[str, Any])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def exchange_hellos(
    connection: socket.socket,
    surface: str,
    caller: frames.Caller | None = None,
    environment: dict[str, str] | None = None,
) -> frames.Accepted | frames.Incompatible | None:
    """Performs the handshake. Returns None if no host answered."""
    hello = frames.Hello(
        protocol_min=frames.PROTOCOL_MIN,
        protocol_max=frames.PROTOCOL_MAX,
        surface=surface,
        caller=caller,
        environment=environment,
    )
    try:
        connection.settimeout(ANSWER_SECONDS)
        reply: frames.Accepted | frames.Incompatible
        reply = msgspec.json.decode(_exchange(connection, hello), type=frames.Accepted | frames.Incompatible)
        connection.settimeout(None)
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    return reply


def _exchange(connection: socket.socket, frame: object) -> bytes:
    connection.sendall(frames.encode_frame(frame))
    with connection.makefile("rb") as stream:  # a host sends nothing more until it is asked
        return stream.readline(MAX_HANDSHAKE_BYTES)


def _replacement(reply: frames.Accepted | frames.Incompatible) -> str | None:
    """Returns which side must be replaced, as `handover` or `upgrade_client`, or None if neither must."""
    if reply.compatibility_epoch < frames.COMPATIBILITY_EPOCH:
        return "handover"
    if isinstance(reply, frames.Incompatible):
        return reply.replacement or "upgrade_client"
    return "handover" if reply.outdated or is_newer(VERSION, reply.version) else None


def _incompatible(replacement: str) -> MoorageError:
    if replacement == "handover":
        how = "The host is older than this client. `moorage host restart` replaces it, and its work goes on."
    else:
        how = f"The host is newer than this client ({VERSION}). Upgrade this Moorage, or run `moorage host stop`."
    return MoorageError("incompatible", f"{how} (replacement: {replacement})")


def _ask_to_stop(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):  # it is exiting already
        connection.settimeout(ANSWER_SECONDS)
        _exchange(
            connection, frames.RequestFrame(request_id=0, operation=HostStop.operation, input=HostStop(restart=True))
        )


def _safe_python_path() -> str:
    """Leaves out the folders of projects, where an agent could have put a module or a plug-in for the host to run."""
    own = Path(__file__).resolve().parents[2]

    def is_safe(folder: Path) -> bool:
        in_repository = any(map(holds_repository, (folder, *folder.parents)))
        return folder == own or not (in_repository or folder.is_relative_to(Path.cwd()))

    folders = (Path(entry).resolve() for entry in os.environ["PYTHONPATH"].split(os.pathsep))
    return os.pathsep.join(str(folder) for folder in folders if is_safe(folder))


def start_host(root: Root, *, hold: bool = False) -> bool | None:
    """Starts a host, and returns whether it came up. Returns None if another process has the lock.

    With `hold`, it resumes no work until its first client has left, which lets that client stop the work first.
    """
    import subprocess

    try:
        root.create()
        if (lock := try_lock(root.host_lock)) is None:
            return None
        try:
            process = subprocess.Popen(
                [*root.host_command(), "--lock-fd", str(lock), "--detach", *["--hold"] * hold],
                cwd="/",
                env=os.environ | {"PYTHONPATH": _safe_python_path()} if "PYTHONPATH" in os.environ else None,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[lock],
                start_new_session=True,
            )
        finally:
            os.close(lock)
    except OSError as error:
        message = f"{error.filename or root.path} cannot be used: {error.strerror}. Set MOORAGE_HOME to another folder."
        raise MoorageError("host_failed", message) from None
    errors = process.communicate()[1].decode(errors="replace").strip()
    if errors:  # it closed stderr by dying, or it only warned: give a dying one time to let go of the lock
        time.sleep(10 * POLL_SECONDS)
    is_up = is_locked(root.host_lock)
    if errors and not is_up:
        raise MoorageError("host_failed", f"The host cannot start: {errors.splitlines()[-1]}")
    return is_up
