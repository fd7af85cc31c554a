import asyncio
import dataclasses
import sys
import threading
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.client import BlockingClient, Client
from moorage.testing import Call, Reply
from tests.features.mcp.support import catalog, load, outside_tools, results, serve
from tests.pictures import picture
from tests.rig import refusal, steps

BOOK = Call("mcp__shop__book", {"berth": 2})


def book(berth: int) -> str:
    """Books a berth."""
    return f"Booked {berth}."


def offered_by_hand(rig, **more):
    wire = rig.wire()
    given = {"sessionId": rig.session(), "group": "shop", "tools": [{"name": "book"}], **more}
    assert wire.call("client.capability.replace", **given)["ok"]
    rig.start(steps(load("shop"), BOOK, "Done."), session=rig.sessions[-1])
    return wire


def test_an_offer_joins_the_catalog_is_hidden_until_loaded_and_is_one_session_s(rig):
    session = rig.session()
    rig.client.offer(session[:6], "shop", book)
    early, _, booked = results(rig, BOOK, load("shop"), BOOK, session=session)
    assert "shop (book)" in catalog(rig) and "mcp__shop__book" not in rig.model.requests[0].tools
    assert (early.status, booked.text) == ("error", "Booked 2.")
    assert results(rig, load("shop"))[0].status == "error"
    rig.client.offer(session, "shop")
    results(rig, session=session)
    assert outside_tools(rig) == []


@dataclasses.dataclass
class Boat:
    name: str
    metres: float = 8


def test_a_function_gets_its_own_types_and_whatever_it_does_is_a_result(rig):
    def longest(boats: list[Boat], unit: str = "m", *, spare: int | None = None):
        assert rig.client.call(p.HostStatus()).pid  # it may use the client
        return {"boat": max(boats, key=lambda boat: boat.metres), "unit": unit, "at": Path("/quay")}

    def chart() -> bytes:
        return picture((4, 4))

    def sink():
        raise OSError("no water")

    rig.client.offer(rig.session(), "shop", longest, chart, sink)
    boats = [{"name": "a"}, {"name": "b", "metres": 9}]
    calls = [("longest", {"boats": boats, "unit": None}), ("longest", {"boats": [{}]}), ("chart", {}), ("sink", {})]
    _, found, wrong, drawn, sunk = results(
        rig, load("shop"), *(Call(f"mcp__shop__{name}", given) for name, given in calls), session=rig.sessions[-1]
    )
    assert found.text == '{"boat":{"name":"b","metres":9.0},"unit":"m","at":"/quay"}' and len(drawn.images) == 1
    assert "boats[0]: 'name' is a required property" in wrong.text
    assert (sunk.status, sunk.text) == ("error", "mcp__shop__sink failed: OSError: no water.")


def test_what_cannot_be_offered_is_refused_with_the_reason(rig):
    async def later(): ...

    def odd(lock: threading.Thread): ...

    serve(rig)
    session = rig.session()
    for group, functions, words in [
        ("shop", [lambda: 1], "with def"),
        ("shop", [later], "through `Client`"),
        ("shop", [odd], "odd cannot be offered"),
        ("shop", [book, book], "same name"),
        ("Docs", [book], "an MCP server named"),
    ]:
        assert words in refusal(lambda: rig.client.offer(session, group, *functions)).message  # noqa: B023


@pytest.mark.parametrize(("accepts", "status"), [(False, "error"), (True, "unknown")])
def test_a_client_that_is_lost_fails_the_call_cleanly_only_before_it_accepts(rig, accepts, status):
    with offered_by_hand(rig) as wire:
        call = wire.read()
        assert (call["kind"], call["tool"], call["arguments"]) == ("client.capability.call", "book", {"berth": 2})
        assert rig.events(p.ToolDispatched)[-1].call_id == call["callId"]
        with rig.wire() as stranger:
            stranger.send({"kind": "client.capability.result", "callId": call["callId"], "text": "Not mine."})
            stranger.call("host.status")
        if accepts:
            wire.send({"kind": "client.capability.accepted", "callId": call["callId"]})
    assert rig.wait().status == "completed"
    assert (finished := rig.events(p.ToolFinished)[-1]).status == status
    assert ("was not run" in finished.text) != accepts
    results(rig, session=rig.sessions[-1])
    assert outside_tools(rig) == [] and "shop" not in catalog(rig)


def test_a_silent_client_holds_a_turn_only_for_its_time_limit(rig):
    with offered_by_hand(rig, timeoutSeconds=0.05) as wire:
        assert [wire.read()["kind"] for _ in range(2)] == ["client.capability.call", "client.capability.cancel"]
        assert rig.wait().status == "completed" and rig.events(p.ToolFinished)[-1].status == "unknown"


def test_a_killed_host_leaves_the_call_unknown_and_the_group_loaded(own):
    booked = []

    def book(berth: int):
        booked.append(berth)
        if len(booked) == 1:
            own.kill_host()

    session = own.session()
    with BlockingClient(own.root) as client:
        client.offer(session, "shop", book)
        own.model.play(steps(load("shop"), BOOK, Call(BOOK.name, {"berth": 3}), "Done."))
        client.call(p.TurnStart(session_id=session, text="Book."))
        assert client.call(p.TurnQuery(session_id=session, wait=True)).answer == "Done."
    assert booked == [2, 3] and [event.status for event in own.events(p.ToolFinished)] == ["ok", "unknown", "ok"]
    assert all(BOOK.name in request.tools for request in own.model.requests[1:])


def test_an_offer_in_mid_turn_is_there_at_the_next_step(rig):
    rig.start([Reply(calls=[Call("Glob", {"pattern": "*"})], stall=(go := threading.Event())), "Done."])
    rig.next_event(p.ModelRequested)
    rig.client.offer(rig.sessions[-1], "shop", book)
    go.set()
    assert rig.wait().status == "completed" and "shop" in catalog(rig)


def test_an_exact_list_has_no_client_tools_no_automation_and_no_loader(rig):
    session = rig.session(tools=("Read", BOOK.name))
    rig.client.offer(session, "shop", book)
    assert [result.status for result in results(rig, load("shop"), BOOK, session=session)] == ["error", "error"]
    assert {tuple(request.tools) for request in rig.model.requests} == {("Read",)}


def test_the_async_client_runs_coroutines_and_threads_and_a_stop_cancels(rig):
    async def main():
        began, cancelled = asyncio.Event(), asyncio.Event()

        async def linger():
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        async with Client(rig.root) as client:
            await client.offer(session, "shop", book, linger)
            await client.call(p.TurnStart(session_id=session, text="Go."))
            await began.wait()
            await client.call(p.TurnStop(session_id=session))
            await cancelled.wait()

    session = rig.session()
    rig.model.play(steps(load("shop"), BOOK, Call("mcp__shop__linger"), "Done."))
    asyncio.run(main())
    assert rig.wait().status == "cancelled"
    assert [event.status for event in rig.events(p.ToolFinished)] == ["ok", "ok", "cancelled"]


def test_the_example_books_a_berth(rig):
    calls = [Call("mcp__harbour__list_berths"), Call("mcp__harbour__book_berth", {"number": 2, "boat": "Petrel"})]
    rig.model.play(steps(load("harbour"), *calls, "Booked."))
    done = rig.cli(Path(__file__).parents[3] / "examples/client_tools.py", program=sys.executable)
    assert done.stdout == "Booked.\n{1: 'Kittiwake', 2: 'Petrel', 3: 'Fulmar'}\n"
    assert rig.model.requests[-1].results[1] == '{"1":"Kittiwake","2":null,"3":"Fulmar"}'
