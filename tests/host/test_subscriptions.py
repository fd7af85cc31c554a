import shutil
import threading

from moorage import protocol as p
from moorage.host.transcript import PAGE_BYTES
from moorage.testing import Reply
from tests.rig import bash, gated, refusal, steps


def frames_until(wire, is_last):
    frames = [wire.read()]
    while not is_last(frames[-1]):
        frames.append(wire.read())
    return frames


def is_turn_end(frame):
    return frame.get("event", {}).get("type") == "turn.ended"


def test_opening_gives_a_snapshot_and_then_every_later_event_in_gapless_frames(rig):
    session = rig.start([Reply(calls=[bash("touch x")]), "Done.", "Again."], mode="ask")
    asked = rig.asked()
    rig.send("Later.")
    with rig.wire() as wire:
        opened = wire.call("subscription.open", sessionId=session)["result"]
        snapshot = opened["snapshot"]
        assert (snapshot["session"]["status"], snapshot["turn"]["status"]) == ("waiting", "waiting")
        assert [message["text"] for message in snapshot["queue"]] == ["Later."]
        assert [interaction["id"] for interaction in snapshot["interactions"]] == [asked.id]
        rig.answer(asked)
        frames = frames_until(wire, is_turn_end)
    first = opened["nextSequence"]
    assert [frame["sequence"] for frame in frames] == list(range(first, first + len(frames)))
    assert {(f["hostEpoch"], f["subscriptionId"]) for f in frames} == {(opened["hostEpoch"], opened["subscriptionId"])}
    seqs = [frame["event"]["seq"] for frame in frames if "event" in frame]
    assert seqs == list(range(snapshot["session"]["lastSeq"] + 1, seqs[-1] + 1))


def test_a_late_subscriber_gets_the_text_so_far_and_then_the_rest(rig):
    release = threading.Event()

    def pieces():
        yield "Hello, "
        release.wait()
        yield "world."

    session = rig.start([Reply(pieces())])
    assert rig.next_event(p.Delta).text == "Hello, "
    with rig.wire() as wire:
        wire.call("subscription.open", sessionId=session)
        first = wire.read()
        release.set()
        deltas = [first, *(frame for frame in frames_until(wire, is_turn_end) if "text" in frame)]
    assert [(delta["startOffset"], delta["text"]) for delta in deltas] == [(0, "Hello, "), (7, "world.")]


def test_streamed_text_is_stored_once_and_not_by_the_chunk(rig):
    rig.turn([Reply([f"w{n} " for n in range(3000)])])
    events = rig.events()
    assert len(events) == 8
    assert repr(events).count("w2999") == 1


def test_a_command_s_output_arrives_live(rig):
    rig.start(steps(bash(f"echo early; {gated()}"), "Done."))
    delta = rig.next_event(p.Delta)
    assert (delta.channel, delta.text, delta.stream_id) == (
        "output",
        "early\n",
        rig.events(p.ToolDispatched)[0].call_id,
    )


def test_a_reader_that_stops_reading_is_dropped_and_holds_up_nobody(rig):
    session = rig.session()
    with rig.wire() as wire:
        wire.call("subscription.open", sessionId=session)
        assert rig.turn([Reply(["x" * 100_000] * 100)], session=session).status == "completed"
        closed = frames_until(wire, lambda frame: frame["kind"] == "subscription.closed")[-1]
        assert closed["reason"] == "slow_consumer"
        assert wire.call("host.status")["ok"]


def test_catching_up_on_more_than_the_buffer_holds_goes_at_the_reader_s_pace(rig):
    session = rig.start([Reply(stall=threading.Event())])
    for number in range(12):
        rig.send(f"{number}" + "x" * 1_000_000)
    last = rig.snapshot().session.last_seq
    with rig.wire() as wire:
        wire.call("subscription.open", sessionId=session, after=0)
        rig.events()  # meanwhile the host could have sent it all
        assert [wire.read()["event"]["seq"] for _ in range(last)] == list(range(1, last + 1))


def test_a_closed_subscription_sends_no_more(rig):
    session = rig.session()
    with rig.wire() as wire:
        opened = wire.call("subscription.open", sessionId=session)["result"]
        wire.call("subscription.close", subscriptionId=opened["subscriptionId"])
        rig.turn(["Unseen."], session=session)
        assert wire.call("host.status")["ok"]


def test_a_transcript_comes_from_one_point_in_bounded_pages_while_live_frames_go_on(rig):
    text = "é\u2028😀" * 200_000
    rig.turn(["First."], text)
    session, expected = rig.sessions[-1], rig.events()
    assert expected[2].text == text
    rig.model.play(["Second."])
    with rig.wire() as wire:
        wire.call("subscription.open", sessionId=session)
        pages = [wire.call("session.transcript.query", sessionId=session)["result"]]
        rig.turn(session=session)
        assert frames_until(wire, is_turn_end)[0]["event"]["seq"] == len(expected) + 1
        while cursor := pages[-1]["cursor"]:
            pages.append(wire.call("session.transcript.query", sessionId=session, cursor=cursor)["result"])
    assert {page["throughSeq"] for page in pages} == {len(expected)}
    assert [e["seq"] for page in pages for e in page["events"]] == [e.seq for e in expected if e.seq != 3]
    fragments = [page["fragment"]["text"] for page in pages if page["fragment"]]
    assert len(fragments) > 2
    assert max(len(fragment.encode()) for fragment in fragments) <= PAGE_BYTES


def test_a_load_whose_point_is_gone_expires_and_the_next_starts_afresh(own):
    session = own.session()
    backup = own.client.call(p.HostBackup()).path
    own.turn(["Lost."], "x" * 2 * PAGE_BYTES, session=session)
    onward = p.TranscriptQuery(session_id=session, cursor=own.client.call(p.TranscriptQuery(session_id=session)).cursor)
    own.stop_host()
    assert own.client.call(onward).fragment, "a cursor outlives its host"
    own.stop_host()
    shutil.copy(backup, own.root.database)
    assert refusal(lambda: own.client.call(onward)).code == "transcript_expired"
    own.turn(["Other events under the same numbers."], session=session)
    assert refusal(lambda: own.client.call(onward)).code == "transcript_expired"
    assert own.events(p.AssistantMessage)[0].text.startswith("Other")
