import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.tui.user import opened
from tests.rig import bash

pytestmark = pytest.mark.e2e


def calling(*calls):
    return [*(Reply(calls=[call]) for call in calls), "Done."]


async def test_approvals_show_the_command_or_the_diff_and_are_answered_by_keyboard(rig):
    script = calling(Call("Write", {"path": "a", "content": "fresh\n"}), bash("touch b"), bash("truncate -s0 c"))
    async with opened(rig, script, mode="ask", prompt="Go.") as user:
        await user.reads("Allow Write a?", "1 + fresh")
        user.press("enter")
        await user.reads("Run this command?", "adds the rule Bash(touch *)")
        user.press("down", "enter")
        await user.reads("adds the rule Bash(truncate -s0 c)")
        user.send("yes, but use mkdir")
        await user.sees("Done.")
        answers = [event.answer for event in rig.events(p.InteractionClosed, user.session)]
    assert [(a.allow, a.scope) for a in answers] == [(True, "once"), (True, "session"), (False, "once")]
    assert [rig.file(name).exists() for name in "abc"] == [True, True, False]
    assert "use mkdir" in rig.model.requests[-1].results[-1]


async def test_an_approval_takes_no_draft_for_its_answer_and_vanishes_when_answered_elsewhere(rig):
    session = rig.session(mode="ask")
    async with opened(rig, session=session) as user:
        user.type("y")
        await user.until(lambda: user.draft)
        rig.start(calling(bash("touch a\n" + "echo filler\n" * 30 + "echo the last line")), session=session)
        await user.reads("Run this command?", "Your draft is kept", "lines 1 to")
        user.press("enter", "enter", *["pagedown"] * 5)
        await user.sees("steer  y", "echo the last line")
        rig.answer(rig.asked(), allow=False)
        await user.sees("Done.")
        await user.sees_no("Run this command?")
        assert not rig.file("a").exists()


async def test_a_denial_that_comes_too_late_is_not_left_as_the_answer_to_the_next_approval(rig):
    async with opened(rig, calling(bash("touch a"), bash("touch b")), mode="ask", prompt="Go.") as user:
        await user.reads("$ touch a", "adds the rule Bash(touch *)")
        user.type("not that")
        await user.until(lambda: user.draft == "not that")
        rig.answer(rig.snapshot(user.session).interactions[0])
        assert rig.wait(user.session).status == "waiting"
        async with user.app.chat._in_order:  # so that the denial is refused once the next approval is there
            user.app.chat.controls.press("enter")  # before the screen has heard of either
            await user.sees("$ touch b", "Run this command?")
        await user.reads("$ touch b", "Your draft comes back")
        user.press("enter")
        await user.sees("Done.")
        await user.until(lambda: user.draft == "not that")
    assert rig.file("b").exists()


async def test_a_small_window_shows_every_option_and_the_chosen_command(rig):
    async with opened(rig, calling(bash("touch a")), size=(40, 16), mode="ask", prompt="Go.") as user:
        await user.sees("$ touch a", "1. Yes", "4. No", "ask · ")
        await user.pilot.resize_terminal(40, 10)
        user.press("escape", "/")
        await user.sees("/model [NAME]")


async def test_questions_take_an_option_its_number_or_the_users_own_words(rig):
    questions = [{"question": f"Which {what}?", "options": ["Red", "Blue"]} for what in ("hull", "sail", "flag")]
    async with opened(rig, calling(Call("AskUserQuestion", {"questions": questions})), prompt="Go.") as user:
        await user.reads("Questions: 1 of 3", "Which hull?", "1. Red", "2. Blue")
        user.press("down", "enter", "1", "enter", *"8080", "enter")
        await user.sees("Done.")
        assert rig.events(p.InteractionClosed, user.session)[0].answer.answers == ("Blue", "Red", "8080")


async def test_a_secret_is_masked_and_kept_out_of_the_log_the_history_and_the_draft(rig):
    script = calling(Call("load_tools", {"group": "machines"}), Call("secret_request", {"label": "npm token"}))
    async with opened(rig, script, prompt="Go.") as user:
        await user.reads("The agent asks for a secret: npm token")
        user.type("/new hunter2-mistyped")
        await user.sees("•" * 21)
        user.app.chat.keep_draft()
        assert not [path for path in (rig.root.secrets / "terminal").iterdir() if b"hunter2" in path.read_bytes()]
        user.press("ctrl+c", *"hunter2-right", "enter")
        await user.sees("Done.")
        user.press("ctrl+underscore", "x")
        await user.until(lambda: user.draft == "x")
        assert "hunter2" not in f"{user.screen} {user.app.recall.history} {rig.events(session=user.session)}"
    assert rig.events(p.ToolFinished)[-1].status == "ok"


async def test_a_queued_message_is_not_lost_under_the_mask_when_the_turn_is_stopped(rig):
    script = calling(Call("load_tools", {"group": "machines"}), Call("secret_request", {"label": "npm token"}))
    session = rig.start(script)
    rig.asked()
    rig.send("Later.")
    async with opened(rig, session=session) as user:
        await user.sees("The agent asks for a secret", "queued Later.")
        user.press("escape")
        await user.sees("Stopped.")
        await user.until(lambda: user.draft == "Later." and not user.app.chat.prompt_box)


async def test_a_plan_is_shown_and_accepting_it_raises_the_mode(rig):
    async with opened(rig, calling(Call("ProposePlan", {"plan": "1. **Paint** the hull"}))) as user:
        user.send("/plan Refit the boat")
        await user.reads("Refit the boat", "1. Paint the hull", "Carry out this plan?", "read-only ·")
        user.press("2", "enter")
        await user.sees("Done.", "auto-edit ·")
        assert user.place_of("Paint the hull")[1] < user.place_of("accepted the plan")[1]


async def test_a_draft_waits_while_a_question_and_an_approval_are_answered(rig):
    session, question = rig.session(mode="ask"), Call("AskUserQuestion", {"questions": [{"question": "Why?"}]})
    async with opened(rig, session=session) as user:
        user.paste("half a\nthought")
        await user.sees("thought")
        rig.start(calling(bash("touch a"), question), session=session)
        await user.reads("Run this command?", "Your draft is kept")
        user.press("up", "down", "down", "enter")  # the cursor moves first, and Enter comes too soon to count
        await user.reads("Your draft comes back")
        user.app.chat.keep_draft()
        assert (user.app.recall.draft(session), rig.file("a").exists()) == ("half a\nthought", False)
        user.press("enter")
        await user.sees("Why?")
        user.press("down")
        await user.reads("Your draft comes back")
        user.send("Because.")
        await user.sees("Done.", "half a\n   thought")
    assert "Because." in rig.model.requests[-1].results[-1] and rig.file("a").exists()
