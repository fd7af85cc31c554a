"""A worker's clones, and the working copies that it makes of them.

An agent can write a working copy's `.git`, so once it is handed over, git is never run with it. The patch is made
with the clone's configuration, and an index and objects that lie outside the working copy.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
import signal
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import one_line
from moorage.frontends.fleet.store import without_credentials
from moorage.root import try_lock

GIT_SECONDS = 3600
LOCK_POLL_SECONDS = 0.05
MAX_NEW_BYTES = 256 << 20

_ISOLATED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_DEFAULT = "refs/moorage/default"
_BRANCHES = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class GitError(MoorageError):
    def __init__(self, message: str) -> None:
        super().__init__("repository", without_credentials(message))


@contextlib.asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[None]:
    """Against other tasks, and other workers on this root. The lock's age says when the folder was last used."""
    while (descriptor := _try_folder(folder)) is None:  # noqa: ASYNC110
        await asyncio.sleep(LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        os.utime(descriptor)
        os.close(descriptor)


def _try_folder(folder: Path) -> int | None:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):  # its last holder is removing it
        return try_lock(folder / "lock")
    return None


async def remove(folder: Path) -> None:
    await asyncio.to_thread(_remove, folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):  # build tools leave folders that even their owner cannot write
        for path in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


class Clone:
    def __init__(self, clones: Path, repo: str) -> None:
        self._repo = repo
        self._folder = clones / hashlib.sha256(repo.encode()).hexdigest()[:24]
        self.path = self._folder / "git"

    async def commit_of(self, revision: str, batch: str) -> str:
        """The repository is fetched once for each batch, and not at all for a commit that is here already."""
        async with locked(self._folder):
            fetched = self._folder / "fetched"
            try:
                if not self.path.exists():
                    await self._clone()
                elif re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", revision) and await self._find(revision):
                    return revision
                elif not fetched.exists() or fetched.read_text() != batch:
                    await self._update()
            except GitError as error:
                raise GitError(f"{self._repo} cannot be fetched: {error}") from None
            fetched.write_text(batch)
            if commit := await self._find(revision) or await self._find(revision.removeprefix("origin/")):
                return commit
            with contextlib.suppress(GitError):  # such as a pull request's head, which no branch holds
                await self._fetch("--", self._repo, f"+{revision}:refs/moorage/wanted")
                if commit := await self._find("refs/moorage/wanted"):
                    return commit
            raise GitError(f"{self._repo} has no revision {revision}.")

    async def _clone(self) -> None:
        for leftover in self._folder.glob("partial-*"):
            await remove(leftover)
        scratch = self._folder / f"partial-{new_id(8)}"  # a dead worker's git may still be at work on its own
        # Working copies borrow its objects, so none may ever be pruned.
        await _git("clone", "--bare", "--quiet", "--template=", "-c", "gc.auto=0", "--", self._repo, str(scratch))
        await _git("--git-dir", str(scratch), "remote", "remove", "origin")  # its address may hold a token
        scratch.rename(self.path)

    async def _update(self) -> None:
        try:
            await self._fetch("--prune", "--", self._repo, *_BRANCHES, f"+HEAD:{_DEFAULT}")
            await self._run("symbolic-ref", "HEAD", _DEFAULT)
        except GitError:  # a bare repository's HEAD often names a branch that it does not have
            await self._fetch("--prune", "--", self._repo, *_BRANCHES)

    async def _fetch(self, *words: str) -> None:
        await self._run("fetch", "--quiet", "--no-write-fetch-head", "--no-recurse-submodules", *words)

    async def _find(self, revision: str) -> str | None:
        with contextlib.suppress(GitError):
            return (await self._run("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")).decode().strip()
        return None

    async def _run(self, *words: str) -> bytes:
        return await _git("--git-dir", str(self.path), *words)


