import contextlib
import threading

import apsw
import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.undo.helpers import LINES, git, tree, undo, work
from tests.rig import PATIENCE, bash, gated, refusal, steps, until

TWO_HUNKS = "sed -i 's/^line 1$/one/; s/^line 18$/eighteen/' a.txt"


def ask(rig, kind, **fields):
    return rig.client.call(kind(session_id=rig.sessions[0], **fields))


def changed(rig, path="a.txt", **fields):
    lines = [line for hunk in ask(rig, p.ReviewFile, path=path, **fields).hunks for line in hunk.lines]
    return [(line.old, line.new, line.text) for line in lines if None in (line.old, line.new)]


def edit(rig, old, new):
    rig.file("a.txt", rig.file("a.txt").read_text().replace(f"{old}\n", f"{new}\n"))


def notices(rig):
    return [item for item in ask(rig, p.ViewQuery).items if isinstance(item, p.NoticeItem) and item.topic == "review"]


def test_new_deleted_renamed_binary_and_private_files_are_told_apart(rig):
    for name, content in {"a.txt": LINES, "gone": "x\n", "old name": LINES.upper(), ".gitignore": ".env\n"}.items():
        rig.file(name, content)
    git(rig, "git init -q; git add .; git commit -qm start")
    work(rig, f"{TWO_HUNKS}; rm gone; mv 'old name' né; printf 'a\\0b' > image; echo KEY=abc > .env; echo y > fleeting")
    work(rig, "rm fleeting; echo hi > new; chmod +x a.txt")
    listed = ask(rig, p.ReviewFiles)
    assert [(file.path, file.summary, file.note) for file in listed.files] == [
        (".env", "new", "It is ignored or private."),
        ("a.txt", "+2 -2", "It is now executable."),
        ("gone", "deleted, -1", ""),
        ("image", "new, binary", ""),
        ("new", "new, +1", ""),
        ("né", "renamed from old name", ""),
    ]
    assert (listed.is_complete, [turn.number for turn in listed.turns]) == (True, [1, 2])
    assert ask(rig, p.ReviewFile, path=".env").hunks == ()
    assert changed(rig) == [(2, None, "line 1"), (None, 2, "one"), (19, None, "line 18"), (None, 19, "eighteen")]
    second = ask(rig, p.ReviewFiles, turn_id=listed.turns[1].id).files
    assert [(file.path, file.status) for file in second] == [
        ("a.txt", "modified"),
        ("fleeting", "deleted"),
        ("new", "new"),
    ]
    assert refusal(lambda: changed(rig, "../elsewhere")).code == "not_found"


def test_the_list_of_300_files_holds_no_lines_and_each_file_is_served_alone(rig):
    work(rig, "for n in $(seq 300); do seq $n 1000 > f$n; done")
    listed = ask(rig, p.ReviewFiles)
    assert (listed.total, len(repr(listed)) < 60_000) == (300, True)
    assert changed(rig, "f300")[0] == (None, 1, "300")


def test_the_running_turn_is_included(rig):
    rig.start(steps(bash(f"echo hi > a.txt; {gated()}"), "Done."), mode="auto")
    rig.started()
    assert changed(rig) == [(None, 1, "hi")]
    assert [turn.is_running for turn in ask(rig, p.ReviewFiles).turns] == [True]
    assert refusal(lambda: ask(rig, p.ReviewRevert, path="a.txt")).code == "session_busy"


def test_what_the_user_edited_between_turns_is_neither_shown_nor_reverted(rig):
    rig.file("a.txt", LINES)
    work(rig, "sed -i 's/^line 1$/one/' a.txt")
    edit(rig, "line 9", "mine")
    work(rig, "sed -i 's/^line 18$/eighteen/' a.txt")
    edit(rig, "line 12", "mine too")
    assert [text for _, _, text in changed(rig)] == ["line 1", "one", "line 18", "eighteen"]
    ask(rig, p.ReviewRevert, path="a.txt")
    assert rig.file("a.txt").read_text() == LINES.replace("line 9\n", "mine\n").replace("line 12\n", "mine too\n")
    assert ask(rig, p.ReviewFiles).files == ()


