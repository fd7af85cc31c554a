"""A fault that passes never ends accepted work, and neither does the output limit."""

import asyncio
import itertools
import json
import socket
import threading

import pytest

from moorage import protocol as p
from moorage.features.goals.state import goal_of
from moorage.providers.errors import ProviderError
from moorage.providers.retries import MAX_CUT_REPLIES, RetryContext, retry_delay
from moorage.testing import Reply
from tests.durability.hosts import SkippingClock, host

DOWN = Reply("Unavailable.", status=503, headers={"Retry-After": "0"})


def cut_at_the_limit(text):
    chunk = {"choices": [{"delta": {"content": text}, "finish_reason": "length"}]}
    return Reply(raw=[f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()])


def test_a_goal_outlasts_ten_minutes_of_errors_and_dropped_connections_in_its_turn_and_in_its_verdict(own):
    clock = SkippingClock()
    faults = itertools.cycle([Reply(status=503), Reply("Half", cut=True), Reply(status=529), Reply(cut=True)])

    def after_an_outage(text):
        began = []

        def script(_):
            began.append(clock.now())
            return next(faults) if began[-1] < began[0] + 600 else text

        return script

    own.model.play(after_an_outage("Done."), side=after_an_outage("achieved"))

    async def run():
        async with host(own, clock=clock) as (core, perform):
            created = await perform(p.SessionCreate(cwd=str(own.workspace), mode="auto"))
            session, statuses = await core.sessions.open(created.id), set()
            await perform(p.GoalSet(session_id=created.id, condition="It is done."))
            while session.state.status != "idle":
                statuses.add((session.state.turn is None, session.state.status))
                await session.changed()
            return session.state, statuses

    began = clock.now()
    state, statuses = asyncio.run(run())
    assert (goal_of(state).status, state.turns_ended) == ("achieved", 1) and clock.now() - began > 1200
    assert {(False, "paused"), (True, "paused")} <= statuses
    assert len(own.model.requests) < 50


def test_an_outage_is_a_pause_with_its_cause_that_outlives_the_host(own):
    is_back = threading.Event()
    early = iter([DOWN] * 2)
    own.start(lambda _: "Back." if is_back.is_set() else next(early, Reply(status=503)), mode="auto")
    turn = own.once(lambda snapshot: snapshot.session.status == "paused").turn
    assert (turn.status, turn.error.code, turn.retry_at is None) == ("paused", "server_error", False)
    own.kill_host()
    is_back.set()
    assert own.wait().answer == "Back."


def test_a_script_can_bound_the_wait(rig):
    rig.model.play(lambda _: Reply("Unavailable.", status=503))
    done = rig.cli("run", "--max-wait", "0.2s", "Go.")
    assert done.returncode == 1 and "HTTP 503" in done.stderr.splitlines()[-1]


def test_a_detached_turn_waits_for_a_server_that_has_never_answered(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        rig.configure(f'[connections.gone]\nbase_url = "http://127.0.0.1:{closed.getsockname()[1]}/v1"')
        session = rig.cli("run", "--detach", "-m", "gone/x", "Go.").stdout.strip()
        assert rig.once(lambda snapshot: snapshot.session.status != "running", session).session.status == "paused"


@pytest.mark.parametrize(
    ("code", "failures", "given", "goes_on"),
    [
        ("server_error", 5000, {}, True),
        ("server_error", 2, {"max_retries": 2}, False),
        ("server_error", 1, {"seconds_left": 0}, False),
        ("unreachable", 5000, {}, True),
        ("unreachable", 2, {"has_answered": False, "is_watched": True}, False),
        ("quota", 5000, {}, True),
        ("stalled", 5000, {}, True),
        ("stream_cut", MAX_CUT_REPLIES, {"has_begun": True}, False),
        ("untrusted", 10, {}, True),
        ("untrusted", 0, {"has_answered": False}, False),
        ("unauthorized", 0, {}, False),
        ("refused", 0, {}, False),
    ],
)
def test_only_a_fault_that_waiting_cannot_mend_is_given_up(code, failures, given, goes_on):
    circumstances = RetryContext(**{"failures": [code] * failures, "max_retries": None, **given})
    assert (retry_delay(ProviderError(code, ""), circumstances) is not None) == goes_on


def test_an_answer_that_reaches_the_output_limit_is_continued(rig):
    rig.model.play([cut_at_the_limit("One, t"), cut_at_the_limit("wo, "), "three."])
    done = rig.cli("run", "Count.")
    assert (done.returncode, done.stdout) == (0, "One, two, three.\n")
    assert "output limit" in rig.model.requests[-1].body["messages"][-1]["content"]


def test_an_answer_that_never_ends_is_given_up(rig):
    turn = rig.turn(lambda _: cut_at_the_limit("x"), mode="auto")
    assert (turn.error.code, turn.answer) == ("output_limit", "xxxxx")


def test_a_stopped_answer_is_kept_and_marked_and_the_model_sees_it(rig):
    session = rig.start([Reply("The first half", stall=threading.Event()), "Yes."], mode="auto")
    assert rig.next_event(p.Delta).text == "The first half"
    assert rig.stop().status == "cancelled"
    assert [(said.text, said.finish) for said in rig.events(p.AssistantMessage)] == [("The first half", "stopped")]
    rig.turn(text="Go on.", session=session)
    sent = json.dumps(rig.model.requests[-1].body["messages"])
    assert sent.index("The first half") < sent.index("was stopped there") < sent.index("Go on.")