class WorkingCopy:
    def __init__(self, clone: Clone, commit: str, folder: Path) -> None:
        self.commit = commit
        self.path = folder / "workspace"
        self._clone = clone
        self._index, self._objects = folder / "index", folder / "objects"

    async def create(self, patch: bytes) -> None:
        """The commit, with a checkpoint's patch applied."""
        for leftover in (self.path, self._objects):
            await remove(leftover)
        source = str(self._clone.path)
        await _git("clone", "--quiet", "--shared", "--no-checkout", "--template=", source, str(self.path), own=True)
        await _git("checkout", "--quiet", "--detach", self.commit, cwd=self.path, own=True)
        self._objects.mkdir()
        shutil.copy2(self.path / ".git" / "index", self._index)
        if patch:
            await _git("apply", "--whitespace=nowarn", cwd=self.path, own=True, given=patch)

    async def patch(self) -> bytes:
        """All that differs from the commit, whether the agent committed it or not. Ignored files are left out."""
        self._index.with_suffix(".lock").unlink(missing_ok=True)  # left by a crash
        listing = ("ls-files", "-z", "--others", "--exclude-standard")
        pending, changed = (await self._run(*listing, "--modified")).split(b"\0")[:-1], []
        while pending:
            if (name := pending.pop()).endswith(b"/"):  # a repository that the agent made, whose files count too
                pending += [name + inner for inner in (await self._run(*listing, within=name)).split(b"\0")[:-1]]
            else:
                changed.append(name)
        if await asyncio.to_thread(self._size_of, changed) > MAX_NEW_BYTES:
            raise GitError(f"The job changed over {MAX_NEW_BYTES >> 20} MiB of files that git does not ignore.")
        if changed:
            names = b"".join(name + b"\0" for name in sorted(changed))
            await self._run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=names)
        return await self._run("diff-index", "--cached", "--binary", "--no-ext-diff", "--no-textconv", self.commit)

    def _size_of(self, names: list[bytes]) -> int:
        size = 0
        for name in names:
            with contextlib.suppress(OSError):
                size += (self.path / os.fsdecode(name)).lstat().st_size
        return size

    async def _run(self, *words: str, given: bytes | None = None, within: bytes = b"") -> bytes:
        tree = self.path / os.fsdecode(within)
        places = {
            "GIT_DIR": self._clone.path,
            "GIT_WORK_TREE": tree,
            "GIT_INDEX_FILE": self._index.with_name("no-index") if within else self._index,
            "GIT_OBJECT_DIRECTORY": self._objects,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": self._clone.path / "objects",
        }
        return await _git(*words, cwd=tree, own=True, given=given, places=places)


async def _git(
    *words: str,
    cwd: Path | None = None,
    own: bool = False,
    given: bytes | None = None,
    places: Mapping[str, Path] = {},
) -> bytes:
    """Fetching needs the user's configuration, for credentials. With `own` it is left out, so that machines agree."""
    environment = {"PATH": os.environ.get("PATH", os.defpath), **_ISOLATED} if own else dict(os.environ)
    environment |= {"GIT_TERMINAL_PROMPT": "0"} | {name: str(path) for name, path in places.items()}
    pipes: dict[str, Any] = {"stdin": DEVNULL if given is None else PIPE, "stdout": PIPE, "stderr": PIPE}
    try:
        process = await asyncio.create_subprocess_exec(
            "git", *words, cwd=cwd or "/", env=environment, start_new_session=True, **pipes
        )
    except OSError as error:
        raise GitError(f"git cannot run: {error.filename}: {error.strerror}.") from None
    try:
        async with asyncio.timeout(GIT_SECONDS):
            output, complaint = await process.communicate(given)
    except TimeoutError:
        raise GitError(f"git took more than {GIT_SECONDS} s.") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # on which it removes its lock files
            await process.wait()
    if process.returncode:
        raise GitError(one_line(complaint.decode(errors="replace").replace("fatal: ", ""), 500) or "git failed")
    return output
