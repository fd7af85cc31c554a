"""Undo, redo and apply do all or nothing, on a full disk and across a crash."""

import contextlib
import os
import random
import shutil
import signal
import subprocess

import apsw
import pytest

from moorage import protocol as p
from moorage.checkpoints.contents import ContentStore
from moorage.checkpoints.database import CheckpointDatabase
from moorage.checkpoints.move import Move
from moorage.checkpoints.planner import Planner
from moorage.workspace.errors import ToolError
from tests.features.undo.helpers import LINES, git, trashed, tree, turn_with_a_pause, undo, work
from tests.rig import PATIENCE, Rig, bash, fill, is_alive, refusal, until

pytestmark = pytest.mark.e2e


@pytest.fixture
def cramped(rig, tmp_path):
    """Only its workspace lies on a small disk."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        with contextlib.closing(Rig(rig.root.path, disk / "ws", rig.model)) as made:
            yield made
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_an_undo_that_fills_the_disk_changes_nothing_and_can_be_tried_again(cramped):
    for number in range(5):
        cramped.file(f"d/{number}", random.Random(number).randbytes(200_000))
    before = tree(cramped.workspace)
    work(cramped, "rm -r d; touch made")
    after, filler = tree(cramped.workspace), fill(cramped, leaving=500_000)
    done = cramped.cli("undo")
    assert (done.returncode, tree(cramped.workspace)) == (1, after)
    assert "Nothing was undone: the disk that holds" in done.stderr and "is full" in done.stderr
    filler.unlink()
    assert (undo(cramped).is_complete, tree(cramped.workspace)) == (True, before)


def test_an_undo_that_the_root_has_no_room_to_record_changes_nothing(small):
    small.file("f", "old")
    work(small, "echo new > f; touch made")
    after, filler = tree(small.workspace), fill(small)
    assert "is full" in refusal(lambda: undo(small)).message and tree(small.workspace) == after
    filler.unlink()
    until(lambda: small.status().state == "ready")
    assert (undo(small).is_complete, small.file("f").read_text()) == (True, "old")


def test_an_apply_that_fills_the_disk_changes_nothing_and_can_be_tried_again(cramped):
    cramped.file("a.txt", LINES)
    git(cramped, "git init -q; git add .; git commit -qm 1")
    made = cramped.client.call(p.WorktreeCreate(cwd=str(cramped.workspace)))
    git(cramped, f"cd {made.path}; seq 100000 >> a.txt; touch new")
    mine = LINES.replace("line 1\n", "mine\n")
    cramped.file("a.txt", mine).chmod(0o600)
    cramped.client.call(p.WorktreeList())  # this writes the merged file into the repository's objects
    before, filler = tree(cramped.workspace), fill(cramped, leaving=100_000)
    error = refusal(lambda: cramped.client.call(p.WorktreeApply(worktree_id=made.id)))
    assert "is full" in error.message and tree(cramped.workspace) == before
    filler.unlink()
    assert cramped.client.call(p.WorktreeApply(worktree_id=made.id)).files == ("a.txt", "new")
    assert cramped.file("a.txt").read_text().startswith(f"{mine}1\n2\n")
    assert cramped.file("a.txt").stat().st_mode == 0o100600 and trashed(cramped) == {("a.txt", mine.encode())}


def test_an_undo_is_finished_though_the_host_and_the_client_both_die(own):
    for number in range(1500):
        own.file(f"d/{number}", str(number))
    before = tree(own.workspace)
    work(own, "rm -r d; touch made")
    host = own.status().pid
    own.client.close()
    with contextlib.closing(apsw.Connection(str(own.root.database))) as log:
        log.set_busy_timeout(PATIENCE * 1000)
        log.execute("BEGIN IMMEDIATE")  # so that the undo cannot be over before it is seen
        client = own.spawn("undo")
        while not list(own.root.checkpoints.glob("moves/[!.]*")):
            assert client.poll() is None
        client.kill()
        os.kill(host, signal.SIGKILL)
        until(lambda: not is_alive(host))
    until(lambda: not (own.root.checkpoints / "moves").exists() and not own.file("made").exists())
    assert (len(own.events(p.TurnUndone)), tree(own.workspace)) == (1, before)


def test_a_move_that_is_cut_off_at_any_point_can_be_rolled_back(tmp_path, monkeypatch):
    class Death(BaseException):
        pass

    def lay_out(folder, script):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        subprocess.run(["bash", "-ec", script], cwd=folder, check=True)
        return tree(folder)

    old = "echo 1 | tee same edited gone to-folder mode; mkdir -p to-file/in; touch to-file/in/f; ln -s same link"
    new = "echo 1 | tee same mode; echo 2 | tee edited to-file link; chmod 600 mode; mkdir to-folder; touch to-folder/f"
    contents = ContentStore(CheckpointDatabase(tmp_path / "db", tmp_path), tmp_path / "contents")
    wanted = lay_out(top := tmp_path / "ws", new)
    found = Planner(contents, "git").replacing(dict.fromkeys(str(top / name) for name in wanted))
    targets = {step.path: step.old for step in found.steps}
    calls = iter(())

    def dying(function):
        def call(*arguments, **options):
            if next(calls, None) is False:
                raise Death
            return function(*arguments, **options)

        return call

    for name in ("rename", "chmod", "fchmod", "mkdir"):
        monkeypatch.setattr(os, name, dying(getattr(os, name)))
    for survived in range(100):
        before = lay_out(top, old)
        plan = Planner(contents, "git").replacing(dict.fromkeys(str(top / name) for name in before) | targets)
        move = Move.new(tmp_path / "moves", "", plan.steps)
        move.roll_back = lambda: None  # a host that dies gets no chance to
        calls = iter([True] * survived + [False])
        try:
            move.perform(contents, lambda: None)
        except Death:
            for unfinished in Move.unfinished(tmp_path / "moves"):
                unfinished.roll_back()
            assert tree(top) == before
        else:
            calls = iter(())
            move.finish()
            break
    assert survived > 12 and tree(top) == wanted


def test_a_file_that_is_saved_after_an_undo_was_planned_stops_it(tmp_path):
    contents = ContentStore(CheckpointDatabase(tmp_path / "db", tmp_path), tmp_path / "contents")
    (top := tmp_path / "ws").mkdir()
    for name in "ab":
        (top / name).write_text("agent's")
    plan = Planner(contents, "git").replacing({str(top / "a"): None, str(top / "b"): None})
    (top / "a").write_text("mine, and longer")
    with pytest.raises(ToolError, match="a changed just now"):
        Move.new(tmp_path / "moves", "", plan.steps).perform(contents, lambda: None)
    assert {path.name: path.read_text() for path in top.iterdir()} == {"a": "mine, and longer", "b": "agent's"}


def damage(file, part):
    """Overwrites the file's header, or the first page of a table."""
    with contextlib.closing(apsw.Connection(str(file))) as db:
        page = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", (part,)).get or 1
    with file.open("r+b") as opened:
        opened.seek((page - 1) * 4096)
        opened.write(b"garbage!" * 512)


