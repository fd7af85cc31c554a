import os
import shutil
import subprocess
from pathlib import Path

import pytest

from moorage import protocol as p
from tests.features.undo.helpers import trashed
from tests.rig import bash, gated, refusal, steps

pytestmark = pytest.mark.e2e

LINES = "".join(f"line {n}\n" for n in range(20))


def git(folder, *words):
    command = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def with_repository(rig):
    for name, content in {"a.txt": LINES, "old.txt": "old\n", ".gitignore": ".env\nnode_modules/\n"}.items():
        rig.file(name, content)
    git(rig.workspace, "init", "-q")
    git(rig.workspace, "add", ".")
    git(rig.workspace, "commit", "-qm", "Begin")
    return rig


@pytest.fixture
def repo(rig):
    return with_repository(rig)


def create(rig, **options):
    made = rig.client.call(p.WorktreeCreate(**{"cwd": str(rig.workspace), **options}))
    return made, Path(made.path)


def status(rig):
    return [row.status for row in rig.client.call(p.WorktreeList()).worktrees]


def apply(rig, made):
    return rig.client.call(p.WorktreeApply(worktree_id=made.id))


def remove(rig, made, **options):
    return rig.client.call(p.WorktreeRemove(worktree_id=made.id, **options))


def test_a_sandboxed_session_commits_in_its_worktree_and_the_work_comes_home(repo):
    repo.file(".env", "KEY=1\n")
    repo.file("node_modules/x/.env", "theirs")
    repo.configure('[worktrees]\nsetup = "cat .env >> made; touch $MOORAGE_REPOSITORY/escaped; true"')
    commit = "git -c user.name=n -c user.email=n@example.com commit -qm Work"
    repo.model.play(steps(bash(f"git add made && {commit} && echo new > new.txt && rm old.txt"), "Done."))
    assert repo.cli("run", "--worktree", "--mode", "auto", "Work.").returncode == 0
    [row] = repo.json("worktrees", "list")
    assert repo.cli("run", "--session", row["sessionId"], "More.").returncode == 0
    assert (row["status"], row["files"], row["title"]) == ("unmerged", 3, "Work.")
    assert git(repo.workspace, "log", "-1", "--format=%s", row["branch"]) == "Work"
    assert git(repo.workspace, "status", "--porcelain") == ""
    assert not Path(row["path"], "node_modules").exists()

    refused = repo.cli("worktrees", "remove", row["id"])
    assert refused.returncode == 1
    assert "unmerged work in made, new.txt, old.txt" in refused.stderr
    assert "Changed 3 files" in repo.cli("worktrees", "apply", row["sessionId"]).stdout
    assert git(repo.workspace, "status", "--porcelain").split() == ["D", "old.txt", "??", "made", "??", "new.txt"]
    assert repo.file("made").read_text() == "KEY=1\n"
    assert f"stay on the branch {row['branch']}" in repo.cli("worktrees", "remove", row["id"][:5]).stdout
    assert not Path(row["path"]).exists()
    assert len(git(repo.workspace, "worktree", "list").splitlines()) == 1


def test_uncommitted_changes_are_carried_in_and_are_not_the_worktree_s_work(repo):
    repo.configure('[permissions]\ndeny = ["Read(*.pem)"]')
    repo.file("a.txt", f"mine\n{LINES}")
    repo.file("old.txt").unlink()
    for name in ("staged", "new/é", "dropped", ".env.local", "key.pem", "x.crypt"):
        repo.file(name, name)
    repo.file(".gitattributes", "*.crypt filter=crypt")
    git(repo.workspace, "add", "staged")
    before = git(repo.workspace, "status", "--porcelain", "--branch")
    made, path = create(repo)
    assert git(repo.workspace, "status", "--porcelain", "--branch") == before and status(repo) == ["empty"]
    committed = git(path, "ls-files", "-z").split("\0")[:-1]
    assert committed == [".gitattributes", ".gitignore", "a.txt", "dropped", "new/é", "staged"]
    assert (path / "a.txt").read_text() == f"mine\n{LINES}" and (path / ".env.local").exists()
    (path / "a.txt").write_text(f"mine\n{LINES}theirs\n")
    repo.file("a.txt", f"mine again\n{LINES}")
    repo.file("dropped").unlink()
    assert apply(repo, made).files == ("a.txt",)
    assert repo.file("a.txt").read_text() == f"mine again\n{LINES}theirs\n"
    assert not remove(repo, made).kept_branch


