"""Chooses where a pull request's commits go, and pushes to a remote that is a folder. Every function blocks."""

import fcntl
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.features.landing.api import PullRequestOptions, PushTarget
from moorage.features.landing.repository import Repository
from moorage.workspace.git import CARRYING_SUBJECT
from moorage.workspace.programs import trusted_program

SLUG_CHARACTERS = 40

_MAIN_BRANCHES = ("main", "master", "trunk", "develop")
_SERVER = re.compile(r"(?:(?!file:)\w+://(?:[^/]*@)?([^/]+)/|(?:[^/:]*@)?([^/:]+):(?!//))(.*?)(?:\.git)?/?")


def choose_target(
    repository: Repository,
    request: PullRequestOptions,
    program: str,
    new_branch: str,
    environment: Mapping[str, str],
    changeable: Sequence[Path],
) -> PushTarget:
    """A main branch is never pushed to. Its commits go to `new_branch`, unless the request names another."""
    current, remotes = repository.branch(), repository.remotes()
    remote = _push_remote(repository, current, remotes)
    for name in (request.branch, request.base):
        if name is not None and not repository.is_branch_name(name):
            raise MoorageError("invalid_request", f"{name!r} cannot be the name of a branch.")
    default = repository.git.answer("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD")
    main = {request.base, default.removeprefix(f"refs/remotes/{remote}/"), *_MAIN_BRANCHES}
    if request.branch and request.branch in main:
        raise MoorageError(
            "invalid_request", f"A pull request needs a branch of its own, which {request.branch} is not."
        )
    is_new = current is None or current in main
    branch = request.branch or (current if current and not is_new else new_branch)
    if is_new and repository.git.commit_named(f"refs/heads/{branch}") not in (None, repository.head()):
        raise MoorageError("conflict", f"There is a branch {branch} already. Name another with --branch.")
    address = repository.git.answer("remote", "get-url", "--push", "--", remote)
    server = _SERVER.fullmatch(address)
    folder = None if server else Path(os.path.realpath(repository.top / address.removeprefix("file://")))
    host = (server[1] or server[2]).lower() if server else ""
    return PushTarget(
        program=_program(program, host, repository.top, environment, changeable),
        remote=remote,
        branch=branch,
        is_new_branch=is_new,
        folder=str(folder) if folder and not any(map(folder.is_relative_to, changeable)) else None,
        project=server[3].strip("/") if server else "",
        is_fork=remote != "upstream" and "upstream" in remotes,
    )


def branch_name(title: str, session_id: str) -> str:
    slug = "-".join(re.findall(r"[a-z\d]+", title.partition("\n")[0].lower()))[:SLUG_CHARACTERS].strip("-")
    return f"moorage/{slug}-{session_id[:4]}" if slug else f"moorage/{session_id[:8]}"


def _push_remote(repository: Repository, branch: str | None, remotes: Mapping[str, str]) -> str:
    keys = (f"branch.{branch}.pushRemote", "remote.pushDefault")
    wanted = [*(repository.git.answer("config", key) for key in keys), "origin"]
    wanted += [repository.git.answer("config", f"branch.{branch}.remote"), *(remotes if len(remotes) == 1 else ())]
    for name in wanted:
        if name in remotes:
            return name
    advice = "Choose one with `git config remote.pushDefault NAME`." if remotes else "Add one with `git remote add`."
    raise MoorageError("no_remote", f"The repository has no remote named origin to push to. {advice}")


def _program(chosen: str, host: str, top: Path, environment: Mapping[str, str], changeable: Sequence[Path]) -> str:
    by_host = "glab" if "gitlab" in host else "gh" if "github" in host else None
    by_files = ("glab", "gh") if (top / ".gitlab-ci.yml").exists() else ("gh", "glab")
    names = (chosen,) if chosen != "auto" else (by_host,) if by_host else by_files
    for name in names:
        if trusted_program(name, environment, changeable):
            return name
    raise MoorageError("no_forge", f"A pull request needs {' or '.join(names)}. Install it, and log in with it.")


def switch_branch(repository: Repository, branch: str) -> None:
    """Start a branch at HEAD, which changes no file. It is safe to repeat."""
    if repository.branch() != branch:
        if head := repository.head():
            repository.git.run("update-ref", "-m", "branch: Created from HEAD", f"refs/heads/{branch}", head)
        repository.git.run("symbolic-ref", "-m", f"checkout: moving to {branch}", "HEAD", f"refs/heads/{branch}")


def carrying_commit(repository: Repository, head: str) -> str | None:
    """Return the commit with the user's uncommitted changes, if a worktree began with one and it is not public."""
    words = ("rev-list", "--first-parent", f"--grep=^{CARRYING_SUBJECT} ", head, "--not", "--remotes", "--")
    return next(iter(repository.git.answer(*words).split()), None)


def push_to_folder(repository: Repository, target: PushTarget, commit: str, lock: Path) -> None:
    """Push with none of the repository's settings. The lock keeps out the push of a host that has died."""
    assert target.folder is not None
    lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock.open("w") as held, repository.shared.on_files(repository.top) as bare:
        fcntl.flock(held, fcntl.LOCK_EX)
        git = replace(bare, variables={**bare.variables, "GIT_ALLOW_PROTOCOL": "file"}, lock=held.fileno())
        git.run("push", "--quiet", "--no-verify", target.folder, f"{commit}:refs/heads/{target.branch}")
    repository.git.run("update-ref", "-m", "update by push", f"refs/remotes/{target.remote}/{target.branch}", commit)
