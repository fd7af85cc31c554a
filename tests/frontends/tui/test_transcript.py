import itertools
import threading
import time

from moorage.frontends.tui.blocks import ReplyBlock
from moorage.protocol.view import PAGE_ITEMS
from moorage.testing import Call, Reply
from tests.frontends.tui.user import opened
from tests.rig import bash, gated


def held(first, go, second):
    yield first
    assert go.wait(30)
    yield second


async def test_a_reply_shows_as_it_streams_with_its_reasoning_folded(rig):
    go = threading.Event()
    text = held("Some **bold** words\n\n```python\ndef early", go, "(): pass\n```\nThe end.")
    async with opened(rig, [Reply(text, reasoning="First thought.\n" + "More. " * 30 + "Last thought.")]) as user:
        user.send("Explain.")
        await user.sees("Some bold words", "def early", "Writing", "▸ Thought")
        assert user.style_of("bold").bold
        assert user.style_of("def").color != user.style_of("words").color
        go.set()
        await user.sees("def early(): pass", "The end.")
        assert "Last thought." not in user.screen
        await user.pilot.click(offset=user.place_of("Thought"))
        await user.sees("Last thought.")


async def test_a_command_shows_its_live_output_and_an_edit_its_diff(rig):
    rig.file("a.py", "keep\nOLD\n")
    edit = [Call("Read", {"path": "a.py"}), Call("Edit", {"path": "a.py", "old_string": "OLD", "new_string": "NEW"})]
    script = [Reply(calls=[bash(f"seq 101 120; {gated()}; exit 3")]), Reply(calls=edit), "Done."]
    async with opened(rig, script, size=(120, 50), prompt="Go.") as user:
        await user.sees("● $ seq 101", "… 15 earlier lines", "  120\n")
        rig.file("go", "")
        await user.sees("✗ $ seq", "[Exit status 3.]", "✓ Edit a.py +1 -1", "2 - OLD", "2 + NEW", "Done.")
        (removed_red, removed_green, _), (added_red, added_green, _) = (
            user.style_of(word).bgcolor.triplet for word in ("OLD", "NEW")
        )
        assert removed_red > removed_green and added_green > added_red
        assert "  105\n" not in user.screen
        user.press("ctrl+o")
        await user.sees("  105\n")


async def test_markup_and_escape_sequences_stay_text(rig):
    hostile = "[bold red]x[/] [/nothing] \x1b]0;title\x07\x1b[2J"
    script = [Reply(hostile, [bash("printf '[b]y[/b] \\033[2J'")]), "Done."]
    async with opened(rig, script) as user:
        await user.asks("[i]mine[/i]", "Done.")
        await user.sees("[i]mine[/i]", "[bold red]x[/] [/nothing] \\x1b]0;title\\x07\\x1b[2J", "  [b]y[/b]")
        assert not {"\x1b", "\x07"} & set(user.screen)
        user.press("ctrl+s")
        await user.sees("Sessions")
        user.type("mine")  # on a shared host, other tests' sessions may fill the list
        await user.sees("Sessions", "[i]mine[/i]")


async def test_a_busy_machine_drops_no_frame(rig, monkeypatch):
    """Two milliseconds more pass at each reading of Textual's clock, as when the process has to wait for a core."""
    readings = itertools.count()
    monkeypatch.setattr("textual._time.get_time", lambda: time.monotonic() + 0.002 * next(readings))
    async with opened(rig, ["Still drawn."], prompt="Go.") as user:
        await user.sees("Still drawn.")


async def test_the_view_stays_put_while_the_user_has_scrolled_up(rig):
    go = threading.Event()
    text = held("".join(f"early {n}\n\n" for n in range(40)), go, "".join(f"late {n}\n\n" for n in range(40)))
    async with opened(rig, [Reply(text)], prompt="Go.") as user:
        await user.sees("early 39")
        user.press("pageup")
        await user.sees("more below")
        before = user.screen.split("\n")[:18]
        go.set()
        await user.sees_no("esc stops")
        assert user.screen.split("\n")[:18] == before
        user.press("ctrl+end")
        await user.sees("late 39")
        await user.sees_no("more below")


async def test_a_copy_has_no_margins_and_no_breaks_from_wrapping(rig):
    words, code = "start " + "word " * 30 + "stop", "if a:\n\treturn '" + "x" * 90 + "' # 満潮 end"
    reply = f"{words}\n\n```python\n{code}\n```"
    async with opened(rig, [reply]) as user:
        await user.asks("Go.", "満潮 end")
        x, y = user.place_of("end")
        await user.pilot.mouse_down(offset=user.place_of("start"))
        await user.pilot.hover(offset=(x + 4, y))  # two wide characters come before it
        await user.pilot.mouse_up(offset=(x + 4, y))
        assert user.app.clipboard == f"{words}\n\n{code}"
        user.send("/copy")
        await user.until(lambda: user.app.clipboard == reply)


async def test_a_long_session_is_loaded_from_its_end_as_the_user_scrolls(rig):
    steps = PAGE_ITEMS // 2
    rig.file("f", "\n" * steps)
    calls = [Reply(f"Step {n}.", [Call("Read", {"path": "f", "offset": n + 1, "limit": 1})]) for n in range(steps)]
    rig.turn([*calls, "The end."], "The start.")
    async with opened(rig, session=rig.sessions[-1], size=(80, 40)) as user:
        await user.sees("The end.")
        assert user.app.chat.session.view.before is not None
        user.press("ctrl+home")
        await user.until(lambda: user.app.chat.session.view.before is None)
        await user.pilot.pause()
        assert "The start." not in user.screen  # what was loaded above has not moved the view
        user.press("ctrl+home")
        await user.sees("Moorage", "The start.", "Step 0.")
        said = [block.item.text for block in user.app.chat.session.transcript.blocks if isinstance(block, ReplyBlock)]
        assert said == [*(f"Step {n}." for n in range(steps)), "The end."]


async def test_the_text_of_a_failed_request_is_dropped_and_a_failed_turn_says_why(rig):
    go = threading.Event()
    script = [Reply("Half a reply", stall=go, cut=True), Reply("No such luck.", status=400)]
    async with opened(rig, script, size=(120, 24), prompt="Go.") as user:
        await user.sees("Half a reply")
        go.set()
        await user.sees("Trying again", "✗", "No such luck")
        await user.sees_no("Half a reply")
