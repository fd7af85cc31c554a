"""A git project on two machines: finds it there, transfers its files, and makes the patch that comes back.

The user's branches, index and files stay untouched on both sides. Everything here blocks, so call it in a thread.
"""

import contextlib
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from moorage.checkpoints.coverage import ALWAYS_CACHES
from moorage.config.project import project_folder
from moorage.features.links import wire
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, git_program, tree_of_files
from moorage.workspace.repository import git_folders

MAX_SEARCHED_FOLDERS = 5000
SEARCH_DEPTH = 4
MAX_HISTORY = 100_000

_TOO_LARGE = f"more than {wire.MAX_TRANSFER_BYTES >> 20} MiB"
_URL_HOST = r"^\w[\w+.-]*://(?:[^/]*@)?([^/:]*)(?::\d+)?"  # scheme://user@HOST:port
_SCP_HOST = r"^(?:[^/@]*@)?([^/:]+):/?"  # user@HOST:
_AUTHOR = ("-c", "user.name=Moorage", "-c", "user.email=moorage@localhost")

MayRead = Callable[[Path], bool]


class ProjectRepository:
    def __init__(self, inside: Path) -> None:
        if not (folders := git_folders(top := project_folder(inside))):
            raise ToolError(f"{inside} is not in a git repository")
        git = Git(git_program(top), top)
        self.top, self._index = top, folders[-1] / "index"
        self._own, self._shared = git.within(folders[-1]), git.within(folders[0])

    def describe(self) -> wire.ProjectDescription:
        """List the latest commits, and a sample of older ones for a clone that is far behind."""
        if self._own.commit_named("HEAD") is None:
            raise ToolError(f"{self.top} has no commit yet")
        commits, half = self._own.text("rev-list", f"--max-count={MAX_HISTORY}", "HEAD").split(), wire.MAX_COMMITS // 2
        latest, older = commits[:half], commits[half:]
        sampled = older[:: -(len(commits) // half + 1)]  # counted from the oldest, which every clone has
        home = Path(os.path.realpath(Path.home()))
        return wire.ProjectDescription(
            path=str(self.top),
            path_from_home=str(self.top.relative_to(home)) if self.top.is_relative_to(home) else None,
            remotes=tuple(remotes_of(self.top)),
            commits=(*latest, *sampled),
        )

    def known_commits(self, commits: Sequence[str]) -> tuple[str, ...]:
        rows = self._shared.text("cat-file", "--batch-check", given="".join(f"{c}\n" for c in commits).encode())
        return tuple(row.split()[0] for row in rows.splitlines() if row.split()[1] == "commit")

    def snapshot(self, may_read: MayRead, start: str = "HEAD") -> str:
        """Return the git tree of the current files, leaving out those that git ignores or that a rule denies."""
        start = self._own.text("rev-parse", "--verify", f"{start}^{{tree}}")
        tree, _ = tree_of_files(
            self._shared, self.top, self._index, start, lambda name: may_read(self.top / name), ALWAYS_CACHES
        )
        return tree

    def pack(self, head: str, known: Sequence[str], may_read: MayRead | None) -> tuple[str, bytes]:
        """Return the tree to work on, and a pack for a clone with the `known` commits.

        The tree includes the uncommitted changes only if `may_read` is given.
        """
        tree = self.snapshot(may_read, head) if may_read else self._shared.text("rev-parse", f"{head}^{{tree}}")
        tip = self._shared.text(*_AUTHOR, "commit-tree", "--no-gpg-sign", "-p", head, "-m", "Changes", tree)
        wanted = "".join(f"{line}\n" for line in (tip, *(f"^{commit}" for commit in known))).encode()
        size = self._shared.attempt("rev-list", "--objects", "--disk-usage", "--stdin", given=wanted).stdout.strip()
        if not size.isdigit() or int(size) <= 2 * wire.MAX_TRANSFER_BYTES:  # else it is surely too large
            data = self._shared.run("pack-objects", "--revs", "--thin", "--stdout", "-q", given=wanted)
            if len(data) <= wire.MAX_TRANSFER_BYTES:
                return tree, data
        raise ToolError(
            f"{_TOO_LARGE} would have to be sent. Push, and fetch there, or have git ignore the large files"
        )

    def unpack(self, data: bytes) -> None:
        self._shared.run("index-pack", "--stdin", "--fix-thin", "--strict", given=data)

    def check_out(self, branch: str, head: str, tree: str) -> None:
        """Check out `head` in this new worktree, with `tree` as its uncommitted changes."""
        self._shared.run("update-ref", f"refs/heads/{branch}", head)
        with self._shared.on_files(self.top) as files:
            files.with_index(self._index).run("read-tree", "--reset", "-u", tree)
            files.with_index(self._index).run("read-tree", "--reset", "-i", head)

    def patch(self, since: str, may_read: MayRead) -> wire.CollectedPatch:
        tree = self.snapshot(may_read, since)
        with self._shared.on_files(self.top) as files:
            data = files.run("diff-tree", "--patch", "--binary", "--no-ext-diff", "--no-textconv", since, tree)
        if len(data) > wire.MAX_TRANSFER_BYTES:
            raise ToolError(f"it would have {_TOO_LARGE}")
        return wire.CollectedPatch(data, tree)


def remotes_of(top: Path) -> list[str]:
    """Return each remote as a host and a path, so that SSH and HTTPS forms match and no password is included."""
    found = []
    for folder in git_folders(top)[:1]:
        with contextlib.suppress(OSError):
            config = (folder / "config").read_text("utf-8", "replace")
            for url in re.findall(r'(?im)^[ \t]*url\s*=\s*"?([^"\n]+)', config):
                bare = re.sub(f"{_URL_HOST}|{_SCP_HOST}", r"\1\2/", url.strip())
                found.append(bare.replace("//", "/").rstrip("/").removesuffix(".git").lower())
    return found


def find(
    project: wire.ProjectDescription, likely: Iterable[Path], tops: Iterable[Path], is_allowed: Callable[[Path], bool]
) -> wire.ProjectLocation:
    """Find the project at the same path or, failing that, in any repository with one of its remotes."""
    same = [Path(project.path), *([Path.home() / project.path_from_home] if project.path_from_home else [])]
    for folder in (Path(os.path.realpath(path)) for paths in (same, likely, _below(tops)) for path in paths):
        with contextlib.suppress(ToolError, OSError):
            if not os.path.lexists(folder / ".git") or not is_allowed(folder):
                continue
            is_clone = not set(remotes_of(folder)).isdisjoint(project.remotes)
            commits = ProjectRepository(folder).known_commits(project.commits) if is_clone or folder in same else ()
            if is_clone or commits:
                return wire.ProjectLocation(str(folder), commits)
    remote = f", or a clone of {project.remotes[0]}" if project.remotes else ""
    raise ToolError(f"the project is not at {project.path}{remote}. Clone it there, or give its path")


def _below(tops: Iterable[Path]) -> Iterator[Path]:
    waiting = deque((top, 0) for top in tops)
    for _ in range(MAX_SEARCHED_FOLDERS):
        if not waiting:
            return
        folder, depth = waiting.popleft()
        yield folder
        if depth < SEARCH_DEPTH and (depth == 0 or not os.path.lexists(folder / ".git")):
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                inner = sorted(e.path for e in entries if e.is_dir(follow_symlinks=False) and e.name[0] != ".")
                waiting += ((Path(path), depth + 1) for path in inner)
