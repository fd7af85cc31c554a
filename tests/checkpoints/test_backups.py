"""A restored backup can undo its turns, and never takes a turn whose record is missing for one that changed nothing."""

import os
import shutil
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.checkpoints import backup, records, trash
from moorage.checkpoints.contents import MAX_ROW_BYTES, ContentWriter
from moorage.checkpoints.damage import open_tracker
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.versions import FileChange, Version, linked_name
from moorage.checkpoints.windows import Author
from moorage.testing import Call
from tests.features.undo.helpers import diff, git, trashed, undo, work
from tests.rig import bash, gated, refusal, steps

LARGE = "x" * (MAX_ROW_BYTES + 1)


def back_up(rig):
    return rig.client.call(p.HostBackup(path=str(rig.workspace.with_name("copy.db"))))


def restore(rig, *files, loses_checkpoints=True):
    rig.stop_host()
    for file in rig.root.database.parent.glob("*.db*" if loses_checkpoints else "log.db*"):
        file.unlink()
    if loses_checkpoints:
        shutil.rmtree(rig.root.checkpoints)
    for file in files:
        shutil.copy(file, f"{rig.root.database}{Path(file).name.removeprefix('copy.db')}")


@pytest.mark.e2e
def test_a_root_that_lost_everything_gets_undo_diffs_commits_and_the_trash_back(own):
    git(own, "git init -q; echo one > a; git add a; git commit -qm first")
    own.file("large", LARGE)
    own.file("untouched", "never-changed" * 50_000)
    work(own, "sh -c 'echo two > a; rm large'")
    work(own, "echo undone > b")
    undo(own)
    before, made = diff(own), back_up(own)
    assert Path(made.checkpoints).stat().st_mode & 0o777 == 0o600
    assert b"never-changed" not in Path(made.checkpoints).read_bytes()
    restore(own, made.path, made.checkpoints)
    assert diff(own) == before and trashed(own) == {("b", b"undone\n")}
    plan = own.client.call(p.CommitPreview(session_id=own.sessions[-1]))
    assert plan.is_complete and plan.files == ("a",)
    assert undo(own).is_complete and (own.file("a").read_text(), own.file("large").read_text()) == ("one\n", LARGE)
    assert not list(own.root.database.parent.glob("*.checkpoints"))


@pytest.mark.e2e
def test_a_turn_that_was_changing_files_during_the_backup_is_not_called_whole(own):
    own.start(steps(bash(f"{gated()}; touch late"), "Done."), mode="auto")
    own.started()
    made = back_up(own)
    own.file("go", "")
    own.wait()
    restore(own, made.path, made.checkpoints)
    own.answer(own.asked())
    own.wait()
    assert not undo(own).is_complete and own.file("late").exists()


def test_a_log_without_its_checkpoints_says_that_changes_are_missing_even_if_a_child_made_them(own):
    git(own, "git init -q; git commit -qm first --allow-empty")
    spawn = Call("agent_spawn", {"prompt": "child", "name": "child"})
    scripts = {
        "Do it.": steps(Call("load_tools", {"group": "agents"}), spawn, Call("agent_wait", {}), "Over."),
        "child": steps(Call("Write", {"path": "one", "content": "1"}), "Done."),
    }
    own.start(lambda request: scripts[request.prompts[0].splitlines()[0]](request), mode="auto")
    own.idle()
    restore(own, back_up(own).path)
    assert [(turn.number, turn.patch) for turn in diff(own)] == [(1, None)]
    commit = p.SessionCommit(session_id=own.sessions[-1], message="m")
    assert "not recorded" in refusal(lambda: own.client.call(commit)).message
    assert not undo(own, turns=len(own.events(p.TurnEnded))).is_complete


def test_a_root_keeps_its_newer_checkpoints_and_takes_from_the_backup_what_it_has_lost(own):
    deleted = own.session(mode="auto")
    work(own, "echo 1 > first")
    kept = own.session(mode="auto")
    work(own, "echo 2 > second")
    made = back_up(own)
    own.client.call(p.SessionDelete(session_id=deleted))
    work(own, "echo 3 > third")
    undo(own)
    restore(own, made.path, made.checkpoints, loses_checkpoints=False)
    assert trashed(own) == {("third", b"3\n")}
    assert [undo(own, session).deleted for session in (deleted, kept)] == [("first",), ("second",)]


@pytest.mark.e2e
def test_doctor_names_checkpoints_that_cannot_be_restored_and_the_host_works_without_them(own):
    work(own, "touch a")
    made = back_up(own)
    Path(made.checkpoints).write_bytes(b"ruined" * 1000)
    restore(own, made.path, made.checkpoints)
    assert not undo(own).is_complete
    assert "log.db.checkpoints" in own.cli("doctor").stdout


def test_restored_turns_come_before_newer_ones_and_bring_a_deleted_file_that_was_only_linked(tmp_path):
    old, new = (open_tracker(tmp_path / f"{name}.db", tmp_path / name, tmp_path) for name in ("old", "new"))
    (huge := tmp_path / "huge").write_bytes(content := os.urandom(backup.PIECE_BYTES + 1))
    huge.chmod(0o640)
    linked = Version(huge.stat().st_mode, linked_name(huge.stat()))
    with OpenFolders() as folders:
        assert old.contents.link(linked.content, folders, str(huge))
    huge.unlink()
    old.record([Author("s", "first", ("/",))], "a", [FileChange("/huge", linked, None)], ContentWriter(old.contents))
    trash.add(old.contents, [trash.Discarded("/huge", linked)], "s", "undo")
    later = FileChange("/later", None, Version(0o40755))
    new.record([Author("s", "second", ("/",))], "b", [later], ContentWriter(new.contents))
    backup.write(tmp_path / "old.db", old.contents.folder, tmp_path / "copy", [])
    with new.database.writing() as db:
        records.mark_incomplete(db, [Author("s", "first", ("/",))])  # as after a restore of the log alone
    for _ in range(2):  # a host may die before it has removed the file
        backup.restore(new, tmp_path / "copy", ["s"])
    changes = records.read_turns(new.database, "s", ["first", "second"]).changes
    assert [change.path for change in changes] == ["/huge", "/later"]
    [item] = trash.items(new.database)
    assert item.version == changes[0].before and new.contents.has(item.version)
    restored = new.contents.folder / item.version.content
    assert (restored.read_bytes(), restored.stat().st_mode) == (content, linked.mode)
    for tracker in (old, new):
        tracker.shut_down()