def test_what_a_sparse_checkout_leaves_out_does_not_count_as_deleted(repo):
    git(repo.workspace, "sparse-checkout", "set", "--no-cone", "/a.txt")
    assert git(create(repo)[1], "rev-parse", "HEAD") == git(repo.workspace, "rev-parse", "HEAD")


def test_the_host_runs_nothing_that_the_repository_names(repo, tmp_path):
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {tmp_path}/marker\ncat")
    program.chmod(0o755)
    repo.file(".git/info/attributes", "* filter=x merge=x diff=x\n")
    for hook in ("post-checkout", "reference-transaction", "post-index-change", "pre-commit"):
        shutil.copy(program, repo.file(f".git/hooks/{hook}", ""))
    for key in (
        "core.fsmonitor",
        "filter.x.clean",
        "filter.x.smudge",
        "merge.x.driver",
        "diff.x.command",
        "gpg.program",
    ):
        git(repo.workspace, "config", key, str(program))
    git(repo.workspace, "config", "commit.gpgSign", "true")
    assert repo.outcome(bash(": > /dev/null; exit"), "auto") == "ok"  # which copies the history
    made, path = create(repo)
    (path / "a.txt").write_text(LINES + "theirs\n")
    repo.file("a.txt", "ours\n" + LINES)
    apply(repo, made)
    remove(repo, made, keep_branch=True)
    assert repo.file("a.txt").read_text() == f"ours\n{LINES}theirs\n"
    assert not (tmp_path / "marker").exists()


def test_a_conflict_changes_nothing_and_the_work_can_be_left_on_the_branch(repo):
    made, path = create(repo)
    (path / "a.txt").write_text("theirs\n")
    (path / "new.txt").write_text("new\n")
    repo.file("a.txt", "ours\n")
    assert status(repo) == ["conflicting"]
    assert "conflict with yours in a.txt" in refusal(lambda: apply(repo, made)).message
    assert (repo.file("a.txt").read_text(), repo.file("new.txt").exists()) == ("ours\n", False)
    assert remove(repo, made, keep_branch=True).kept_branch
    assert git(repo.workspace, "show", f"{made.branch}:a.txt", f"{made.branch}:new.txt").split() == ["theirs", "new"]


def test_applying_again_brings_only_what_is_new_and_a_reverted_apply_is_unmerged_again(repo):
    made, path = create(repo)
    assert status(repo) == ["empty"]
    (path / "a.txt").write_text(LINES + "first\n")
    (path / "passing").write_text("x")
    apply(repo, made)
    (path / "a.txt").write_text(LINES + "second\n")
    (path / "passing").unlink()
    assert sorted(apply(repo, made).files) == ["a.txt", "passing"]
    assert (repo.file("a.txt").read_text(), repo.file("passing").exists()) == (LINES + "second\n", False)
    repo.file("a.txt", "reworked\n")
    assert (status(repo), apply(repo, made).files) == (["merged"], ())
    git(repo.workspace, "checkout", ".")
    assert status(repo) == ["unmerged"]


def test_applying_never_writes_through_a_link_or_over_a_folder(repo, tmp_path):
    made, path = create(repo)
    (path / "link").mkdir()
    (path / "link/file").write_text("x")
    (path / "folder").write_text("x")
    (tmp_path / "outside").mkdir()
    repo.file("link").symlink_to(tmp_path / "outside")
    repo.file("folder/mine", "mine")
    assert "in folder, link/file." in refusal(lambda: apply(repo, made)).message
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize(
    "work",
    [
        "echo KEY=2 > .env",
        "git init -q nested && touch nested/file",
        "mkdir node_modules; touch node_modules/x; git add -f .",
    ],
)
def test_work_that_git_would_overlook_keeps_a_worktree(repo, work):
    repo.file(".env", "KEY=1\n")
    made, path = create(repo)
    subprocess.run(work, shell=True, cwd=path, check=True)
    assert "was not removed" in refusal(lambda: remove(repo, made)).message
    assert path.exists()


@pytest.mark.parametrize("move", ["switch -c feature", "branch -m feature"])
def test_commits_on_a_branch_that_the_worktree_made_or_renamed_are_unmerged_even_when_pushed(repo, move):
    made, path = create(repo)
    git(path, *move.split())
    (path / "new.txt").write_text("new\n")
    git(path, "add", ".")
    git(path, "commit", "-qm", "Work")
    git(path, "update-ref", "refs/remotes/origin/feature", "HEAD")
    git(path, "tag", "v1")
    git(path, "switch", "-c", "later")
    assert status(repo) == ["unmerged"]
    assert "unmerged work in new.txt" in refusal(lambda: remove(repo, made)).message
    git(repo.workspace, "branch", "release", "feature")
    assert status(repo) == ["merged"]


