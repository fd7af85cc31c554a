import asyncio
import subprocess

import pytest

from moorage.frontends.fleet.clones import Clone, WorkingCopy
from moorage.frontends.fleet.git import GitError
from tests.frontends.fleet.fleet import commit, git
from tests.rig import is_alive, until

WORK = """
git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Empty
echo changed > kept; git -c user.name=A -c user.email=a@example.com commit -qam Committed
rm gone; printf 'a\\r\\nb  ' > 'odd né'; printf '\\0\\1' > binary; chmod +x binary; ln -s kept link; touch ignored empty
git init -q nested; echo inner > nested/file
git config core.fsmonitor "touch $PWD/../ran"; git config filter.x.clean "touch $PWD/../ran"
echo '* filter=x' > .gitattributes
"""


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): (path.read_bytes(), path.lstat().st_mode) for path in paths}


def test_a_patch_carries_all_of_the_agents_work_to_another_machine_and_runs_none_of_its_configuration(tmp_path):
    base = commit(repo := tmp_path / "repo", kept="kept\n", gone="gone\n", **{".gitignore": "ignored\n"})

    async def copy_on(machine, patch):
        clone = Clone(tmp_path / machine / "clones", str(repo))
        copy = WorkingCopy(clone, await clone.commit_of(base, "batch"), tmp_path / machine)
        await copy.create(patch)
        return copy

    first = asyncio.run(copy_on("first", b""))
    subprocess.run(["bash", "-ec", WORK], cwd=first.path, check=True)
    second = asyncio.run(copy_on("second", patch := asyncio.run(first.patch())))
    assert files(second.path) == {name: file for name, file in files(first.path).items() if name != "ignored"}
    assert asyncio.run(second.patch()) == patch and not (tmp_path / "first" / "ran").exists()


def test_a_clone_is_fetched_once_for_each_batch(tmp_path):
    old = commit(repo := tmp_path / "repo", notes="old")
    clone = Clone(tmp_path / "clones", str(repo))

    def find(revision, batch):
        return asyncio.run(clone.commit_of(revision, batch))

    assert find("HEAD", "one") == old
    new = commit(repo, notes="new")
    assert [find("main", "one"), find("HEAD", "two"), find("origin/main", "two")] == [old, new, new]
    git(repo, "checkout", "-q", "--detach")
    git(repo, "update-ref", "refs/pull/1/head", proposed := commit(repo, notes="proposed"))
    assert find("refs/pull/1/head", "two") == proposed
    git(repo, "branch", "-f", "main", proposed)
    git(repo, "symbolic-ref", "HEAD", "refs/heads/unborn")
    assert find("main", "without a head") == proposed
    repo.rename(tmp_path / "moved")
    assert find(old, "three") == old
    with pytest.raises(GitError, match="cannot be fetched"):
        find("main", "three")


@pytest.mark.e2e
def test_a_silent_server_is_given_up_and_a_slow_one_is_not(tmp_path, monkeypatch):
    head = commit(repo := tmp_path / "repo", notes="first")
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")

    def find(server, revision, batch, patience):
        monkeypatch.setenv("GIT_SSH_COMMAND", f'serve() {{ {server}; eval "$2"; }}; serve')
        clone = Clone(tmp_path / "clones", f"stand-in:{repo}", silence_seconds=patience)
        return asyncio.run(clone.commit_of(revision, batch))

    def give_up(revision, batch):
        (pids := tmp_path / "pids").write_text("")
        with pytest.raises(GitError, match=r"cannot be fetched: its server has sent nothing for 0\.2 s"):
            find(f"echo $$ >> {pids}; exec sleep 600", revision, batch, 0.2)
        tries = pids.read_text().split()
        assert len(tries) <= 1
        until(lambda: not any(map(is_alive, tries)), "the server's end")

    give_up("main", "one")
    assert find("for _ in $(seq 25); do echo waiting >&2; sleep 0.1; done", "main", "one", 2) == head
    give_up("refs/pull/1/head", "one")
    give_up("main", "two")
