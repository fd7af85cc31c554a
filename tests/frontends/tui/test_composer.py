import threading

import pytest

from moorage import protocol as p
from moorage.recall import Recall
from moorage.testing import Reply
from tests.frontends.tui.user import opened
from tests.pictures import picture
from tests.rig import FULL_MODE, bash, files_holding, gated


async def test_lines_are_edited_in_the_order_of_the_keys_and_come_back_from_history(rig):
    async with opened(rig, ["One."]) as user:
        user.press(*"abx", "backspace", "c", "left", "-", "end", "ctrl+j", *"満\\", "enter", "d", "enter")
        await user.sees("One.")
        assert rig.model.requests[0].prompts[0] == "ab-c\n満\nd"
    async with opened(rig) as user:
        user.press(*"new", "ctrl+p")
        await user.until(lambda: user.draft == "ab-c\n満\nd")
        user.press("down")
        await user.until(lambda: user.draft == "new")
        user.press("ctrl+u", "ctrl+r")
        await user.sees("Earlier messages")
        user.press(*"b-c", "enter")
        await user.until(lambda: user.draft == "ab-c\n満\nd")


async def test_a_large_paste_stays_editable_and_is_sent_whole(rig):
    lines = [f"line {n}" for n in range(300)]
    async with opened(rig, ["Read."]) as user:
        for _ in ("to paste it", "to unfold it"):
            user.paste("\r".join(lines) + "\x1b[2J")
        await user.sees("300 lines", "line 299\\x1b[2J")
        user.press("ctrl+u", "up", "!", "enter")
        await user.sees("Read.", "299 lines in all")
    assert rig.model.requests[0].prompts[0] == "\n".join([*lines[:298], "!line 298", ""])


async def test_an_at_sign_completes_files_and_attaches_images(rig):
    rig.file("src/deep/tide_table.py", "")
    rig.file("my shot.png", picture((8, 8)))
    async with opened(rig, ["Seen."]) as user:
        user.type("See @dtable")
        await user.is_offered("src/deep/tide_table.py", "@dtable")
        user.press("tab", *"@sho")
        await user.is_offered("my shot.png", "@sho")
        user.press("enter", "enter")
        await user.sees("Seen.", "[1 image]")
        (message,) = rig.events(p.UserMessage, user.session)
    assert (message.text, len(message.images)) == ('See @src/deep/tide_table.py @"my shot.png" ', 1)


async def test_what_is_refused_goes_back_into_the_composer_with_the_reason(rig):
    rig.file("broken.png", "not a picture")
    async with opened(rig) as user:
        user.send("/modle x")
        await user.sees("There is no command /modle. Did you mean /mode")
        assert user.draft == "/modle x"
        user.press("ctrl+c")
        user.send("Look at @broken.png please")
        await user.sees("broken.png", "it is not a PNG")
        assert user.draft == "Look at @broken.png please"
    assert rig.model.requests == []


async def test_typing_during_a_turn_steers_or_queues_and_can_be_taken_back(rig):
    async with opened(rig, [Reply(calls=[bash(gated())]), "First.", "Second."], prompt="Go.") as user:
        await user.sees("Running a command")
        user.send("Turn left.")
        user.press(*"Later.", "tab", *"Never.", "tab")
        await user.sees("steer  Turn left.", "queued Later.", "queued Never.")
        user.press("up")
        await user.sees_no("queued Never.")
        await user.until(lambda: user.draft == "Never.")
        rig.file("go", "")
        await user.sees("Second.")
        messages = rig.events(p.UserMessage, user.session)
    assert [m.text for m in messages] == ["Go.", "Turn left.", "Later."]
    assert messages[0].turn_id == messages[1].turn_id != messages[2].turn_id


async def test_a_long_queued_message_comes_back_whole(rig):
    text = " ".join(f"word{n}" for n in range(1000))
    async with opened(rig, [Reply("Busy.", stall=threading.Event())], prompt="Go.") as user:
        await user.sees("Busy.")
        user.send(text)
        await user.sees("steer  word0")
        user.press("up")
        await user.until(lambda: user.draft == text)
        user.press("escape")
        await user.sees("Stopped.")


async def test_escape_stops_the_turn_and_gives_back_what_was_queued(rig):
    async with opened(rig, [Reply("Thinking on", stall=threading.Event())], prompt="Go.") as user:
        await user.sees("Thinking on")
        user.press(*"Next.", "tab", "escape")
        await user.sees("Thinking on", "Stopped.")
        assert (user.draft, rig.snapshot(user.session).session.status) == ("Next.", "idle")


async def test_spaces_and_joiners_of_every_script_can_be_typed_but_no_control_character(rig):
    text = "満\u3000潮\xa0می\u200cروم 👩\u200d🔧"
    async with opened(rig) as user:
        user.type(f"\x00\x9b{text}.")
        await user.until(lambda: user.draft.endswith("."))
        assert user.draft == f"{text}."


@pytest.mark.settings(FULL_MODE)
async def test_shift_tab_changes_the_mode_but_never_to_full(rig):
    async with opened(rig, ["Hello."]) as user:
        await user.sees("full · no sandbox · scripted/model")
        user.press("shift+tab")
        await user.sees("read-only · ")
        await user.asks("Hi.", "Hello.")
        user.press(*["shift+tab"] * 13)  # faster than the events of the changes come back
        await user.sees("\n ask · ")
        await user.until(lambda: len(rig.events(p.SessionConfigured, user.session)) >= 13)
    modes = [event.settings.mode for event in rig.events(p.SessionConfigured)]
    assert modes == ["ask", "auto-edit", "auto", "read-only"] * 3 + ["ask"]


async def test_quitting_leaves_the_work_running_and_keeps_the_draft(rig):
    async with opened(rig, [Reply(calls=[bash(gated())]), "Done."], prompt="Go.") as user:
        await user.sees("Running a command")
        user.press("ctrl+c")
        await user.sees("Press ctrl+c again to quit. The work goes on")
        user.type("half a thought")
        await user.sees("half a thought")
        session = user.session
    rig.file("go", "")
    assert rig.wait(session).answer == "Done."
    async with opened(rig, session=session) as user:
        await user.sees("Done.", "half a thought")


async def test_deleting_a_session_deletes_its_draft_and_history_and_no_other_session_s(own):
    async with opened(own, ["One.", "Two."]) as user:
        await user.asks("first-words", "One.")
        user.type("cleared-words")
        user.press("ctrl+c")
        user.send(f"/attach {own.file('../notes.txt', 'attached-words')}")
        user.type("draft-words")
        await user.sees("draft-words", "[File notes.txt #")
        session = user.session
    own.turn(text="older-words", session=session)
    history = own.root.secrets / "terminal/history.jsonl"
    with history.open("a") as file:
        file.write('"older-words"\n"kept"\n{"text": "first-words", "session": "another"}\n')
    assert files_holding(history.parent, "draft-words") and "cleared-words" in history.read_text()
    assert files_holding(history.parent, "attached-words")
    own.client.call(p.SessionDelete(session_id=session))
    assert list(history.parent.iterdir()) == [history]
    assert Recall(own.root).history == ["kept", "first-words"]
