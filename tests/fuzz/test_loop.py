"""Properties of `next_action` and of the fold, over logs that a model of the loop writes."""

import asyncio
import copy
import json
import random
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from moorage.core import actions
from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.commands import close_copy
from moorage.core.errors import MoorageError
from moorage.core.fold import apply
from moorage.core.history import CONTEXT_TOPIC
from moorage.core.state import SessionState
from moorage.core.values import Limits, Message, ToolCall
from moorage.providers.formats import FORMATS
from moorage.runtime.journal import snapshot_of
from moorage.runtime.requests import RequestBuilder
from moorage.store import copies
from moorage.store.log import fold_events
from moorage.testing.dialect import faults
from moorage.testing.server import DIALECTS
from tests.fuzz.inputs import encoded, fuzz, mutated_bytes, mutated_json
from tests.fuzz.loop import PARALLEL, PICTURE, Loop
from tests.providers.vendors import endpoint

PNG = b"\x89PNG\r\n\x1a\n"


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def folded(loop, events):
    return fold_events("s", iter([loop.created, *events]))


def test_the_model_reaches_every_ending_and_action():
    seen = set()
    for number in range(60):
        loop = Loop(random.Random(number), on_action=lambda _, action: seen.add(type(action).__name__)).run()
        seen.update(event.error.code if event.error else event.outcome for event in of_type(loop.events, ev.TurnEnded))
        seen.update(getattr(event, key, None) for event in loop.events for key in ("status", "method", "finish"))
        seen.update("redo" if event.is_redo else "undo" for event in of_type(loop.events, ev.TurnUndone))
    expected = """
        RecordEvents TakeCheckpoint AskModel Pause RunCalls StopCalls completed cancelled timeout max_steps max_cost
        output_limit filtered repeating server_error interrupted aborted denied unknown stopped
        hide summary trim undo redo
    """
    assert set(expected.split()) - seen == set()


@fuzz(100)
def test_all_that_begins_ends_exactly_once(rng):
    events = Loop(rng).run().events
    turns = [event for event in events if isinstance(event, ev.TurnStarted | ev.TurnEnded)]
    assert [(type(event), event.turn_id) for event in turns] == [
        (kind, started.turn_id) for started in of_type(turns, ev.TurnStarted) for kind in (ev.TurnStarted, ev.TurnEnded)
    ]
    calls = [(reply.turn_id, call.id) for reply in of_type(events, ev.AssistantMessage) for call in reply.calls]
    assert sorted((result.turn_id, result.call_id) for result in of_type(events, ev.ToolFinished)) == sorted(calls)
    requests = [event.request_id for event in of_type(events, ev.ModelRequested)]
    assert [event.request_id for event in of_type(events, ev.ModelFinished)] == requests
    asked = [event.interaction.id for event in of_type(events, ev.InteractionOpened)]
    assert [event.interaction_id for event in of_type(events, ev.InteractionClosed)] == asked
    left = Counter(event.message_id for event in of_type(events, ev.UserMessage | ev.MessageWithdrawn))
    assert all(left[event.message.id] == 1 for event in of_type(events, ev.MessageQueued))


@fuzz(100)
def test_a_dispatched_call_is_never_run_afresh_or_called_unrun(rng):
    loop = Loop(rng).run()
    assert set(loop.effects.values()) <= {1}
    unrun = {event.call_id for event in of_type(loop.events, ev.ToolFinished) if event.text.startswith("Not run")}
    assert not unrun & loop.effects.keys()


@fuzz(100)
def test_no_work_starts_past_a_stop_a_limit_a_pause_or_a_question(rng):
    def check(loop, action):
        if not isinstance(action, actions.AskModel | actions.RunCalls):
            return
        started = of_type(loop.events, ev.TurnStarted)[-1]
        since, limits = loop.events[started.seq - 1 :], started.limits
        assert not of_type(since, ev.TurnStopping)
        assert len(of_type(since, ev.InteractionOpened)) == len(of_type(since, ev.InteractionClosed))
        assert not limits.timeout_seconds or loop.now < started.at + limits.timeout_seconds
        if isinstance(action, actions.RunCalls):
            names = [loop.state.turn.calls[key].call.name for key in action.call_ids]
            assert len(names) == 1 or set(names) <= PARALLEL
            return
        assert not limits.max_steps or len(of_type(since, ev.AssistantMessage)) < limits.max_steps
        assert not limits.max_cost or sum(e.cost or 0 for e in of_type(since, ev.ModelFinished)) < limits.max_cost
        last = of_type(since, ev.ModelFinished | ev.UserMessage)[-1:]  # a new message ends a pause
        assert all((event.retry_at or 0) <= loop.now for event in of_type(last, ev.ModelFinished))

    Loop(rng, on_action=check).run()


@fuzz(100)
def test_a_session_waits_only_for_a_person_or_for_a_later_time(rng):
    def check(loop, action):
        assert action is not None or loop.state.interactions or not loop.state.is_busy
        assert not isinstance(action, actions.Pause) or action.until > loop.now

    assert Loop(rng, on_action=check).run().state.status == "idle"


