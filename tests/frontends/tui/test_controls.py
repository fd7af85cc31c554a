import threading

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.tui.test_commands import begin_repository
from tests.frontends.tui.user import opened
from tests.pictures import picture
from tests.rig import bash, files_holding, gated, steps

pytestmark = pytest.mark.e2e

LOG = "".join(f"line {number}\n" for number in range(40))


def writing(name):
    return [Reply(calls=[Call("Write", {"path": name, "content": "x"})]), f"Wrote {name}."]


def clipboard_holds(rig, monkeypatch, data):
    """Stands in for the desktop's program."""
    program = rig.file(
        "../bin/wl-paste", f'#!/bin/sh\n[ "$1" = --list-types ] && echo image/png || cat {rig.file("../held", data)}'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")
    monkeypatch.setenv("WAYLAND_DISPLAY", "none")


async def test_escape_twice_rewinds_to_a_prompt_which_comes_back_with_its_file(rig):
    rig.file("../notes.txt", "tide table")
    async with opened(rig, [*writing("a"), *writing("b"), "Seen."], mode="auto") as user:
        await user.asks("First.", "Wrote a.")
        user.send("/attach ../notes.txt")
        await user.sees("[File notes.txt #")
        await user.asks("Second.", "Wrote b.")
        user.press("escape", "escape")
        await user.sees("Rewind to before which prompt?", "2. Second.")
        user.press("enter")
        await user.sees("delete   b", "Files only")
        user.press("enter")
        await user.until(lambda: user.draft.startswith("Second. [File notes.txt #"))
        await user.sees_no("Wrote b.")
        assert (rig.file("a").exists(), rig.file("b").exists()) == (True, False)
        await user.asks(" Again.", "Seen.")
    assert rig.model.requests[-1].prompts[-1].startswith("Second. Again.")
    assert "tide table" in rig.model.requests[-1].prompts[-1]


async def test_escape_twice_during_a_turn_only_stops_it_and_enter_does_not_restart_it(rig):
    async with opened(rig, steps(bash(gated()))) as user:
        user.send("Go.")
        await user.sees("Running a command")
        user.press("escape", "escape")
        await user.sees("Stopped.")
        user.press("enter")
        user.send("/status")
        await user.sees("Status:", "stopped")
    assert len(rig.model.requests) == 1


async def test_enter_retries_a_failed_turn_once(rig):
    async with opened(rig, [Reply("No.", status=400), "It works now."]) as user:
        user.send("Go.")
        await user.sees("Enter tries the turn again")
        user.press("enter", "enter")
        await user.sees("It works now.", "Ask anything")
    assert len(rig.model.requests) == 2


async def test_a_long_paste_folds_and_is_sent_and_kept_whole(rig):
    async with opened(rig, ["Seen."]) as user:
        user.type("See ")
        user.paste(LOG)
        await user.sees("See [Pasted 40 lines #")
        user.press("backspace")
        await user.until(lambda: user.draft == "See ")
        user.paste(LOG)
        user.paste(LOG)
        await user.until(lambda: user.draft == f"See {LOG}")
        user.paste(LOG.upper())
        await user.asks("Why?", "Seen.")
        user.paste(LOG)
        await user.until(lambda: user.draft.startswith("[Pasted"))
        session = user.session
    assert rig.model.requests[0].prompts[-1] == f"See {LOG}{LOG.upper()}Why?"
    async with opened(rig, session=session) as user:
        await user.until(lambda: user.draft == LOG)


async def test_a_pasted_image_is_sent_even_after_its_queued_message_was_taken_back(rig, monkeypatch):
    clipboard_holds(rig, monkeypatch, picture((8, 8)))
    release = threading.Event()
    async with opened(rig, [Reply("One.", stall=release), "Seen."]) as user:
        user.send("Go.")
        await user.sees("Enter steers")
        user.press("ctrl+v")
        await user.until(lambda: user.draft.startswith("[Image #"))
        user.press("tab")
        await user.sees("↳ queued")
        user.press("up")
        await user.until(lambda: user.draft.startswith("[Image #"))
        release.set()
        await user.sees_no("esc stops")
        await user.asks("This.", "Seen.")
        assert [len(message.images) for message in rig.events(p.UserMessage, user.session)] == [0, 1]


async def test_a_draft_keeps_its_image_and_file_until_it_is_sent(rig, monkeypatch):
    clipboard_holds(rig, monkeypatch, picture((8, 8)))
    rig.file("../notes.txt", "the kept table")
    async with opened(rig) as user:
        user.send("/attach ../notes.txt")
        user.press("ctrl+v")
        await user.sees("[File notes.txt #", "[Image #")
    assert files_holding(rig.root.secrets, "the kept table")
    async with opened(rig, ["Seen."]) as user:
        await user.asks("Both.", "Seen.")
        (message,) = rig.events(p.UserMessage, user.session)
    assert (len(message.images), "the kept table" in message.text) == (1, True)
    assert not files_holding(rig.root.secrets, "the kept table")


async def test_a_refused_first_message_leaves_no_session_or_worktree(rig):
    begin_repository(rig)
    rig.file("../a.bin", bytes(range(256)))

    def made_here():
        sessions = rig.client.call(p.SessionList()).sessions
        worktrees = rig.client.call(p.WorktreeList()).worktrees
        projects = [row.project for row in sessions] + [row.repository for row in worktrees]
        return projects.count(str(rig.workspace))

    async with opened(rig, ["Seen."], wants_worktree=True) as user:
        user.send("/attach ../a.bin")
        await user.sees("[File a.bin #")
        user.send("Read this.")
        await user.sees("it is not text")
        assert made_here() == 0
        await user.until(lambda: user.draft.endswith("Read this."))
        user.press("ctrl+c")
        await user.asks("Never mind.", "Seen.")
        assert made_here() == 2


async def test_an_image_that_was_not_kept_is_reported_and_a_mention_of_a_text_file_sends_none_of_it(rig):
    rig.file("private.txt", "not for the model")
    async with opened(rig, ["Seen."]) as user:
        user.send("[Image #abcdef] This.")
        await user.sees("was not kept")
        await user.until(lambda: user.draft)
        user.press("ctrl+c", "ctrl+v")
        await user.sees("No image came from the clipboard")
        await user.asks("Why does curl -d @private.txt fail?", "Seen.")
    assert [b"not for the model" in request.raw for request in rig.model.requests] == [False]


async def test_a_side_question_does_not_hold_up_the_keys(rig):
    release = threading.Event()
    work = steps(bash(gated()))
    async with opened(
        rig, lambda r: Reply("It is **blue**.", stall=release) if b"Colour?" in r.raw else work(r)
    ) as user:
        user.send("Go.")
        await user.sees("Running a command")
        user.send("/btw Colour?")
        await user.sees("On the side: Colour? …")
        user.press("escape")
        await user.sees("Stopped.")
        release.set()
        await user.sees("It is blue.")


async def test_each_new_worktree_starts_from_the_project_and_one_can_go_back_there(rig):
    begin_repository(rig)
    async with opened(rig, [*writing("a"), *writing("b"), "Here."], mode="auto") as user:
        for name in "ab":
            user.send("/new --worktree")
            await user.sees("new worktree")
            await user.asks("Go.", f"Wrote {name}.")
        user.send("/apply")
        await user.sees("Changed 1 file")
        user.send("/new --project")
        await user.sees_no("Changed 1 file")
        await user.asks("Where?", "Here.")
        assert rig.snapshot(user.session).session.cwd == str(rig.workspace)
    assert (rig.file("a").exists(), rig.file("b").exists()) == (False, True)


async def test_the_list_tells_failed_from_finished_and_renames_archives_and_restores(own):
    own.turn([Reply("No.", status=400)], "Broken one")
    own.turn(["Fine."], "Good one")
    async with opened(own) as user:
        user.press("ctrl+s")
        await user.sees("Broken one  failed · unread", "Good one  unread")
        assert user.place_of("Broken one")[1] < user.place_of("Finished")[1]
        user.press("ctrl+o")
        await user.sees("Rename the session")
        user.press("!", "enter")
        await user.sees("✗ Broken one!")
        user.press("ctrl+x")
        await user.sees_no("Broken one")
        user.press("ctrl+l")
        await user.sees("─ Archive ─", "Broken one!")
        user.press("ctrl+x")
        await user.sees_no("Broken one")
    assert not own.snapshot(own.sessions[0]).session.archived


async def test_a_search_opens_a_long_session_at_the_match(rig):
    session = rig.session()
    rig.turn([f"{'After a long search of the island, ' * 2}the quoll is here."], session=session)
    reads = [Call("Read", {"path": f"missing-{number}"}) for number in range(210)]
    rig.turn([Reply(calls=reads), "The end."], session=session)
    async with opened(rig) as user:
        user.press("ctrl+s")
        await user.sees("Sessions")
        user.type("quoll")
        await user.sees("Found in the conversation", "…quoll is here.")
        user.press("enter")
        await user.sees("is here.", "more below")


async def test_the_first_prompt_gets_a_short_title(rig):
    rig.configure(f'[titles]\nmodel = "{rig.client.call(p.SessionPreview(cwd=str(rig.workspace))).model}"')
    rig.model.play(["Done."], side=["Flaky login"])
    async with opened(rig) as user:
        await user.asks("The login test fails about one time in ten, so find out why.", "Done.")
        await user.until(lambda: user.app.chat.session.status.title == "Flaky login")
