"""The last step into a Linux sandbox. It does what bubblewrap cannot, drops its capabilities, and runs the command.

    python -I -S confine.pyc [tasks=N] [link=GIT_FOLDER] [cover=SOCKET] [sockets=FOLDER] [seal=FOLDER] [network=host]
        -- COMMAND...

Every command pays for its start, so it imports only modules that are written in C.
"""

import _ctypes
import _signal  # type: ignore[import-not-found]
import posix
import resource
import sys
from _ctypes import _SimpleCData

_OPEN_TREE, _MOVE_MOUNT, _CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 428, 429, 444, 445, 446  # on every architecture
_AT_FDCWD = -100
_CLONE_THE_LINK = 0x1 | 0x100 | posix.O_CLOEXEC
_BIND = 0x1000
_FROM_DESCRIPTOR = 0x4
_PATH_ONLY = 0o10000000 | posix.O_CLOEXEC
_READ_FILE, _REFER, _RESOLVE_UNIX = 1 << 2, 1 << 13, 1 << 16
_MAX_SEALED_ENTRIES = 5000
_ABSTRACT_SINCE, _RESOLVE_UNIX_SINCE = 6, 9  # versions of Landlock
_DROP_BOUND, _SYS_ADMIN, _SET_CAPABILITIES = 24, 21, 8
_CAPABILITIES_V3 = 0x20080522
_OOM_SCORE = b"500"
_LIBRARY = _ctypes.dlopen(None, posix.RTLD_NOW)  # type: ignore[arg-type]


class _Long(_SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL


class _Library:
    _handle = _LIBRARY


_functions: dict[str, _Function] = {}


def _call(name: str, *arguments: int | bytes | None) -> int:
    given = (_Long(value) if isinstance(value, int) else value for value in arguments)
    if name not in _functions:
        _functions[name] = _Function((name, _Library))  # type: ignore[arg-type]
    result: int = _functions[name](*given)
    return result


def _read(path: str) -> bytes:
    descriptor, data = posix.open(path, posix.O_RDONLY), b""
    while more := posix.read(descriptor, 1 << 16):
        data += more
    posix.close(descriptor)
    return data


def _link_settings(folder: str) -> None:
    """Mount a link over git's config. Git replaces it by a rename, which fails on a mount point but follows a link."""
    tree = _call("syscall", _OPEN_TREE, _AT_FDCWD, b"/run/config-link", _CLONE_THE_LINK)
    base = folder.encode(sys.getfilesystemencoding(), "surrogateescape")
    if tree >= 0 and _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, base + b"/config", _FROM_DESCRIPTOR) == 0:
        return
    try:
        config = posix.open(base + b"/config", _PATH_ONLY | posix.O_NOFOLLOW)
    except FileNotFoundError:
        return
    # An older kernel can mount only the copy itself, which git then cannot change.
    if _call("mount", base + b"/moorage/config", b"/proc/self/fd/%d" % config, None, _BIND, None):
        sys.exit(f"The sandbox could not protect {folder}/config.")


def _cover(socket: str) -> None:
    """Mount /dev/null over a socket. Its program may remove or replace it at any time, which bwrap takes as fatal."""
    target = socket.encode(sys.getfilesystemencoding(), "surrogateescape")
    for _ in range(3):
        if _call("mount", b"/dev/null", target, None, _BIND, None) == 0 or not posix.access(target, posix.F_OK):
            return
    sys.exit(f"The sandbox could not hide the socket {socket}.")


def _allow(ruleset: int, descriptor: int, rights: int) -> None:
    rule = rights.to_bytes(8, sys.byteorder) + descriptor.to_bytes(4, sys.byteorder)
    _call("syscall", _ADD_RULE, ruleset, 1, rule, 0)


def _allow_own_sockets(ruleset: int) -> None:
    """Allow the sockets that the session's other commands listen on. Process 1 is always in the session's network."""
    rows = [row.split(None, 7) for row in _read("/proc/1/net/unix").split(b"\n")[1:]]
    for name in {row[7] for row in rows if len(row) == 8 and not row[7].startswith(b"@")}:
        try:
            descriptor = posix.open(name, _PATH_ONLY)
        except OSError:
            continue
        is_socket = posix.fstat(descriptor).st_mode & 0o170000 == 0o140000
        if is_socket and posix.access(posix.readlink(f"/proc/self/fd/{descriptor}").rpartition("/")[0], posix.W_OK):
            _allow(ruleset, descriptor, _RESOLVE_UNIX)
        posix.close(descriptor)


