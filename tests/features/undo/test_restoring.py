"""What undo and redo put back, and how they are asked for."""

import os
import pty

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.undo.helpers import diff, git, redo, trashed, tree, undo, work
from tests.rig import bash, gated, refusal, until

MISCHIEF = """
echo new > 'a new é'; mkdir -p d/e empty; touch d/e/f; rm gone; chmod +x run; rmdir was-empty; chmod 750 sub
ln -sf run link; echo more >> crlf; echo x > sub/f; chmod 444 sub/f d/e/f; touch $'not-utf8-\\xff'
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
    rig.file("was-empty").mkdir(0o700)
    for name, mode in (("gone", 0o600), ("crlf", 0o640), ("sub/f", 0o700), ("to-file", 0o711)):
        rig.file(name).chmod(mode)
    if with_git:
        git(rig, "git init -q; git add crlf gone; git commit -qm 1; git add run; git init -q sub")
        git(rig, "git config core.fsmonitor 'touch ran'")
    before = tree(rig.workspace)
    work(rig, MISCHIEF)
    after = tree(rig.workspace)
    assert "+more" in rig.cli("diff").stdout and len(diff(rig)[0].files) == 14
    undone = rig.cli("undo")
    assert (undone.returncode, tree(rig.workspace)) == (0, before)
    assert "outside effects stay" in undone.stderr and diff(rig) == ()
    assert (redo(rig).is_complete, tree(rig.workspace)) == (True, after)


def test_a_file_tool_s_change_is_undone_with_the_folders_that_it_made(rig):
    rig.use("Write", {"path": "a/b/new.txt", "content": "text\n"}, mode="auto")
    assert diff(rig)[0].patch.endswith("+++ b/a/b/new.txt\n@@ -0,0 +1 @@\n+text\n")
    assert (undo(rig).deleted, tree(rig.workspace)) == (("a/b/new.txt",), {})


def test_undo_takes_back_the_conversation_turn_by_turn_across_a_restart(own):
    for word in ("one", "two", "three"):
        work(own, f"echo {word} >> f", word)
    assert [undo(own).is_complete, undo(own).is_complete, redo(own).is_complete] == [True] * 3
    own.kill_host()
    own.turn(["Yes."], "four", session=own.sessions[-1])
    assert (own.file("f").read_text(), own.model.requests[-1].prompts) == ("one\ntwo\n", ["one", "two", "four"])
    assert "nothing to redo" in own.cli("redo").stderr


def test_several_turns_are_undone_and_redone_at_once(rig):
    for word in ("one", "two", "three"):
        work(rig, f"echo {word} >> f; touch {word}", word)
    assert "only 3 turns to undo" in refusal(lambda: undo(rig, turns=4)).message
    assert rig.cli("undo", "--turns", 2).stdout.startswith("Undid turns 2 to 3: the conversation and 3 files.")
    assert (rig.file("f").read_text(), sorted(tree(rig.workspace))) == ("one\n", ["f", "one"])
    assert [turn.prompt for turn in redo(rig, turns=2).turns] == ["two", "three"]
    assert rig.file("f").read_text() == "one\ntwo\nthree\n"


def test_a_preview_names_the_turn_and_its_files_and_changes_nothing(rig):
    work(rig, "touch first")
    work(rig, "touch made", "Make it.")
    preview = rig.client.call(p.UndoPreview(session_id=rig.sessions[-1]))
    assert ([(turn.number, turn.prompt) for turn in preview.turns], preview.deleted) == ([(2, "Make it.")], ("made",))
    assert rig.file("made").exists() and trashed(rig) == set()
    work(rig, "touch later")
    assert refusal(lambda: undo(rig, turn_id=preview.turn_id)).code == "stale_revision"


@pytest.mark.parametrize("answer", ["n", "y"])
def test_at_a_terminal_undo_shows_the_turn_and_asks(rig, answer):
    work(rig, "touch made", "Make it.")
    ours, theirs = pty.openpty()
    child = rig.spawn("undo", stdin=theirs, stdout=theirs)
    shown = b""
    while b"[Y/n]" not in shown:
        shown += os.read(ours, 1000)
    os.write(ours, f"{answer}\n".encode())
    assert b'turn 1 ("Make it.")' in shown and b"delete   made" in shown
    assert (child.wait(), rig.file("made").exists()) == ((0, False) if answer == "y" else (1, True))
    os.close(ours), os.close(theirs)


def test_a_fork_can_take_the_files_of_an_earlier_turn_into_a_worktree(rig):
    rig.file("f", "start\n")
    git(rig, "git init -q; git add f; git commit -qm 1")
    work(rig, "echo one >> f; touch first", "one")
    work(rig, "echo two >> f; rm first; touch second", "two")
    source, now = rig.sessions[-1], tree(rig.workspace)
    fork = rig.json("sessions", "fork", "--turn", 1, "--worktree")
    files = {name: content for name, (_, content) in tree(fork["cwd"]).items() if name != ".git"}
    assert (files, tree(rig.workspace)) == ({"f": b"start\none\n", "first": b""}, now)
    work(rig, "touch in-the-fork", "three", fork["id"])
    assert rig.model.requests[-1].prompts[:2] == ["one", "three"] and tree(rig.workspace) == now
    assert undo(rig, source).is_complete


def test_a_fork_in_the_same_folder_can_undo_the_turns_that_it_shares_after_its_source_is_deleted(rig):
    rig.file("f", "old")
    work(rig, "echo new > f")
    fork = rig.client.call(p.SessionFork(session_id=rig.sessions[-1]))
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))
    assert (undo(rig, fork.id).restored, rig.file("f").read_text()) == (("f",), "old")


def test_a_checkpoint_is_taken_only_when_a_turn_first_changes_something(rig):
    rig.turn([Reply(calls=[Call("Glob", {"pattern": "*"}), bash("ls")]), "Done."], mode="auto")
    assert rig.events(p.CheckpointTaken) == []
    rig.start([Reply(calls=[bash("touch a"), bash(gated())])], mode="auto")
    rig.started()
    assert refusal(lambda: undo(rig)).code == "session_busy"
    rig.stop()
    assert [event.when for event in rig.events(p.CheckpointTaken)] == ["before", "after"]
    assert undo(rig).deleted == ("a", "started")


def test_what_undo_replaces_stays_in_the_trash_through_later_turns(rig):
    rig.file("f", "first")
    work(rig, "echo second > f; echo only > made")
    undo(rig)
    work(rig, "touch later")
    rows = {os.path.basename(row["path"]): row["id"] for row in rig.json("trash", "--here")}  # noqa: PTH119
    assert sorted(rows) == ["f", "made"] and rows["f"] in rig.cli("trash", "--here").stdout
    assert "What was there is now in the trash" in rig.cli("trash", "restore", rows["f"]).stdout
    assert rig.file("f").read_text() == "second\n" and ("f", b"first") in trashed(rig)
    assert refusal(lambda: rig.client.call(p.TrashRestore(id="nothing"))).code == "not_found"


@pytest.mark.parametrize("late", ["echo late > f", "sh -c 'echo late > f'"])
def test_what_a_process_left_running_changes_after_the_turn_is_the_turns(rig, late):
    rig.file("f", "first\n")
    work(rig, f"(until test -e go; do sleep 0.02; done; {late}) >/dev/null 2>&1 &")
    assert diff(rig) == ()
    rig.file("go", "")
    until(lambda: any("+late" in turn.patch for turn in diff(rig)), "the change")
    assert "f" in undo(rig).restored and rig.file("f").read_text() == "first\n"


def test_an_edit_of_yours_stays_while_a_server_that_was_left_running_lives(rig):
    rig.file("f", "first\n")
    work(rig, "python3 -c 'import time; time.sleep(100)' >/dev/null 2>&1 &")
    rig.file("f", "mine\n")
    assert undo(rig).reasons == {"f": "unsure"} and rig.file("f").read_text() == "mine\n"
