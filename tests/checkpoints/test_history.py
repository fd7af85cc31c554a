"""Commits and stashes that a command destroys can be fetched back."""

import contextlib
import random
import tempfile
from pathlib import Path

import pytest

from moorage import protocol as p
from tests.features.undo.helpers import git, undo, work
from tests.rig import FULL_MODE, Rig, bash, gated, steps

COMMIT = "git -c user.name=n -c user.email=n@example.com commit"


def rescue(rig, session=None):
    """The command that the turn's one warning gives."""
    [warning] = rig.events(p.HostWarning, session)
    return warning.text[warning.text.index("git fetch") :]


@pytest.fixture
def elsewhere(rig):
    """Its workspace is on another file system than the root, so that nothing can be linked. No sandbox shows it."""
    if not Path("/dev/shm").is_dir():
        pytest.skip("needs /dev/shm")
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        contextlib.closing(Rig(rig.root.path, Path(folder, "ws"), rig.model, settings=FULL_MODE)) as made,
    ):
        made.session()
        yield made


@pytest.mark.parametrize("harm", ["rm -rf .git/objects .git/refs", "git branch -D side; rm -r .git/logs"])
def test_unpushed_commits_that_a_command_deletes_can_be_fetched_back(rig, harm):
    git(rig, "git init -q --bare ../remote; git init -qb main; git commit -qm pushed --allow-empty")
    git(rig, "git remote add origin ../remote; git push -q origin main; git switch -qc side")
    git(rig, "echo precious > f; git add f; git commit -qm unpushed; git switch -q main; touch g; git stash -qu")
    everyday = f"git stash pop; {COMMIT} --amend --allow-empty -m again"
    assert (work(rig, everyday).status, rig.events(p.HostWarning)) == ("ok", [])
    work(rig, harm)
    shown = git(rig, f"git clone -qb main ../remote ../new; cd ../new; {rescue(rig)}; git show rescued/heads/side:f")
    assert shown == "precious\n"


def test_a_nested_repository_that_is_deleted_gets_back_its_files_and_the_user_is_told_of_its_commits(rig):
    git(rig, "git init -q; git init -qb main api; cd api; echo precious > f; git add f; git commit -qm only")
    rig.use("Bash", {"command": "rm -rf api"}, mode="full")
    done = rig.cli("undo")
    assert (done.returncode, rig.file("api/f").read_text()) == (1, "precious\n") and rescue(rig) in done.stderr
    assert git(rig, f"cd api; git init -q; {rescue(rig)}; git log --format=%s rescued/heads/main") == "only\n"


def test_a_submodule_s_commits_can_be_fetched_back(rig):
    git(rig, "git init -qb main ../lib; git -C ../lib commit -qm shared --allow-empty; git init -q")
    git(rig, "git -c protocol.file.allow=always submodule add -q ../lib lib; git commit -qm 1")
    git(rig, "cd lib; git commit -qm unpushed --allow-empty")
    rig.use("Bash", {"command": "rm -rf lib .git/modules"}, mode="full")
    assert "unpushed" in git(rig, f"cd ../lib; {rescue(rig)}; git log rescued/heads/main")


@pytest.mark.parametrize("place", ["rig", "elsewhere"])
def test_stashes_that_are_cleared_can_be_fetched_back(request, place):
    rig = request.getfixturevalue(place)
    git(rig, "git init -q; touch f; git add f; git commit -qm 1; for n in 1 2; do echo $n > f; git stash -q; done")
    work(rig, "git stash clear; git gc -q --prune=now")
    assert git(rig, f"{rescue(rig)}; git show rescued/stashes/0:f rescued/stashes/1:f") == "2\n1\n"
    assert not undo(rig).is_complete


def test_a_branch_that_the_user_deletes_between_turns_is_no_warning(rig):
    git(rig, "git init -qb main; git commit -qm 1 --allow-empty; git branch side $(git commit-tree -m 2 @^{tree})")
    work(rig, "sh -c true")
    git(rig, "git branch -D side")
    work(rig, "sh -c true")
    assert rig.events(p.HostWarning) == []


def test_deleted_commits_are_noticed_though_another_session_looks_first(rig):
    git(rig, "git init -qb main; git commit -qm 1 --allow-empty; git branch side $(git commit-tree -m 2 @^{tree})")
    first = rig.start(steps(bash(f"git branch -D side; {gated()}"), "Done."), mode="auto")
    rig.started()
    rig.turn(steps(bash("touch go"), "Done."), mode="auto")
    rig.wait(first)
    git(rig, f"{rescue(rig, first)}; git log rescued/heads/side")
    assert rig.events(p.HostWarning) == []


def test_history_that_can_be_neither_linked_nor_copied_is_a_warning(elsewhere):
    elsewhere.configure("[host]\ncheckpoint_mib = 1")
    elsewhere.file("f", random.Random(0).randbytes(100_000))
    git(elsewhere, "git init -q; git add f; git commit -qm 1")
    work(elsewhere, "git rm -q f")
    assert ["Push that" in warning.text for warning in elsewhere.events(p.HostWarning)] == [True]
    assert undo(elsewhere).restored == ("f",)


@pytest.mark.parametrize("start", ["main", "--detach main"])
@pytest.mark.parametrize("command", [f"echo 3 > f; {COMMIT} -qam 3", "git checkout -q side"])
def test_undo_says_how_to_move_back_a_head_that_the_turn_moved(rig, start, command):
    git(rig, "git init -qb main; echo 1 > f; git add .; git commit -qm 1")
    git(rig, f"git checkout -qb side; echo 2 > f; git commit -qam 2; git checkout -q {start}")
    state = "git rev-parse HEAD; git status --short --branch"
    before = git(rig, state)
    work(rig, command)
    done = undo(rig)
    assert (done.restored, done.is_complete, rig.events(p.HostWarning)) == (("f",), True, [])
    git(rig, done.moved_heads[0].partition("run: ")[2])
    assert git(rig, state) == before