def test_secrets_are_masked_and_long_lines_are_cut(rig):
    rig.environment["DEPLOY_TOKEN"] = secret = "q8Zr7Lm2Xw9Kp4Tv"
    rig.file("source", f"{'x' * 70} {secret}\n{LINES}{secret}\n{'y' * 9000}")
    work(rig, "sed -i 's/^line 9$/nine/; s/y$/z/' source")
    diff = ask(rig, p.ReviewFile, path="source")
    assert secret[:8] not in repr(diff)
    assert [(len(line.text), line.lacks_newline) for line in diff.hunks[-1].lines[-2:]] == [(2000, True)] * 2


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_reverted_hunk_goes_to_the_trash_and_the_agent_is_told_once(rig, newline):
    rig.file("a.txt", original := LINES.replace("\n", newline).encode())
    work(rig, TWO_HUNKS.replace("1$/one/", r"1\b/one/").replace("18$", "18"))
    written, diff = rig.file("a.txt").read_bytes(), ask(rig, p.ReviewFile, path="a.txt")
    done = ask(rig, p.ReviewRevert, path="a.txt", hunk_id=diff.hunks[0].id, version=diff.file.version)
    assert rig.file("a.txt").read_bytes() == original.replace(b"line 18", b"eighteen")
    assert [hunk.id for hunk in ask(rig, p.ReviewFile, path="a.txt").hunks] == [diff.hunks[1].id]
    assert refusal(lambda: ask(rig, p.ReviewRevert, path="a.txt", hunk_id=diff.hunks[0].id)).code == "stale_revision"
    assert refusal(lambda: ask(rig, p.ReviewRevert, path="a.txt", version=diff.file.version)).code == "stale_revision"
    rig.client.call(p.TrashRestore(id=done.trash_ids[0], to=str(rig.workspace.parent / "copy")))
    assert (rig.workspace.parent / "copy").read_bytes() == written
    for _ in range(2):
        rig.turn(["Fine."], session=rig.sessions[0])
    assert rig.model.requests[-1].raw.count(b"The user reverted the hunk @@ -1,5 +1,5 @@ of your change to a.txt") == 1
    assert undo(rig, turns=3).is_complete and rig.file("a.txt").read_bytes() == original


def test_every_kind_of_file_can_be_reverted(rig):
    for name, content in {"gone": "x\n", "old": LINES, "image": b"\0a", "script": "run\n"}.items():
        rig.file(name, content)
    before = tree(rig.workspace)
    work(rig, "rm gone; mv old moved; printf '\\0b' > image; chmod +x script; echo hi > new; ln -s new link")
    for file in ask(rig, p.ReviewFiles).files:
        ask(rig, p.ReviewRevert, path=file.path)
    assert (tree(rig.workspace), ask(rig, p.ReviewFiles).files) == (before, ())


def test_an_earlier_turn_is_reverted_without_the_later_one(rig):
    rig.file("a.txt", LINES)
    work(rig, "sed -i 's/^line 1$/one/' a.txt")
    work(rig, "sed -i 's/^line 18$/eighteen/' a.txt")
    assert rig.cli("revert", "a.txt", "--turn", "1").stdout.startswith("Reverted a.txt. `moorage trash restore ")
    assert [text for _, _, text in changed(rig)] == ["line 18", "eighteen"]
    assert rig.json("review", "--files", "--turn", "1") == []


def test_a_command_in_a_subfolder_acts_on_the_repository_s_session_but_does_not_continue_it(rig):
    rig.file(".git/HEAD", "")
    file = rig.file("src/a.txt", "old\n")
    work(rig, "echo new > src/a.txt")
    assert rig.cli("revert", "a.txt", cwd=file.parent).stdout.startswith("Reverted src/a.txt.")
    assert file.read_text() == "old\n"
    assert "has no session yet" in rig.cli("run", "-c", "Go on.", cwd=file.parent).stderr


def test_a_revert_that_would_take_the_users_edit_is_refused(rig):
    rig.file("a.txt", LINES)
    work(rig, TWO_HUNKS)
    edit(rig, "one", "one, as I want it")
    before = tree(rig.workspace)
    assert "edited since" in refusal(lambda: ask(rig, p.ReviewRevert, path="a.txt")).message
    assert tree(rig.workspace) == before


def test_a_revert_that_would_take_the_users_edits_between_two_turns_is_refused(rig):
    rig.file("a.txt", LINES)
    work(rig, TWO_HUNKS)
    edit(rig, "one", "one, as I want it")
    edit(rig, "line 9", "mine")
    before = tree(rig.workspace)
    work(rig, "echo more >> a.txt")
    assert "someone else edited it" in refusal(lambda: ask(rig, p.ReviewRevert, path="a.txt")).message
    ask(rig, p.ReviewRevert, path="a.txt", turn_id=ask(rig, p.ReviewFiles).turns[-1].id)
    assert tree(rig.workspace) == before


