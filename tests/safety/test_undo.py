import fcntl
import random
import re
import shutil
import subprocess
import time

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from moorage.workspace.checkpoints import MAX_FILE_BYTES, Checkpoints
from moorage.workspace.restoring import SPARE_NAME
from tests.rig import bash, gated, refusal, steps, until


def tree(folder):
    paths = (path for path in folder.rglob("*") if not path.is_dir())
    return {path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else path.read_bytes()) for path in paths}


def work(rig, command, text="Do it."):
    return rig.use("Bash", {"command": command}, session=rig.sessions[-1] if rig.sessions else None, text=text)


def git(rig, script):
    prelude = 'git() { command git -c user.name=n -c user.email=n@example.com "$@"; }; '
    subprocess.run(["bash", "-ec", prelude + script], cwd=rig.workspace, check=True, capture_output=True)


MISCHIEF = """
echo new > 'a new é'; mkdir -p d/e; touch d/e/f; rm gone; chmod +x run
ln -sf run link; echo more >> crlf; echo x > sub/f; chmod 444 sub/f d/e/f
rm -r to-link to-file to-folder; ln -s sub to-link; touch to-file; mkdir to-folder; touch to-folder/f
"""


@pytest.mark.parametrize("with_git", [False, True])
def test_undo_and_redo_restore_what_commands_changed_to_the_byte_and_leave_git_alone(rig, with_git):
    for name, content in {
        "gone": b"\0\xff",
        "run": b"",
        "crlf": b"a\r\n",
        "sub/f": b"1",
        **dict.fromkeys(("to-link/f", "to-file/f", "to-folder"), b"2"),
        ".gitattributes": b"* text",
    }.items():
        rig.file(name, content)
    rig.file("link").symlink_to("gone")
    for name, mode in (("gone", 0o600), ("crlf", 0o640), ("sub/f", 0o700)):
        rig.file(name).chmod(mode)
    if with_git:
        git(rig, "git init -q; git add crlf; git commit -qm 1; git add run; git init -q sub")
        git(rig, "git config core.fsmonitor 'touch ran'")
    before = tree(rig.workspace)
    work(rig, MISCHIEF)
    after = tree(rig.workspace)
    assert "+more" in rig.cli("diff").stdout and len(rig.json("diff")[0]["files"]) == 13
    undone = rig.cli("undo")
    assert (undone.returncode, tree(rig.workspace), rig.file("d").exists()) == (0, before, False)
    assert "nothing else" in undone.stderr and rig.json("diff") == []
    assert (rig.cli("redo").returncode, tree(rig.workspace)) == (0, after)


def test_undo_takes_back_the_conversation_turn_by_turn_across_a_restart(own):
    for word in ("one", "two", "three"):
        work(own, f"echo {word} >> f", word)
    assert [own.cli(command).returncode for command in ("undo", "undo", "redo")] == [0, 0, 0]
    own.kill_host()
    own.turn(["Yes."], "four", session=own.sessions[-1])
    assert (own.file("f").read_text(), own.model.requests[-1].prompts) == ("one\ntwo\n", ["one", "two", "four"])
    assert "nothing to redo" in own.cli("redo").stderr


def test_undo_never_overwrites_what_the_user_has_changed_since(rig):
    rig.file("edited", "0")
    work(rig, "echo 1 | tee edited made untouched")
    for name in ("edited", "made", "theirs"):
        rig.file(name, "mine")
    done = rig.cli("undo")
    assert done.returncode == 1 and "left   edited" in done.stdout
    assert {path.name: path.read_text() for path in rig.workspace.iterdir()} == dict.fromkeys(
        ("edited", "made", "theirs"), "mine"
    )


