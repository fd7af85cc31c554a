import threading

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.rig import bash, gated, of_type, refusal, steps


def script(aside):
    work = steps(bash("echo early"), bash(gated()), "Done.")
    return lambda request: aside if b"on the side" in request.raw else work(request)


def btw(rig, question="Why?"):
    rig.client.call(p.SlashRun(line=f"/btw {question}", session_id=rig.sessions[-1]))
    return of_type(rig.client.call(p.ViewQuery(session_id=rig.sessions[-1])).items, p.NoticeItem)[-1]


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "openai-responses", "gemini"])
def test_it_extends_the_turns_last_request_and_leaves_no_trace_in_the_next(rig, api):
    rig.configure(api=api)
    rig.start(script("Because."))
    rig.started()
    notice = btw(rig)
    assert (notice.text, notice.detail, rig.snapshot().turn.status) == ("On the side: Why?", "Because.", "running")
    rig.file("go", "")
    assert rig.wait().answer == "Done."
    _, before, aside, after = rig.model.requests
    assert aside.raw.startswith(before.raw[:-2])
    assert after.raw.startswith(before.raw[:-2])
    assert b"Why?" not in after.raw


@pytest.mark.parametrize("aside", [Reply(calls=[bash("touch made")]), Reply("Down.", status=500)])
def test_a_call_or_a_failure_runs_nothing_and_does_not_disturb_the_turn(rig, aside):
    rig.start(script(aside))
    rig.started()
    assert btw(rig).tone == "warning"
    rig.file("go", "")
    assert (rig.wait().status, rig.file("made").exists()) == ("completed", False)


def test_a_stop_does_not_wait_for_it_and_the_next_host_answers_it(own):
    never = threading.Event()
    own.model.play(["Done.", Reply("Beca", stall=never), "Because."])
    own.turn()
    session = own.sessions[-1]
    own.client.call(p.SideQuestionAsk(session_id=session, question="Why?"))
    own.model.wait_for_request(2)
    assert own.stop().status == "completed"
    own.kill_host()
    assert own.next_event(p.SideQuestionAnswered).answer == "Because."
    assert own.snapshot().session.attention == "finished"


def test_it_needs_a_conversation_and_a_question(rig):
    rig.session()
    assert "no conversation" in refusal(lambda: btw(rig)).message
    assert refusal(lambda: btw(rig, "")).code == "usage"