def test_a_merged_branch_goes_with_its_worktree_but_not_while_a_session_works_there(repo):
    made, path = create(repo)
    git(path, "commit", "-qm", "Empty", "--allow-empty")
    git(repo.workspace, "merge", "-q", made.branch)
    repo.start(steps(bash(gated()), "Done."), session=repo.session(cwd=made.cwd))
    assert refusal(lambda: remove(repo, made)).code == "session_busy"
    repo.stop()
    (path / "started").unlink(missing_ok=True)
    assert not remove(repo, made).kept_branch
    assert git(repo.workspace, "branch", "--list", "moorage/*") == ""


def test_listed_files_are_copied_in_unless_a_rule_denies_them(repo):
    repo.file("sub/notes.local", "x")
    repo.file("sub/denied.local", "x")
    repo.file("only/.env", "x")
    repo.file(".worktreeinclude", "\ufeff*.local\r\n\r\n# a comment\r\n")
    repo.configure('[permissions]\ndeny = ["Read(denied.local)"]')
    made, path = create(repo, cwd=str(repo.file("sub")))
    assert list(Path(made.cwd).iterdir()) == [path / "sub/notes.local"]
    assert (path / "only/.env").exists()
    assert status(repo) == ["empty"]


def test_the_commit_that_it_began_from_is_not_its_work_even_once_that_is_amended(repo):
    repo.file("a.txt", "draft\n")
    git(repo.workspace, "commit", "-qam", "Draft")
    made, path = create(repo)
    repo.file("a.txt", "final\n")
    git(repo.workspace, "commit", "-qa", "--amend", "--no-edit")
    (path / "old.txt").unlink()
    (path / "old.txt").mkdir()
    (path / "old.txt/tool").write_bytes(b"\0\xff")
    (path / "old.txt/tool").chmod(0o755)
    assert apply(repo, made).files == ("old.txt", "old.txt/tool")
    assert (repo.file("old.txt/tool").read_bytes(), os.access(repo.file("old.txt/tool"), os.X_OK)) == (b"\0\xff", True)


def test_commits_on_a_detached_head_outlive_the_worktree(repo):
    made, path = create(repo)
    git(path, "checkout", "-q", "--detach")
    git(path, "commit", "-qm", "Detached", "--allow-empty")
    assert remove(repo, made).kept_branch
    assert git(repo.workspace, "log", "-1", "--format=%s", made.branch) == "Detached"


def test_the_set_up_runs_once_and_before_the_first_request_though_the_host_dies(own):
    with_repository(own).configure(f"[worktrees]\nsetup = '{gated()}'")
    own.workspace = Path(create(own)[0].cwd)
    own.start(["Done.", "Done."])
    pid = own.started()
    own.kill_host()
    assert (own.snapshot().session.status, own.model.requests) == ("running", [])
    own.file("go", "")
    own.wait()
    own.turn(session=own.sessions[-1])
    assert (own.started(), len(own.events(p.ErrandStarted))) == (pid, 1)


