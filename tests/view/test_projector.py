"""The projector, over logs that a model of the loop writes and over small logs that show one rule each."""

import logging
import random

import msgspec
import pytest

from moorage import protocol as p
from moorage.client import SessionView
from moorage.core import actions
from moorage.view import transcript
from moorage.view.calls import CallStyle
from moorage.view.feature import FeatureView
from moorage.view.markdown import as_markdown
from moorage.view.projector import Projector
from tests.fuzz.inputs import fuzz
from tests.fuzz.loop import Loop
from tests.rig import of_type

STYLES = {"Bash": CallStyle(kind="execute", is_shell=True), "Read": CallStyle(kind="read", is_quiet=True)}
IDS = {"turn_id": "t", "request_id": "r"}
REQUEST = p.ModelRequested(**IDS, model="m", provider="p", kind="main", sha256="", size=0)


@pytest.fixture(autouse=True)
def nothing_is_skipped(caplog):
    """The projector logs an event that it cannot show, and goes on."""
    yield
    assert [record.exc_text for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


def project(events, views=()):
    projector = Projector("s", views, STYLES)
    for event in events:
        projector.apply(event)
    return projector


def in_a_turn(*events, views=()):
    loop = Loop(random.Random(0))
    loop.commit(*actions.open_turn(loop.state, p.Message(id="t", text="Go.")), *events)
    return project([loop.created, *loop.events], views)


def shown(projector, kind):
    return of_type(projector.page(None, 1000).items, kind)


def over_the_wire(update):
    return msgspec.json.decode(msgspec.json.encode(update), type=p.ViewUpdate)


def calling(key, name="Bash", arguments='{"command": "ls"}', text=""):
    call = p.ToolCall(id=key, name=name, arguments=arguments)
    return p.AssistantMessage(turn_id="t", request_id=key, model="m", text=text, calls=(call,))


def result(key, text, status="ok"):
    return p.ToolFinished(turn_id="t", call_id=key, name="Bash", status=status, text=text)


@fuzz(60)
def test_every_prefix_of_a_log_has_a_view_that_agrees_with_the_state(rng):
    loop = Loop(rng).run()
    projector = project([loop.created])
    for event in loop.events:
        projector.apply(event)
        page = projector.page(None, 3)
        assert page.seq == event.seq and all(item.revision <= event.seq for item in page.items)
    items, summary = projector.transcript.whole(), projector.summary()
    assert not any(item.is_live for item in of_type(items, p.ReplyItem | p.CallItem))
    assert len(of_type(items, p.CallItem)) == len(of_type(loop.events, p.ToolFinished))
    assert [item.text for item in of_type(items, p.MessageItem)] == [
        e.text for e in of_type(loop.events, p.UserMessage)
    ]
    said = [event.text for event in of_type(loop.events, p.AssistantMessage) if event.text.strip()]
    assert [item.text for item in of_type(items, p.ReplyItem) if item.text.strip()] == said
    assert set(summary.undone) >= {mark.turn_id for mark in loop.state.redoable}
    assert not set(summary.undone) & {mark.turn_id for mark in loop.state.undoable}
    assert (summary.status.status, summary.prompts, summary.queue) == ("idle", (), ())


@fuzz(60)
def test_pages_and_updates_add_up_to_the_whole_log(rng, monkeypatch):
    """The client joins late, pages backwards meanwhile, misses commits, and meets new hosts."""
    monkeypatch.setattr(transcript, "PAGE_BYTES", rng.choice([1, 2000, 1 << 20]))
    loop, view, known = Loop(rng).run(), SessionView(), None
    joins_at, log = rng.randrange(len(loop.commits)), [loop.created]
    projector = project(log)

    def load_earlier():
        view.add_page(over_the_wire(projector.page(view.before, rng.randint(1, 4))))

    def catch_up():
        while view.seq < projector.seq:
            view.apply(over_the_wire(projector.changes(view.seq, known)))
        return projector.summary()

    for number, commit in enumerate(loop.commits):
        log += commit
        for event in commit:
            projector.apply(event)
        if number == joins_at:
            view.apply(over_the_wire(projector.page(None, rng.randint(0, 4))))
            known = projector.summary()
        elif number > joins_at:
            match rng.choice(["update", "update", "page", "miss", "new host"]):
                case "update":
                    known = catch_up()
                case "page" if view.before is not None:
                    load_earlier()
                case "new host":
                    projector, known = project(log), None
    catch_up()
    while view.before is not None:
        load_earlier()
    whole = project(log)
    assert view.transcript(with_undone=True) == whole.transcript.whole()
    summary = whole.summary()
    assert (view.status, view.prompts, view.queue) == (summary.status, summary.prompts, summary.queue)
    assert view.undone == set(summary.undone)


def test_live_text_goes_to_the_reply_that_the_message_then_fills():
    reply = p.AssistantMessage(**IDS, model="m", text="Hello.")
    delta = in_a_turn(REQUEST).delta("r", "text", 0, "Hel")
    (stored,) = shown(in_a_turn(REQUEST, p.ModelFinished(**IDS, status="ok"), reply), p.ReplyItem)
    assert (stored.id, stored.text, stored.is_live) == (delta.item_id, "Hello.", False)


@pytest.mark.parametrize(
    ("wait", "text", "has_clock"),
    [
        (5, "It is down (503). Trying again in 5 s.", False),
        (600, "It is down (503): wait. Trying again in 10 minutes.", True),
    ],
)
def test_a_retry_removes_the_reply_and_says_when(wait, text, has_clock):
    error = p.Failure(code="server_error", message="It is down (503): wait.")
    projector = in_a_turn(REQUEST, p.ModelFinished(**IDS, status="failed", error=error, retry_at=1_000_000 + wait))
    assert [(notice.text, bool(notice.until)) for notice in shown(projector, p.NoticeItem)] == [(text, has_clock)]
    assert (shown(projector, p.ReplyItem), projector.summary().status.activity) == ([], "Waiting to try again")


def test_an_outside_agent_s_later_text_follows_its_calls():
    projector = in_a_turn(
        REQUEST, calling("a", text="First."), calling("b"), result("b", "ran b"), result("a", "ran a")
    )
    *_, first, a, b, live = projector.transcript.whole()
    assert (first.text, a.output, b.output) == ("First.", "ran a", "ran b")
    assert projector.delta("another stream", "text", 0, "More").item_id == live.id
    assert '"ls"}\n```\n\n```\nran a' in as_markdown("Title", projector.transcript.whole())


@pytest.mark.parametrize("arguments", ["{", "[1]", '{"path": 7, "command": {}}', '{"path": "\\ud800"}', "[" * 999])
def test_a_call_with_any_arguments_is_shown(arguments):
    page = over_the_wire(in_a_turn(calling("a", arguments=arguments)).page(None, 10))
    assert (page.items[-1].label, page.items[-1].command) == ("Bash", "")


def test_a_call_names_its_file_and_sums_up_its_result():
    read = calling("a", "Read", '{"path": "../x.py", "offset": 3}')
    a, b = shown(in_a_turn(read, calling("b"), result("a", "1\n2\n"), result("b", "x\n[exit 2]", "error")), p.CallItem)
    assert (a.kind, a.locations, a.summary) == ("read", (p.FileLocation(path="/x.py", line=3),), "2 lines")
    assert (b.command, b.summary) == ("ls", "exit 2")


def test_long_texts_are_shortened_when_served_and_whole_in_an_export():
    huge = "x" * 1_000_000
    projector = in_a_turn(calling("a", arguments=f'{{"command": "{huge}"}}', text=huge), result("a", huge))
    page = projector.page(None, 1000)
    assert len(msgspec.json.encode(page)) < 600_000 and page.before
    assert page.items[-1].arguments is None and "characters left out" in page.items[-1].output
    assert as_markdown("Title", projector.transcript.whole()).count(huge) == 3


def test_a_faulty_feature_view_hides_nothing_else(caplog):
    class Faulty(FeatureView):
        def items(self, event, before):
            raise RuntimeError

        def panel(self, state):
            raise RuntimeError

    page = in_a_turn(views=[Faulty()]).page(None, 10)
    assert (page.items[-1].text, page.panels, page.status.status) == ("Go.", (), "running")
    assert "Faulty failed" in caplog.text
    caplog.clear()