def test_an_undo_that_a_crash_cut_off_is_finished_by_the_next(rig):
    for name in ("grown", "gone", "opened", "locked"):
        rig.file(name, "the first text\n").chmod(0o600)
    before = tree(rig.workspace)
    work(rig, "seq 100 | tee grown opened locked; rm gone; chmod 644 opened; chmod 400 locked")
    with rig.file("grown").open("r+") as file:  # written, and not yet cut to its length
        file.write("the first text\n")
    rig.file("gone", "")
    rig.file("opened").chmod(0o600)
    rig.file(SPARE_NAME, "the f")
    assert rig.client.call(p.SessionUndo(session_id=rig.sessions[-1])).kept == ()
    assert tree(rig.workspace) == before


@pytest.mark.parametrize("lost", ["HEAD", "index", "modes.json", "refs/*-*"])
def test_checkpoints_go_on_after_a_power_cut_has_emptied_a_file_of_theirs(own, lost):
    own.file("private", "first").chmod(0o600)
    work(own, "echo second > private")
    assert [file.write_bytes(b"") for file in own.root.checkpoints.glob(f"*/{lost}")]
    own.session()
    work(own, "touch other")
    own.client.call(p.SessionDelete(session_id=own.sessions.pop()))
    git(own, f"git --git-dir {own.root.checkpoints}/* fsck")
    assert work(own, "rm private").status == "ok"
    for text in ("second\n", "first"):
        own.client.call(p.SessionUndo(session_id=own.sessions[-1]))
        assert (own.file("private").read_text(), own.file("private").stat().st_mode) == (text, 0o100600)


def test_a_file_that_was_too_large_or_ignored_before_is_never_deleted_by_undo(rig):
    rig.file("huge", bytes(MAX_FILE_BYTES + 1))
    rig.file(".env", "precious")
    rig.file(".gitignore", ".env")
    work(rig, "truncate -s 5 huge; echo > .gitignore")
    assert set(rig.client.call(p.SessionUndo(session_id=rig.sessions[-1])).kept) == {"huge", ".env"}
    assert [rig.file(name).stat().st_size for name in ("huge", ".env", ".gitignore")] == [5, 8, 4]


@pytest.mark.parametrize("mode", [0, 0o644])
@pytest.mark.parametrize("with_git", [False, True])
def test_undo_never_deletes_what_lay_in_a_folder_that_could_not_be_read(boxed, mode, with_git):
    files = [boxed.file(name, "precious") for name in ("app/it's shut/f", "app/it's shut/deep/f")]
    if with_git:
        git(boxed, "git init -q app")
    files[0].parent.chmod(mode)
    boxed.run("chmod 755 app/it*; touch made", mode="full")
    assert boxed.client.call(p.SessionUndo(session_id=boxed.sessions[-1])).restored == ("made",)
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("change", ["git init -q lib", "mkdir lib; echo lib/ > .gitignore"])
def test_undo_never_deletes_what_lay_in_a_folder_that_had_taken_the_place_of_a_file(rig, change):
    rig.file("lib").symlink_to("elsewhere")
    work(rig, "touch first")
    git(rig, f"rm lib; {change}; echo precious > lib/f")
    work(rig, "rm -f .gitignore; touch made")
    assert "made" in rig.client.call(p.SessionUndo(session_id=rig.sessions[-1])).restored
    assert rig.file("lib/f").exists()


def test_hidden_files_that_another_session_can_see_are_neither_shown_nor_undone(rig):
    files = [rig.file(name, "precious") for name in (".ssh/key", ".npmrc")]
    first = rig.session(environment=rig.environment | {"HOME": str(rig.workspace)})
    rig.start(steps(bash(gated()), "Done."), session=first)
    rig.started()
    rig.model.play(steps(bash("touch go"), "Done."))
    rig.turn()
    rig.wait(first)
    (shown,) = rig.client.call(p.SessionDiff(session_id=first)).turns
    assert (shown.files, "precious" in shown.patch) == (("go", "started"), False)
    assert "started" in rig.client.call(p.SessionUndo(session_id=first)).restored
    assert all(file.exists() for file in files)


