import asyncio

import pytest

from moorage import protocol as p
from moorage.client import BlockingClient, Client, MoorageError

OPEN = "subscription.open"


def frame(key, sequence, seq=None, **changes):
    event = {"type": "session.archived", "archived": True, "seq": seq or sequence}
    envelope = {"hostEpoch": "e", "subscriptionId": key, "sessionId": key, "sequence": sequence}
    return {"kind": "subscription.event", "event": event, **envelope, **changes}


async def end_of(subscription):
    with pytest.raises(MoorageError) as raised:
        await anext(subscription)
    return raised.value.code


def test_a_frame_in_the_same_read_as_the_response_is_not_lost(stand_in):
    stand_in.frames_after = {(OPEN, 1): [frame("a", 1)], (OPEN, 2): [frame("a", 1)]}
    with BlockingClient(stand_in.root) as client:
        assert next(client.follow("a")).seq == 1

    async def main():
        async with Client(stand_in.root) as client:
            assert (await anext(await client.subscribe("a"))).seq == 1

    asyncio.run(main())


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (frame("a", 3), "sequence_gap"),
        (frame("a", 1), "sequence_gap"),
        (frame("a", 2, hostEpoch="other"), "host_epoch_changed"),
        (frame("a", 2, sessionId="other"), "correlation_changed"),
        (frame("a", 2, sessionId="other", kind="subscription.agent_graph"), "correlation_changed"),
    ],
)
def test_a_bad_frame_ends_that_subscription_alone(stand_in, bad, reason):
    stand_in.frames_after = {(OPEN, 2): [frame("a", 1), bad, frame("b", 1)]}

    async def main():
        async with Client(stand_in.root) as client:
            broken, sound = await client.subscribe("a"), await client.subscribe("b")
            assert (await anext(broken)).seq == 1
            assert await end_of(broken) == reason
            assert (await anext(sound)).seq == 1
            assert (await client.call(p.HostStatus())).pid == 1

    asyncio.run(main())
    assert stand_in.requests == [OPEN, OPEN, "subscription.close", "host.status"]


def test_end_of_file_ends_every_subscription(stand_in):
    stand_in.frames_after = {(OPEN, 2): [None]}

    async def main():
        async with Client(stand_in.root) as client:
            both = [await client.subscribe("a"), await client.subscribe("b")]
            assert [await end_of(subscription) for subscription in both] == ["connection_closed"] * 2

    asyncio.run(main())


def test_a_subscription_that_is_not_read_does_not_grow_the_client(stand_in):
    bulk = [frame("a", n, padding="x" * 1_000_000) for n in range(1, 21)]
    stand_in.frames_after = {(OPEN, 1): bulk}

    async def main():
        async with Client(stand_in.root) as client:
            subscription = await client.subscribe("a")
            await client.call(p.HostStatus())
            for _ in range(17):
                await anext(subscription)
            assert await end_of(subscription) == "slow_consumer"

    asyncio.run(main())


def test_frames_and_events_of_a_newer_host_are_passed_over_or_passed_on(stand_in):
    novel = frame("a", 2, event={"type": "goal.set", "seq": 1, "condition": "green"})
    stand_in.frames_after = {(OPEN, 1): [{"kind": "news"}, frame("a", 1, kind="subscription.news"), novel]}
    with BlockingClient(stand_in.root) as client:
        assert next(client.follow("a")) == p.UnknownEvent(seq=1, type="goal.set", data=novel["event"])


def test_follow_reopens_after_a_gap_and_repeats_no_text(stand_in):
    def text(sequence, offset, words):
        return frame(
            "a", sequence, kind="subscription.delta", streamId="r", channel="text", startOffset=offset, text=words
        )

    stand_in.frames_after = {
        (OPEN, 1): [frame("a", 1), text(2, 0, "Hel"), frame("a", 9)],
        (OPEN, 2): [text(1, 0, "Hello"), frame("a", 2)],
    }
    with BlockingClient(stand_in.root) as client:
        items = client.follow("a")
        seen = [next(items) for _ in range(4)]
    assert [item.text if isinstance(item, p.Delta) else item.seq for item in seen] == [1, "Hel", "lo", 2]
