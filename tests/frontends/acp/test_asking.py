"""Approvals, plans and questions, as an editor's user meets them."""

import threading

import acp
import pytest
from acp import schema as s

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.acp.editor import statuses, stop_reason
from tests.rig import PATIENCE, steps

WRITE = Call("Write", {"path": "m", "content": "made\n"})
QUESTIONS = Call(
    "AskUserQuestion", {"questions": [{"question": "Colour?", "options": ["red", "blue"]}, {"question": "Why?"}]}
)


def ask(editor, call=WRITE, mode="ask"):
    editor.new(mode)
    prompting = editor.start(steps(call, "Done."))
    return prompting, editor.asked()


def late_allow(editor, request):
    """The SDK has given up on a request that was withdrawn, so this goes past it."""
    outcome = {"outcome": "selected", "optionId": "allow_once"}
    editor.write({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}})


def test_only_a_selected_allow_option_allows(rig, editor):
    wrong = (
        lambda asked: asked.choose("reject_once"),
        lambda asked: asked.choose("allow"),
        lambda asked: asked.answer(acp.RequestError.internal_error()),
        lambda asked: asked.answer({"outcome": {"outcome": "granted", "optionId": "allow_once"}}),
        lambda asked: asked.answer({"allow": True}),
    )
    for answer in wrong:
        prompting, asked = ask(editor)
        answer(asked)
        assert stop_reason(prompting) == "end_turn"
        assert statuses(editor.calls()[0]) == ["pending", "failed"] and not rig.file("m").exists()
    prompting, asked = ask(editor)
    call = asked.fields["tool_call"]
    assert [option.kind for option in asked.fields["options"]] == ["allow_once", "allow_always", "reject_once"]
    assert (call.content[0].new_text, call.tool_call_id) == ("made\n", editor.calls()[0][0]["toolCallId"])
    assert statuses(editor.calls()[0]) == ["pending"]
    asked.choose("allow_once")
    assert stop_reason(prompting) == "end_turn" and rig.file("m").exists()
    prompting, asked = ask(editor)
    asked.choose("allow_always")
    assert stop_reason(prompting) == "end_turn"
    editor.new("ask")
    assert editor.prompt(steps(WRITE, "Done.")) == "end_turn" and statuses(editor.calls()[0])[-1] == "completed"


def test_an_answer_after_a_cancel_or_another_clients_decision_changes_nothing(rig, editor):
    for settle, reason in (
        (editor.cancel, "cancelled"),
        (rig.stop, "cancelled"),
        (lambda: rig.answer(rig.asked(), allow=False), "end_turn"),
    ):
        prompting, asked = ask(editor)
        settle()
        assert asked.is_withdrawn.wait(PATIENCE)
        late_allow(editor, editor.requests()[-1])
        assert stop_reason(prompting) == reason and statuses(editor.calls()[0]) == ["pending", "failed"]
        assert editor.prompt(["Next."]) == "end_turn" and not rig.file("m").exists()
    prompting, asked = ask(editor)
    asked.dismiss()
    assert stop_reason(prompting) == "cancelled" and not rig.file("m").exists()


def test_an_answer_holds_only_for_the_approval_that_it_was_asked_for(rig, editor):
    prompting, first = ask(editor)
    rig.model.play(steps(WRITE, Call("Write", {"path": "other", "content": ""}), "Done."))
    rig.answer(rig.asked())
    second = editor.asked()
    assert first.is_withdrawn.wait(PATIENCE)
    late_allow(editor, editor.requests()[0])
    second.choose("reject_once")
    assert stop_reason(prompting) == "end_turn" and not rig.file("other").exists()


def test_loading_asks_only_for_what_is_still_open(rig, editor):
    session = rig.start(steps(WRITE, Call("Write", {"path": "other", "content": ""}), "Done."), mode="ask")
    rig.answer(rig.asked())
    rig.asked()
    editor.reopen("load", session)
    asked = editor.asked()
    assert asked.fields["tool_call"].title == "Write other"
    asked.choose("allow_once")
    editor.until(lambda: editor.said().endswith("Done."))
    assert len(editor.requests()) == 1


def test_an_editor_that_lags_is_not_asked_about_what_has_been_settled(rig, editor):
    editor.new("ask")
    editor.prompt(["First."])  # after which it has nothing to look up, and so nothing else makes it catch up
    prompting = editor.start(
        [Reply(calls=[WRITE], stall=(release := threading.Event())), Reply(stall=threading.Event())]
    )
    rig.model.wait_for_request(2)
    with editor.frozen():
        release.set()
        asked = rig.asked()
        rig.send("long " * 200_000, steer=True)  # so that the opening and the closing are read apart
        rig.answer(asked, allow=False)
        rig.model.wait_for_request(3)
    editor.until(lambda: editor.calls() and statuses(editor.calls()[0]) == ["pending", "failed"])
    editor.cancel()
    assert stop_reason(prompting) == "cancelled" and editor.requests() == []


@pytest.mark.e2e
def test_an_interaction_that_holds_no_call_is_shown_as_one(own, connect):
    own.configure("[host]\nresume_within_seconds = 0.001")
    session = own.start([Reply(stall=threading.Event()), "Done."])
    own.model.wait_for_request(1)
    own.kill_host()
    own.next_event(p.InteractionOpened)
    (editor := connect(own)).reopen("resume", session)
    editor.asked().choose("allow_once")
    editor.until(lambda: editor.said() == "Done.")
    (call,) = editor.calls()
    assert (call[0]["title"], statuses(call)) == ("Go on with “Do it.”?", ["pending", "completed"])


def test_accepting_a_plan_raises_the_mode(rig, editor):
    prompting, asked = ask(editor, Call("ProposePlan", {"plan": "1. Do **it**."}), "read-only")
    assert asked.fields["tool_call"].content[0].content.text == "1. Do **it**."
    asked.choose("auto-edit")
    assert stop_reason(prompting) == "end_turn"
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == rig.snapshot().session.mode == "auto-edit"


def test_questions_are_a_form_where_the_editor_has_forms(rig, connect):
    editor = connect(rig, capabilities={"elicitation": {"form": {}}})
    for content, heard in (
        ({"answer1": "blue", "answer2": "It is calm."}, ("blue", "It is calm.")),
        ({"answer1": "blue", "other1": "teal", "answer2": " "}, ("teal", "(nothing)")),
        (None, ()),
    ):
        prompting, asked = ask(editor, QUESTIONS, None)
        fields = editor.requests("elicitation/create")[-1]["params"]
        assert fields["requestedSchema"]["properties"]["answer1"]["enum"] == ["red", "blue"]
        asked.answer(s.AcceptElicitationResponse(content=content) if content else s.DeclineElicitationResponse())
        assert stop_reason(prompting) == "end_turn"
        assert rig.events(p.InteractionClosed)[0].answer.answers == heard


def test_questions_are_buttons_where_it_has_none(rig, connect):
    editor = connect(rig, capabilities={"elicitation": {"url": {}}})
    prompting, asked = ask(editor, QUESTIONS, None)
    assert [option.name for option in asked.fields["options"]] == ["red", "blue", "Answer in my next message", "Skip"]
    asked.choose("option2")
    editor.asked().choose("later")
    assert stop_reason(prompting) == "end_turn"
    assert "Colour?\nThe user answered: blue" in (result := rig.model.requests[-1].results[0])
    assert "in their next message" in result
    assert editor.requests("elicitation/create") == []