def _allow_reading(ruleset: int, path: str, sealed: list[str]) -> None:
    """Allow reading all below a path. In a sealed folder, allow only the entries that it has now."""
    try:
        names = posix.listdir(path) if path in sealed else None
    except OSError:
        names = None
    if names is not None and len(names) <= _MAX_SEALED_ENTRIES:
        for name in names:
            _allow_reading(ruleset, f"{path.rstrip('/')}/{name}", sealed)
        return
    try:
        descriptor = posix.open(path, _PATH_ONLY | posix.O_NOFOLLOW)
    except OSError:
        return
    _allow(ruleset, descriptor, _READ_FILE)
    posix.close(descriptor)


def _restrict(folders: list[str], sealed: list[str], *, shares_network: bool) -> None:
    """Block Unix sockets outside these folders, whenever they were made and whatever name they are reached by.

    Also block any file that later appears in a `sealed` folder, since replacing a hidden file removes its mount.
    """
    version = _call("syscall", _CREATE_RULESET, None, 0, 1)
    rights = _REFER | _RESOLVE_UNIX if version >= _RESOLVE_UNIX_SINCE else 0
    rights |= _READ_FILE if rights and sealed else 0
    scopes = int(shares_network and version >= _ABSTRACT_SINCE)
    if not (rights or scopes):
        return
    handled = b"".join(number.to_bytes(8, sys.byteorder) for number in (rights, 0, scopes))
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    if rights:
        _allow(ruleset, posix.open("/", _PATH_ONLY), _REFER)  # or no file could move between folders
        for folder in folders:
            if posix.access(folder, posix.F_OK):
                _allow(ruleset, posix.open(folder, _PATH_ONLY), _RESOLVE_UNIX)
        _allow_own_sockets(ruleset)
    if rights & _READ_FILE:
        _allow_reading(ruleset, "/", sealed)
        for stream in range(3):  # these were opened outside, and /dev/stdin opens one again
            _allow(ruleset, stream, _READ_FILE)
    if _call("syscall", _RESTRICT_SELF, ruleset, 0):
        sys.exit("The sandbox could not close the machine's sockets.")


def _limit_resources(tasks: int) -> None:
    ceiling = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    limit = tasks if ceiling < 0 else min(tasks, ceiling)
    resource.setrlimit(resource.RLIMIT_NPROC, (limit, limit))
    try:  # noqa: SIM105 (contextlib is slow to import)
        posix.write(posix.open("/proc/self/oom_score_adj", posix.O_WRONLY | posix.O_CLOEXEC), _OOM_SCORE)
    except OSError:
        pass


def _drop_capabilities() -> None:
    for capability in (_SYS_ADMIN, _SET_CAPABILITIES):
        _call("prctl", _DROP_BOUND, capability, 0, 0, 0)
    if _call("capset", _CAPABILITIES_V3.to_bytes(4, sys.byteorder) + bytes(4), bytes(24)):
        sys.exit("The sandbox could not give up its capabilities.")


def main() -> None:
    end = sys.argv.index("--")
    options = [word.partition("=")[::2] for word in sys.argv[1:end]]
    if folders := [value for name, value in options if name == "link"]:
        posix.symlink("moorage/config", "/run/config-link")
        for folder in folders:
            _link_settings(folder)
    for socket in (value for name, value in options if name == "cover"):
        _cover(socket)
    _drop_capabilities()
    socket_folders = [value for name, value in options if name == "sockets"]
    sealed = [value for name, value in options if name == "seal"]
    _restrict(socket_folders, sealed, shares_network=("network", "host") in options)
    if tasks := dict(options).get("tasks"):
        _limit_resources(int(tasks))
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the command would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    given = (entry.partition(b"=") for entry in _read("/proc/self/environ").split(b"\0"))  # Python adds to its own
    words = sys.argv[end + 1 :] if sys.argv[end + 1].startswith("/") else ["/usr/bin/env", *sys.argv[end + 1 :]]
    posix.execve(words[0], words, {name: value for name, _, value in given if name})


if __name__ == "__main__":
    main()