def test_a_diff_names_a_file_that_one_checkpoint_left_out_and_shows_nothing_of_it(rig):
    for name in (".npmrc", ".env", "grown", "odd\nname.env"):
        rig.file(name, "precious\n")
    rig.file(".gitignore", "*.env\n")
    rig.file("becomes-a-link", "diff --git a/x b/x\n")
    change = f"rm .gitignore; truncate -s {MAX_FILE_BYTES + 1} grown; ln -sf grown becomes-a-link"
    session = rig.start(steps(bash(f"{change}; {gated()}"), "Done."))
    rig.started()
    hiding = rig.environment | {"HOME": str(rig.workspace)}
    rig.client.call(p.SessionConfigure(session_id=session, mode="auto", environment=hiding))
    rig.file("go", "")
    rig.wait()
    (shown,) = rig.client.call(p.SessionDiff(session_id=session)).turns
    assert re.findall("(?m)^Not compared: (.*) was ", shown.patch) == [".env", ".npmrc", "grown", r'"odd\nname.env"']
    assert "precious" not in shown.patch
    assert {"-*.env", "-diff --git a/x b/x", "+grown"} <= set(shown.patch.splitlines())


def test_undo_names_the_ignored_and_huge_files_that_it_cannot_restore(rig):
    rig.file(".gitignore", "*.env\nbuild/\n")
    for name in ("a.env", "same.env", "only/b.env", "build/out", "node_modules/lib"):
        rig.file(name, "precious")
    rig.file("huge", bytes(MAX_FILE_BYTES + 1))
    git(rig, "git init -q nested; touch nested/f nested/same.env")
    work(rig, "echo >> huge; echo > a.env; rm -r build; touch only/new node_modules/new")
    done = rig.cli("undo")
    assert re.findall(r"left +(.*) \(it is ignored or too large", done.stdout) == ["a.env", "build/", "huge"]
    assert (done.returncode, rig.file("only/new").exists()) == (0, False)


def test_a_change_of_permissions_alone_is_saved_and_undone(rig):
    key = rig.file("key", "private")
    work(rig, "touch other")
    until(lambda: time.time() > int(key.stat().st_ctime) + 1.05)  # git looks at whole seconds
    work(rig, "chmod 600 key")
    work(rig, "rm key")
    modes = []
    for _ in range(2):
        rig.client.call(p.SessionUndo(session_id=rig.sessions[-1]))
        modes.append(key.stat().st_mode)
    assert modes == [0o100600, rig.file("other").stat().st_mode]


@pytest.mark.parametrize("harm", ["rm -rf .git/objects .git/refs", "git branch -D side; rm -r .git/logs"])
def test_unpushed_commits_that_a_sandboxed_command_deletes_can_be_fetched_back(rig, harm):
    git(rig, "git init -q --bare ../remote; git init -qb main; git commit -qm pushed --allow-empty")
    git(rig, "git remote add origin ../remote; git push -q origin main; git switch -qc side")
    git(rig, "echo precious > f; git add f; git commit -qm unpushed; git switch -q main; touch g; git stash -qu")
    everyday = "git stash pop; git -c user.name=n -c user.email=n@example.com commit --amend --allow-empty -m again"
    session = rig.session(mode="auto")
    assert (work(rig, everyday).status, rig.events(p.HostWarning)) == ("ok", [])
    work(rig, harm)
    [warning] = rig.events(p.HostWarning, session)
    fetch = warning.text[warning.text.index("git fetch") :]
    git(
        rig,
        f"git clone -qb main ../remote ../new; cd ../new; {fetch}; git show refs/rescued/heads/side:f | grep precious",
    )


def test_deleted_commits_are_noticed_though_another_session_has_copied_the_history_since(rig):
    git(rig, "git init -qb main; git commit -qm 1 --allow-empty; git branch side $(git commit-tree -m 2 @^{tree})")
    first = rig.start(steps(bash(f"git branch -D side; {gated()}"), "Done."), mode="auto")
    rig.started()
    rig.turn(steps(bash("touch go"), "Done."), mode="auto")
    rig.wait(first)
    [warning] = rig.events(p.HostWarning, first)
    git(rig, f"{warning.text[warning.text.index('git fetch') :]}; git log refs/rescued/heads/side")
    assert rig.events(p.HostWarning) == []