@pytest.mark.parametrize(("part", "first"), [("header", "undo"), ("turns", "delete"), ("changes", "doctor")])
def test_a_damaged_database_is_set_aside_and_blocks_nothing(own, part, first):
    work(own, "touch old")
    own.stop_host()
    damage(own.root.database.with_name("checkpoints.db"), part)
    if first == "undo":
        assert not undo(own).has_checkpoint
    elif first == "delete":
        own.client.call(p.SessionDelete(session_id=own.sessions.pop()))
    assert "The checkpoints were damaged and have been set aside" in own.cli("doctor").stdout
    work(own, "touch new")
    assert (undo(own).is_complete, own.file("new").exists()) == (True, False)


def test_a_damaged_saved_copy_is_never_restored(own):
    own.file("large", bytes(1 << 20))
    own.file("small", "text")
    work(own, "rm large small")
    (copy,) = (own.root.checkpoints / "contents").iterdir()
    copy.write_bytes(b"x" * (1 << 20))
    assert "was damaged" in refusal(lambda: undo(own)).message and tree(own.workspace) == {}
    done = undo(own)
    assert (done.restored, done.unsaved) == (("small",), ("large",))


def test_tracked_files_are_covered_again_after_the_checkpoints_folder_was_deleted(own):
    os.utime(own.file("f", "text"), (1, 1))
    git(own, "git init -q; git add .; git commit -qm 1")
    work(own, "sh -c true")
    shutil.rmtree(own.root.checkpoints)
    work(own, "sh -c 'rm f'")
    assert (undo(own).is_complete, own.file("f").read_text()) == (True, "text")


def test_undo_says_that_it_is_incomplete_if_the_checkpoints_could_not_be_written_at_all(own):
    with contextlib.ExitStack() as held:

        def lock_the_checkpoints():
            other = held.enter_context(
                contextlib.closing(apsw.Connection(str(own.root.database.with_name("checkpoints.db"))))
            )
            other.execute("BEGIN IMMEDIATE")

        turn_with_a_pause(own, [bash("touch recorded")], lock_the_checkpoints, [bash("touch missed")])
    done = undo(own)
    assert (done.deleted, done.is_complete) == (("recorded",), False)
