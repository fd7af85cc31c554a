"""A worker's clones, and the working copies that it makes from them.

An agent can write to a working copy's `.git`, so git never uses that folder once the agent has started. The patch is
made with the clone's configuration, and with an index and objects that lie outside the working copy.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from pathlib import Path

from moorage.core.ids import new_id
from moorage.frontends.fleet.disk import locked, remove
from moorage.frontends.fleet.git import GitError, GitTimeoutError, git
from moorage.root import JOB_OBJECTS

SILENCE_SECONDS = 120  # how long a server may be silent while git reports progress
MAX_NEW_BYTES = 256 << 20

_DEFAULT, _WANTED = "refs/moorage/default", "refs/moorage/wanted"
_BRANCHES = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")


class Clone:
    def __init__(self, clones: Path, repo: str, *, silence_seconds: float = SILENCE_SECONDS) -> None:
        self._repo = repo
        self._silence = None if repo.startswith("/") else silence_seconds  # a local clone reports no progress
        self._folder = clones / hashlib.sha256(repo.encode()).hexdigest()[:24]
        self.path = self._folder / "git"

    async def commit_of(self, revision: str, batch: str) -> str:
        """Resolve a revision. The repository is fetched once per batch, and not at all for a known commit."""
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
            if commit := await self._fetch_unlisted(revision):
                return commit
            raise GitError(f"{self._repo} has no revision {revision}.")

    async def _clone(self) -> None:
        for leftover in self._folder.glob("partial-*"):
            await remove(leftover)
        scratch = self._folder / f"partial-{new_id(8)}"  # a dead worker's git may still be at work on its own
        # Working copies borrow its objects, so none may ever be pruned.
        options = ("--bare", "--progress", "--template=", "-c", "gc.auto=0")
        await git("clone", *options, "--", self._repo, str(scratch), silence=self._silence)
        await git("--git-dir", str(scratch), "remote", "remove", "origin")  # its address may hold a token
        scratch.rename(self.path)

    async def _update(self) -> None:
        try:
            await self._fetch("--prune", "--", self._repo, *_BRANCHES, f"+HEAD:{_DEFAULT}")
            await self._run("symbolic-ref", "HEAD", _DEFAULT)
        except GitTimeoutError:
            raise
        except GitError:  # a bare repository's HEAD often names a branch that it does not have
            await self._fetch("--prune", "--", self._repo, *_BRANCHES)

    async def _fetch_unlisted(self, revision: str) -> str | None:
        """Fetch a revision that no branch contains, such as a pull request's head."""
        try:
            await self._fetch("--", self._repo, f"+{revision}:{_WANTED}")
        except GitTimeoutError as error:
            raise GitError(f"{self._repo} cannot be fetched: {error}") from None
        except GitError:
            return None
        return await self._find(_WANTED)

    async def _fetch(self, *words: str) -> None:
        # Git reports no progress of a pack that it unpacks, however large its few objects are.
        start = ("--git-dir", str(self.path), "-c", "fetch.unpackLimit=1", "fetch", "--progress")
        await git(*start, "--no-write-fetch-head", "--no-recurse-submodules", *words, silence=self._silence)

    async def _find(self, revision: str) -> str | None:
        with contextlib.suppress(GitError):
            return (await self._run("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")).decode().strip()
        return None

    async def _run(self, *words: str) -> bytes:
        return await git("--git-dir", str(self.path), *words)


class WorkingCopy:
    def __init__(self, clone: Clone, commit: str, folder: Path) -> None:
        self.commit = commit
        self.path = folder / "workspace"
        self._clone = clone
        self._index, self._objects = folder / "index", folder / "objects"

    async def create(self, patch: bytes) -> None:
        """Check out the commit, and apply a checkpoint's patch."""
        for leftover in (self.path, self._objects):
            await remove(leftover)
        source = str(self._clone.path)
        await git("clone", "--quiet", "--shared", "--no-checkout", "--template=", source, str(self.path), isolated=True)
        await git("checkout", "--quiet", "--detach", self.commit, cwd=self.path, isolated=True)
        self._objects.mkdir()
        self.link_objects()
        shutil.copy2(self.path / ".git" / "index", self._index)
        if patch:
            await git("apply", "--whitespace=nowarn", cwd=self.path, isolated=True, given=patch)

    def link_objects(self) -> None:
        """Tell the sandbox which clone to show. It cannot go by git's `alternates`, which the agent can write."""
        with contextlib.suppress(FileExistsError):
            self.path.with_name(JOB_OBJECTS).symlink_to(self._clone.path / "objects")

    async def patch(self) -> bytes:
        """Return every change since the commit, whether or not the agent committed it, except in ignored files."""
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

    async def _run(self, *words: str, given: bytes = b"", within: bytes = b"") -> bytes:
        tree = self.path / os.fsdecode(within)
        paths = {
            "GIT_DIR": self._clone.path,
            "GIT_WORK_TREE": tree,
            "GIT_INDEX_FILE": self._index.with_name("no-index") if within else self._index,
            "GIT_OBJECT_DIRECTORY": self._objects,
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": self._clone.path / "objects",
        }
        return await git(*words, cwd=tree, isolated=True, given=given, paths=paths)