def test_comments_outlast_the_host_and_reach_the_agent_as_one_message(own):
    own.file("a.txt", LINES)
    work(own, TWO_HUNKS)
    first = ask(own, p.CommentAdd, path="a.txt", line=2, text="Why?")
    ask(own, p.CommentAdd, path="a.txt", line=2, text="Use a digit.", comment_id=first.id)
    ask(own, p.CommentAdd, path="a.txt", line=18, end_line=19, side="old", text="Keep these.")
    ask(own, p.CommentRemove, comment_id=ask(own, p.CommentAdd, path="a.txt", text="Never mind.").id)
    ask(own, p.SlashRun, line="/comment a.txt Add a header.")
    own.kill_host()
    assert [panel.summary for panel in ask(own, p.ViewQuery).panels] == ["3 unsent comments"]
    own.model.play(["Fixed."])
    own.wait(turn=ask(own, p.CommentsSend, text="Nearly.").turn_id)
    assert own.model.requests[-1].prompts[-1] == (
        "Nearly.\n\na.txt:2\n```diff\n+one\n```\nUse a digit.\n\n"
        "a.txt:18-19 (before the change)\n```diff\n line 17\n-line 18\n```\nKeep these.\n\na.txt\nAdd a header."
    )
    assert refusal(lambda: ask(own, p.CommentsSend)).code == "invalid_request"


def test_a_reviewer_is_fresh_cannot_write_and_wakes_nobody(rig):
    rig.file("a.txt", LINES)
    session = rig.session(mode="auto")
    rig.turn(steps(bash(TWO_HUNKS), "MY OWN PRAISE"), session=session, limits=p.Limits(max_steps=2))
    attempts = [bash("echo x > planted"), Call("Write", {"file_path": "planted", "content": "x"})]
    rig.model.play(steps(*attempts, "a.txt:2 spells a number."))
    done = rig.cli("review", "--focus", "numbers")
    assert (done.returncode, done.stdout.strip()) == (0, "a.txt:2 spells a number.")
    task = rig.model.requests[-1].raw.decode()
    assert "+eighteen" in task and "numbers" in task and "MY OWN PRAISE" not in task
    assert not rig.file("planted").exists()
    assert [(item.text, item.detail) for item in notices(rig)] == [("Review:", "a.txt:2 spells a number.")]
    assert len(rig.events(p.TurnStarted, session)) == 1
    rig.turn(["I will."], "Fix that.", session=session)
    assert b"spells a number" in rig.model.requests[-1].raw


def test_a_review_needs_a_change_and_runs_one_at_a_time(rig):
    rig.turn(["Hello."], mode="auto")
    assert refusal(lambda: ask(rig, p.SlashRun, line="/review")).message == "There is no change to review."
    work(rig, "echo hi > a.txt")
    rig.model.play([Reply("Fine.", stall=(release := threading.Event()))])
    assert ask(rig, p.SlashRun, line="/review").resumes_work
    assert refusal(lambda: ask(rig, p.ReviewStart)).code == "session_busy"
    release.set()
    assert rig.idle(rig.sessions[0]).agents[0].result == "Fine."


@pytest.mark.e2e
def test_a_revert_is_finished_once_though_the_host_dies_after_it_has_moved_the_file(own):
    own.file("a.txt", LINES)
    work(own, TWO_HUNKS)
    with contextlib.closing(apsw.Connection(str(own.root.database))) as log:
        log.set_busy_timeout(PATIENCE * 1000)
        log.execute("BEGIN IMMEDIATE")  # the receipt has to wait
        client = own.spawn("revert", "a.txt", "--hunk", "1")
        until(lambda: "line 1\n" in own.file("a.txt").read_text(), "the revert")
        with contextlib.closing(apsw.Connection(str(own.root.database.with_name("checkpoints.db")))) as records:
            until(lambda: records.execute("SELECT 1 FROM claims WHERE source LIKE 'revert-%'").get, "its record")
        client.kill()
        own.kill_host()
    assert own.next_event(p.ChangeReverted).header == "@@ -1,5 +1,5 @@"
    assert own.file("a.txt").read_text() == LINES.replace("line 18", "eighteen")
    assert changed(own) == [(19, None, "line 18"), (None, 19, "eighteen")]