@fuzz(25)
def test_a_new_host_folds_the_same_state_and_takes_the_same_action(rng):
    def check(loop, action):
        if rng.random() < 0.3:
            stored = [decode_event(msgspec.json.encode(event)) for event in loop.events]
            assert stored == loop.events
            # The live state has been asked for its action, and this one has not.
            assert (state := folded(loop, stored)) == loop.state
            assert actions.next_action(state, loop.now, PARALLEL) == action

    Loop(rng, on_action=check).run()


@fuzz(25)
def test_a_draft_takes_each_commit_as_the_state_does_and_leaves_it_alone(rng):
    drafts = []

    def rehearse(loop, events):
        drafts.append(draft := loop.state.draft())
        for event in events:
            apply(draft, event)
        if rng.random() < 0.3:
            assert loop.state == folded(loop, loop.events)

    def compare(loop, _):
        if drafts:
            assert snapshot_of(drafts[-1]) == snapshot_of(loop.state)

    Loop(rng, on_commit=rehearse, on_action=compare).run()


@fuzz(50)
def test_undo_and_redo_bring_back_the_history_on_each_side_of_a_turn(rng):
    loop = Loop(rng).run()
    state, before, after = SessionState.begin("s", loop.created), {}, {}
    for event in loop.events:
        if isinstance(event, ev.TurnStarted):
            before[event.turn_id] = copy.copy(state.history)
        apply(state, event)
        if isinstance(event, ev.TurnEnded):
            after[event.turn_id] = copy.copy(state.history)
        elif isinstance(event, ev.TurnUndone):
            assert state.history == (after if event.is_redo else before)[event.turn_id]


@fuzz(50)
def test_a_copy_that_is_cut_at_any_commit_has_nothing_to_do(rng):
    loop = Loop(rng).run()
    state = folded(loop, [event for commit in loop.commits[: rng.randint(0, len(loop.commits))] for event in commit])
    for event in close_copy(state):
        apply(state, replace(event, seq=state.seq + 1))
    assert actions.next_action(state, loop.now, PARALLEL) is None
    assert state.status == "idle"


@pytest.mark.parametrize("api", FORMATS)
@fuzz(20)
def test_every_request_is_one_that_providers_take(api, rng):
    local = endpoint(f'[connections.local]\napi = "{api}"\nbase_url = "http://127.0.0.1:9"', "local/first")

    async def load_picture(_):
        return PNG

    builder = RequestBuilder(load_picture)

    def check(loop, events):
        if isinstance(request := events[0], ev.ModelRequested) and request.kind == "main":
            target = replace(local, model_name=request.model.removeprefix("local/"))
            body = json.loads(runner.run(builder.build(loop.state, target))[0])
            assert list(faults(body, list(DIALECTS[api].turns(body)), [])) == []

    with asyncio.Runner() as runner:
        Loop(rng, on_commit=check).run()


@fuzz(50)
def test_a_damaged_export_is_refused_or_can_be_taken_over(rng, tmp_path):
    loop, path = Loop(rng).run(15), tmp_path / "export"
    original = copies.SessionCopy("s", [loop.created, *loop.events], [copies.RequestRow(2, None, 0, "{}")], [PNG])
    valid = b"".join(copies.export_lines(original, [])).replace(PICTURE.blob.encode(), copies.digest(PNG).encode())
    path.write_bytes(valid)
    assert len(copies.read_export(path).events) == len(original.events)
    for _ in range(10):
        lines = valid.splitlines()
        at = rng.randrange(len(lines))
        is_json = rng.random() < 0.8
        lines[at] = encoded(mutated_json(rng, json.loads(lines[at]))) if is_json else mutated_bytes(rng, lines[at])
        path.write_bytes(b"\n".join(lines))
        try:
            read = copies.read_export(path)
        except MoorageError as error:
            assert "cannot be imported" in error.message
            continue
        state = fold_events(read.id, iter(read.events))
        for event in close_copy(state):
            apply(state, replace(event, seq=state.seq + 1))
        assert state.status == "idle"
        assert all(0 <= row.seq < 2**63 and 0 <= row.kept < 2**63 for row in read.requests)  # as SQLite needs


def test_an_undo_takes_back_a_notice_that_was_added_to_an_earlier_turns_result():
    loop, call = Loop(random.Random(0)), ToolCall(id="c", name="Read", arguments="{}")
    loop.commit(
        *actions.open_turn(loop.state, Message(id="first", text="Go.")),
        ev.AssistantMessage(turn_id="first", request_id="r", model="m", text="", calls=(call,)),
        ev.ToolFinished(turn_id="first", call_id="c", name="Read", status="cancelled", text=""),
        ev.TurnEnded(turn_id="first", outcome="cancelled"),
        ev.TurnStarted(turn_id="second", limits=Limits(), kind="compact"),
        ev.HostNotice(turn_id="second", topic=CONTEXT_TOPIC, text="The tools have changed."),
        ev.TurnEnded(turn_id="second", outcome="cancelled"),
    )
    assert loop.state.history[-1].amendment
    loop.commit(ev.TurnUndone(turn_id="second"))
    assert not loop.state.history[-1].amendment


def test_an_export_with_a_number_that_the_store_cannot_hold_is_refused(tmp_path):
    original = copies.SessionCopy("s", [Loop(random.Random(0)).created], [copies.RequestRow(2**63, None, 0, "{}")])
    (path := tmp_path / "export").write_bytes(b"".join(copies.export_lines(original, [])))
    with pytest.raises(MoorageError, match="line 3 is not valid"):
        copies.read_export(path)