def test_a_worktree_that_a_crash_left_half_made_is_finished_by_the_same_command(own, tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    crash = f'case "$*" in *read-tree*) mkdir {folder}/crashed 2>/dev/null && kill -9 $PPID;; esac'
    (folder / "git").write_text(f'#!/bin/sh\n{crash}\nexec {shutil.which("git")} "$@"')
    (folder / "git").chmod(0o755)
    with_repository(own)
    monkeypatch.setenv("PATH", f"{folder}:{own.environment['PATH']}")
    _, path = create(own)
    assert (folder / "crashed").exists()
    assert (git(path, "status", "--porcelain"), (path / "a.txt").read_text()) == ("", LINES)
    assert len(git(own.workspace, "worktree", "list").splitlines()) == 2


def test_a_failed_set_up_is_told_to_the_model_and_the_user(repo):
    repo.configure('[worktrees]\nsetup = ["sh", "-c", "echo no compiler; exit 3"]')
    repo.turn(["Done."], session=repo.session(cwd=create(repo)[0].cwd))
    [notice] = [event.text for event in repo.events(p.HostNotice) if event.topic == "worktree"]
    assert "exit status 3" in notice
    assert notice.endswith("no compiler\n")
    assert notice in [event.text for event in repo.events(p.HostWarning)]


def test_the_rest_of_the_root_stays_hidden_from_a_worktree(repo):
    session, root = repo.session(cwd=create(repo)[0].cwd, mode="auto"), repo.root
    look = f"find {root.database.parent} {root.secrets} -type f; cat {root.config}; echo > ../.record.json"
    text = repo.use("Bash", {"command": look}, session=session).text
    assert not any(word in text for word in ("log.db", "environments", "connections"))
    assert "../.record.json: Read-only file system" in text


def test_a_folder_with_no_repository_or_no_commit_is_refused_with_the_remedy(rig):
    assert "git init" in refusal(lambda: create(rig)).message
    git(rig.workspace, "init", "-q")
    assert "no commit yet" in refusal(lambda: create(rig)).message


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_a_worktree_gets_its_submodules_and_lfs_files_and_they_are_work_only_once_changed(repo, tmp_path):
    git(tmp_path, "clone", "-q", repo.workspace, "library")
    git(repo.workspace, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "deps/library")
    git(repo.workspace, "lfs", "install", "--local")
    git(repo.workspace, "lfs", "track", "*.bin")
    repo.file("large.bin", "large\n")
    git(repo.workspace, "add", ".")
    git(repo.workspace, "commit", "-qm", "More")
    made, path = create(repo)
    assert ((path / "large.bin").read_text(), (path / "deps/library/old.txt").read_text()) == ("large\n", "old\n")
    assert status(repo) == ["empty"] and git(path, "status", "--porcelain") == ""
    assert git(path, "submodule", "status").startswith(git(tmp_path / "library", "rev-parse", "HEAD"))
    (path / "deps/library/old.txt").write_text("changed\n")
    assert "deps/library" in refusal(lambda: remove(repo, made)).message
    git(path / "deps/library", "stash")
    assert status(repo) == ["unmerged"]
    git(path / "deps/library", "stash", "drop")
    remove(repo, made)
    assert not path.exists() and git(repo.workspace, "status", "--porcelain") == ""


def test_a_cache_that_git_does_not_ignore_is_neither_carried_nor_work_unless_it_is_tracked(repo):
    repo.file(".mypy_cache/tracked", "old\n")
    git(repo.workspace, "add", ".mypy_cache")
    git(repo.workspace, "commit", "-qm", "Track a cache")
    mine = repo.file("pkg/__pycache__/a.pyc", "mine")
    made, path = create(repo)
    assert not (path / "pkg").exists()
    (path / "pkg/__pycache__").mkdir(parents=True)
    (path / "pkg/__pycache__/a.pyc").write_text("theirs")
    assert status(repo) == ["empty"]
    (path / ".mypy_cache/tracked").write_text("new\n")
    apply(repo, made)
    assert (mine.read_text(), repo.file(".mypy_cache/tracked").read_text()) == ("mine", "new\n")
    remove(repo, made)


def test_ignored_files_that_only_a_worktree_has_are_named_by_apply_and_go_to_the_trash(repo):
    repo.file(".gitignore", ".env\nnode_modules/\n*.db\nnotes/\n")
    repo.file(".env", "KEY=1\n")
    made, path = create(repo)
    own = {"notes/plan.md": b"plan", "new/dev.db": b"rows"}
    for name, content in {**own, "new/code.py": b"", "node_modules/x/index.js": b"", "notes/.cache/x": b""}.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    assert "unmerged work" in refusal(lambda: remove(repo, made)).message and trashed(repo) == set()
    assert sorted(apply(repo, made).left_out) == sorted(own)
    with (path / "huge.db").open("wb") as huge:
        huge.truncate(200 << 20)
    assert "huge.db is ignored by git, and too large" in refusal(lambda: remove(repo, made)).message
    (path / "huge.db").unlink()
    assert remove(repo, made).trashed == 2 and not path.exists()
    assert trashed(repo) == set(own.items())


def test_you_and_the_model_are_told_of_a_file_that_a_worktree_began_without(repo):
    repo.file("small.csv", "1")
    os.truncate(repo.file("data.csv", ""), 21 << 20)
    repo.turn(["Done."], session=repo.session(cwd=create(repo)[0].cwd, mode="auto"))
    (warning,) = repo.events(p.HostWarning)
    assert "lacks the uncommitted data.csv:" in warning.text and warning.text.encode() in repo.model.requests[0].raw
