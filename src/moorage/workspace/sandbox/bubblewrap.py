"""The sandbox backend for Linux.

A session has its own user, network and process namespaces, so its commands can reach each other's servers and
children. Each command enters those with `nsenter`, and `bwrap` then gives it its own file system.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.workspace.sandbox import inside
from moorage.workspace.sandbox.layout import RUN, SHARED_MEMORY, Layout, is_in, outermost
from moorage.workspace.scope import TMP, Scope

TOOLS = RUN / "moorage"
_BARE = ("--unshare-user", "--cap-drop", "ALL", "--ro-bind", "/", "/")
_CAPABLE = ("--cap-add", "CAP_SYS_ADMIN", "--cap-add", "CAP_SETPCAP")  # until `confine.py` gives them up


class Bubblewrap(Struct, frozen=True):
    bwrap: str
    nsenter: str
    python: str | None = None  # a bare interpreter that can run `inside/confine.py`
    name = "bubblewrap"
    shows_copies = True
    # The terminal is taken inside, so that Ctrl-C does not end nsenter, and a shell can see its process groups.
    claim_terminal = ("setsid", "-c")

    def holder(self) -> list[str]:
        """Return the command that creates the namespaces. As user 0 there, bwrap needs no second one to make /dev."""
        namespaces = ["--unshare-user", "--unshare-net", "--unshare-pid", "--unshare-ipc", "--uid", "0", "--gid", "0"]
        mounts = ["--bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
        return [self.bwrap, *namespaces, *mounts, "--as-pid-1", "--die-with-parent"]

    def join_network(self) -> list[str]:
        return [self.nsenter, "--preserve-credentials", "--user", "--net"]

    def probe(self) -> list[str]:
        return [*self.holder(), "--cap-add", "ALL", *self._inner(), "/bin/sh", "-c", ":"]

    def probe_python(self) -> list[str]:
        confining = [str(self.python), "-I", "-S", "-c", inside.source("confine"), "--", "/bin/sh", "-c", ":"]
        return ["/usr/bin/env", "-i", *self.holder(), "--cap-add", "ALL", *self._inner(), *_CAPABLE, *confining]

    def wrap(self, layout: Layout, holder_pid: int, *, with_network: bool) -> list[str]:
        namespaces = ["--user", "--mount", "--pid", "--ipc", *([] if with_network else ["--net"])]
        enter = [self.nsenter, "--preserve-credentials", f"--target={holder_pid}", *namespaces]
        return self._confine(enter, layout, with_network=with_network)

    def wrap_offline(self, layout: Layout) -> list[str]:
        """Return the prefix for a program that has namespaces of its own, and so no network. It ends with the host."""
        return self._confine([*self.holder(), "--cap-add", "ALL"], layout, with_network=False)

    def mounts_on_links(self, layout: Layout) -> bool:
        """Whether `confine.py` can run. Unlike bwrap, it can mount something on a link."""
        return bool(self.python and layout.shows(Path(self.python)))

    def _confine(self, enter: list[str], layout: Layout, *, with_network: bool) -> list[str]:
        start = [*enter, *self._inner(), *_mounts(layout), "--chdir", str(layout.scope.cwd)]
        sockets = _visible(layout, [path for path in layout.sockets if not is_in(path.parent, layout.hidden)])
        sockets = [path for path in sockets if not layout.scope.is_of_others(path)]
        if not (self.python and self.mounts_on_links(layout)):
            return [*start, *_hide(sockets, []), "--"]
        scope = layout.scope
        own = [RUN, SHARED_MEMORY, layout.cache, *([TMP] if scope.has_own_tmp and not scope.shared_tmp else [])]
        options = [f"tasks={layout.max_tasks}", *(f"link={folder}" for folder in layout.git_copies)]
        options += [*(f"sockets={folder}" for folder in own), *(["network=host"] if with_network else [])]
        options += [*(f"cover={path}" for path in sockets), *(f"seal={folder}" for folder in _sealed(layout))]
        return [*start, *_CAPABLE, "--", self.python, "-I", "-S", str(TOOLS / "confine.pyc"), *options, "--"]

    def wrap_isolated(self, hidden: Sequence[Path], shown: Mapping[str, str], folder: Path) -> list[str]:
        """Return a prefix that only empties the `hidden` folders, and mounts a copy of each `shown` file."""
        mounts = [word for path in outermost(hidden) if path.is_dir() for word in ("--tmpfs", str(path))]
        mounts += [word for path, copy in shown.items() for word in ("--ro-bind", copy, path)]
        return [self.bwrap, "--dev-bind", "/", "/", *mounts, "--dir", str(folder), "--chdir", str(folder), "--"]

    def tools_seen_at(self, folder: Path) -> Path:
        return TOOLS

    def wrap_search(self, layout: Layout, folder: Path) -> list[str]:
        """Return the prefix for a search, which needs no sandbox process and sees the temp folder at its real path."""
        shown = [("--ro-bind-try", path) for path in (layout.scope.outputs, layout.scope.temp) if path]
        hiding = [*_enclose(layout.scope), *_hide(layout.hidden, shown)]
        alone = ("--unshare-net", "--unshare-pid", "--proc", "/proc", "--dev", "/dev", "--die-with-parent")
        return [self.bwrap, *_BARE, *alone, *hiding, "--chdir", str(folder), "--"]

    def _inner(self) -> list[str]:
        """Return the bwrap that each command runs under, which gives it the real user and group ids back."""
        return [self.bwrap, *_BARE, "--uid", str(os.getuid()), "--gid", str(os.getgid()), "--dev-bind", "/dev", "/dev"]

    def variables(self, layout: Layout) -> Mapping[str, str]:
        return {"TMPDIR": str(TMP)}


def outside_run(path: str) -> str:
    """Resolve a PATH entry in /run, which the sandbox hides. Some version managers put a link there."""
    return os.path.realpath(path) if path.startswith(f"{RUN}/") else path


def _carried_in(layout: Layout) -> list[Path]:
    """Return the paths below /tmp and /run that the sandbox shares with the machine."""
    needed = [Path("/etc/resolv.conf").resolve(), RUN / "current-system", *layout.scope.folders]
    return [*layout.scope.shared_tmp, *(path for path in needed if is_in(path, [RUN]))]


def _visible(layout: Layout, paths: Sequence[Path]) -> list[Path]:
    """Return the paths that a command would see if they were not hidden."""
    shared = [*_carried_in(layout), *layout.writable, *layout.readable, *([] if layout.scope.has_own_tmp else [TMP])]
    return [path for path in paths if is_in(path, shared) or not is_in(path, [TMP, RUN])]


def _sealed(layout: Layout) -> list[Path]:
    """Return the folders above each hidden file. One in which commands create files cannot be sealed."""
    changeable = [*layout.writable, *layout.scope.folders, TMP, RUN, SHARED_MEMORY]
    files = [path for path in outermost(layout.hidden) if path.is_file() and not is_in(path, changeable)]
    return sorted({folder for path in files for folder in path.parents})


def _mounts(layout: Layout) -> Iterator[str]:
    scope = layout.scope
    assert scope.temp is not None
    yield from ("--tmpfs", str(RUN), "--ro-bind", str(layout.tools), str(TOOLS))
    yield from ("--bind", str(scope.temp), str(TMP)) if scope.has_own_tmp else ("--ro-bind", str(TMP), str(TMP))
    for path in _carried_in(layout):
        if (planted := scope.temp / path.name).is_symlink():
            planted.unlink()
        yield from ("--ro-bind-try", str(path), str(path))
    for path in layout.readable:
        yield from ("--ro-bind-try", str(path), str(path))
    hidden = _visible(layout, layout.hidden)
    guarded = [path for path in layout.protected if ".git" not in path.parts]
    # A mount point cannot be renamed. Without these, moving a folder above a hidden path would reveal it next time.
    pinned = {folder for path in (*hidden, *guarded) if is_in(path, layout.writable) for folder in path.parents}
    pinned = {folder for folder in pinned if is_in(folder, layout.writable) and not is_in(folder, layout.protected)}
    layers = [layer for layer in layout.layers(pinned) if not scope.is_of_others(layer[0])]
    yield from _bind(layer for layer in layers if not is_in(layer[0], scope.enclosed))
    yield from _enclose(scope)
    yield from _bind(layer for layer in layers if is_in(layer[0], scope.enclosed))
    for folder, copy in layout.git_copies.items():
        yield from ("--ro-bind", *[str(folder / "commondir")] * 2, "--bind", str(copy), str(folder / "moorage"))
    for path, copy in layout.copies.items():
        if path in hidden and not is_in(path.parent, hidden):
            hidden.remove(path)
            yield from ("--ro-bind", str(copy), str(path))
    cache_mount = "--ro-bind" if layout.is_read_only else "--bind"
    yield from _hide(hidden, [("--ro-bind-try", scope.outputs), (cache_mount, layout.cache)])
    for folder in (*scope.enclosing, *([TMP] if layout.is_read_only else [])):
        yield from ("--remount-ro", str(folder))


def _bind(layers: Iterable[tuple[Path, bool]]) -> Iterator[str]:
    for path, is_writable in layers:
        yield from ("--bind" if is_writable else "--ro-bind-try", str(path), str(path))


def _enclose(scope: Scope) -> Iterator[str]:
    for folder in scope.enclosing:
        yield from ("--tmpfs", str(folder))
    yield from _bind((path, False) for path in scope.enclosed)


def _hide(paths: Sequence[Path], shown: list[tuple[str, Path]]) -> Iterator[str]:
    covered = outermost(paths)
    folders = list(filter(Path.is_dir, covered))
    for path in covered:
        yield from ("--tmpfs", str(path)) if path in folders else ("--ro-bind", "/dev/null", str(path))
    for how, path in shown:
        yield from (how, str(path), str(path))
    for path in folders:
        yield from ("--remount-ro", str(path))