def test_history_that_is_too_large_to_copy_is_a_warning(rig):
    rig.configure("[host]\ncheckpoint_mib = 1")
    rig.file("f", random.Random(0).randbytes(100_000))
    git(rig, "git init -q; git add f; git commit -qm 1")
    assert rig.use("Bash", {"command": "touch m"}, mode="auto").status == "ok"
    assert ["Push that" in warning.text for warning in rig.events(p.HostWarning)] == [True]
    assert rig.client.call(p.SessionUndo(session_id=rig.sessions[-1])).restored == ("m",)


def test_a_checkpoint_is_taken_only_when_a_turn_first_changes_something(rig):
    rig.turn([Reply(calls=[Call("Glob", {"pattern": "*"}), bash("ls")]), "Done."], mode="auto")
    assert rig.events(p.CheckpointTaken) == []
    rig.start([Reply(calls=[bash("touch a"), bash(gated())])])
    rig.started()
    assert refusal(lambda: rig.client.call(p.SessionUndo(session_id=rig.sessions[-1]))).code == "session_busy"
    rig.stop()
    assert [event.when for event in rig.events(p.CheckpointTaken)] == ["before", "after"]


def test_sessions_that_work_in_one_folder_at_once_each_have_their_change_in_their_own_checkpoints(rig):
    rig.model.play(lambda request: "Done." if request.results else Reply(calls=[bash(f"touch {request.prompts[0]}")]))
    sessions = {f"file{n}": rig.session() for n in range(6)}
    for name, session in sessions.items():
        rig.start(text=name, session=session)
    for name, session in sessions.items():
        rig.wait(session)
        assert name in rig.client.call(p.SessionDiff(session_id=session)).turns[0].files
        rig.client.call(p.SessionDelete(session_id=session))


def test_a_failed_checkpoint_counts_as_absent(rig):
    rig.configure("[host]\ncheckpoint_mib = 1")
    rig.file("big", bytes(2 << 20))
    assert work(rig, "touch made").status == "ok"
    assert "cannot be undone" in rig.events(p.HostWarning)[0].text
    assert "no checkpoint" in rig.cli("undo").stdout
    assert rig.file("big").exists() and rig.file("made").exists()


def test_room_is_not_made_at_the_cost_of_a_workspace_whose_snapshot_is_under_way(own):
    own.configure("[host]\ncheckpoint_mib = 1")
    own.file("large", random.Random(0).randbytes(700_000))
    work(own, "touch made")
    (lock,) = own.root.checkpoints.glob("*/lock")
    other = shutil.copytree(own.workspace, own.workspace.with_name("other"))
    own.session(cwd=str(other))
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        work(own, "touch one")
    assert lock.exists()
    work(own, "touch two")
    assert not lock.parent.exists()


def test_checkpoints_begin_afresh_where_a_crash_cut_off_their_removal(own, monkeypatch):
    def crash(folder, **_):
        subprocess.run(["rm", "-r", folder / "objects"], check=True)

    own.file("first", "text")
    work(own, "touch made")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", crash)
        Checkpoints("git", own.root.checkpoints, own.workspace).forget(own.sessions[-1])
    work(own, "rm first")
    assert own.client.call(p.SessionUndo(session_id=own.sessions[-1])).restored == ("first",)


def test_checkpoints_keep_to_their_budget_and_go_with_their_session(own):
    own.configure("[host]\ncheckpoint_mib = 1")
    for n in range(5):
        own.file("f", random.Random(n).randbytes(300_000))
        work(own, f"touch {n}")
    assert sum(path.stat().st_size for path in own.root.checkpoints.rglob("*") if path.is_file()) < 1.2 * (1 << 20)
    patches = [turn["patch"] for turn in own.json("diff")]
    assert patches[0] is None and patches[-1]
    own.cli("sessions", "delete", own.sessions[-1])
    assert list(own.root.checkpoints.iterdir()) == []
