"""Cutting streams into events and lines, and reading the JSON-RPC and protocol frames in those."""

import asyncio
import json
import re
import tracemalloc
from unittest.mock import Mock

import msgspec
import pytest

from moorage.acp import rpc
from moorage.core.errors import MoorageError
from moorage.features.mcp import stdio
from moorage.host.connection import Connection
from moorage.host.dispatch import OPERATIONS, parse_operation
from moorage.keeper.connection import take_lines
from moorage.protocol.frames import LineSplitter
from moorage.providers.sse import EventStream
from tests.fuzz.inputs import ODD_VALUES, chunks, encoded, fuzz, mutated_bytes, mutated_json, soup

STREAM_WORDS = ["data:", "data: ", "event: x", ":", "\n", "\n\n", "\r", "\r\n", "\ufeff", "\u2028", "é", "{}", " "]
REQUEST = {"jsonrpc": "2.0", "id": 7, "method": "echo", "params": {"text": ["é"]}}
MESSAGES = [
    REQUEST,
    {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": 7}},
    {"jsonrpc": "2.0", "id": 1, "result": {"content": []}},
    {"jsonrpc": "2.0", "id": "1", "error": {"code": -1, "message": "no"}},
]


def events_of(pieces):
    stream = EventStream()
    return [event for piece in pieces for event in stream.feed(piece)] + stream.close()


def damaged(rng, messages):
    message = rng.choice(messages if rng.random() < 0.9 else ODD_VALUES)
    line = encoded(mutated_json(rng, message)) if rng.random() < 0.7 else mutated_bytes(rng, encoded(message))
    return line.replace(b"\n", b" ")


@fuzz(1000)
def test_any_chunking_of_a_stream_gives_the_same_events(rng):
    data = soup(rng, STREAM_WORDS, 30).encode()
    assert events_of(chunks(rng, data)) == events_of([data])


@fuzz(300)
def test_events_come_back_as_they_were_sent(rng):
    sent = [soup(rng, ["data:", " ", ":", "\n", "é", "\u2028", "x"]).encode() for _ in range(3)]
    end = rng.choice([b"\n", b"\r", b"\r\n"])
    framed = [b"".join(b"data: " + line + end for line in event.split(b"\n")) + end for event in sent]
    assert events_of(chunks(rng, (b": ping" + end).join(framed))) == sent


@fuzz(500)
def test_any_chunking_gives_the_same_lines(rng):
    data = soup(rng, ["\n", "\r", " ", "é", "abc"], 30).encode() + b"\n"
    lines, splitter, rest = data.split(b"\n")[:-1], LineSplitter(8), bytearray()
    expected = [None if len(line) > 8 else line for line in lines if len(line) > 8 or line.strip()]
    assert [line for piece in chunks(rng, data) for line in splitter.feed(piece)] == expected
    assert [line for piece in chunks(rng, data) for line in take_lines(rest, piece)] == lines


@pytest.mark.parametrize("splitter", ["events", "frames", "relay"])
def test_a_long_line_in_small_pieces_is_not_copied_for_each(splitter):
    rest = bytearray()
    feeds = {"events": EventStream().feed, "frames": LineSplitter().feed, "relay": lambda data: take_lines(rest, data)}
    feed = feeds[splitter]
    feed(b"data:" + b"x" * (4 << 20))
    feed(b"x")  # the buffer grows here, with room to spare
    tracemalloc.start()
    try:
        assert not any(feed(b"x") for _ in range(100))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_line_over_the_limit_is_not_kept():
    splitter, piece = LineSplitter(1000), b"x" * 10_000
    tracemalloc.start()
    try:
        assert [line for _ in range(1000) for line in splitter.feed(piece)] == [None]
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@fuzz(50)
def test_a_peer_answers_in_json_rpc_and_goes_on_after_any_line(rng):
    lines = [damaged(rng, MESSAGES) for _ in range(15)] + [encoded(REQUEST | {"id": "last"})]
    pieces, written = filter(None, chunks(rng, b"\n".join(lines))), bytearray()

    async def read():
        return next(pieces, b"")

    async def write(data):
        written.extend(data)

    async def echo(method, params):
        return rpc.convert(params, dict[str, list[str]])

    async def serve():
        peer = rpc.RpcConnection(read, write)
        await peer.serve(echo, echo)
        await peer.finish()

    asyncio.run(serve())
    answers = [json.loads(line) for line in written.splitlines()]
    assert answers[-1] == {"jsonrpc": "2.0", "id": "last", "result": REQUEST["params"]}
    assert len(answers) <= len(lines)
    assert rpc.INTERNAL_ERROR not in [answer["error"]["code"] for answer in answers if "error" in answer]


class Recorder:
    """Stands in for a relay, and for the stream to the SDK."""

    note, keys = None, ()

    def __init__(self):
        self.dropped, self.sent = [], []

    def drop(self, numbers):
        self.dropped += numbers

    async def send(self, item):
        self.sent.append(item.message)


def passed_to_the_sdk(lines):
    recorder = Recorder()
    child = stdio.StdioServer(recorder, None, None)

    async def read():
        for number, line in enumerate(lines):
            child._pending[1] = (1, None)
            await stdio._pass_on(recorder, child._incoming(number, stdio._parse(line)))

    asyncio.run(read())
    assert recorder.dropped == list(range(len(lines)))
    return recorder.sent


@fuzz(50)
def test_an_mcp_servers_answer_arrives_after_any_line(rng):
    lines = [damaged(rng, MESSAGES) for _ in range(15)]
    assert passed_to_the_sdk([*lines, b'Ready. {"jsonrpc": "2.0", "id": 1, "result": {"a": 1}}'])[-1].result == {"a": 1}


def test_an_mcp_answer_whose_id_is_too_long_for_a_number_is_ignored():
    assert passed_to_the_sdk([encoded({"jsonrpc": "2.0", "id": "9" * 5000, "result": {}})]) == []


@fuzz(100)
def test_a_first_frame_gets_one_answer(rng):
    core = Mock(epoch="e", **{"services.features": []})
    core.services.activity.spawn = lambda work: work.close() or Mock()
    writer = Mock(is_closing=lambda: False)
    Connection(core, Mock(state="ready"), None, writer)._receive(
        damaged(rng, [{"kind": "hello", "protocolMin": 1, "protocolMax": 1, "requestId": 1, "environment": {"A": "b"}}])
    )
    ((data,),) = [call.args for call in writer.write.call_args_list]
    answer = json.loads(data)
    assert answer.get("kind") in ("accepted", "incompatible") or re.match(
        "invalid_frame|hands", answer["error"]["code"]
    )


@fuzz(1000)
def test_an_operations_input_is_read_or_refused_by_name(rng):
    name = rng.choice(sorted(OPERATIONS))
    values = [*ODD_VALUES, *["x", 1, True] * 10]
    given = {key: rng.choice(values) for key in OPERATIONS[name].__struct_encode_fields__ if rng.random() < 0.7}
    try:
        operation = parse_operation(name, rpc.parse_json(encoded(given)))
    except MoorageError as error:
        assert error.code == "invalid_request" and name in error.message
    except ValueError as error:
        assert re.search("levels deep|too large", str(error))
    else:
        assert type(operation) is OPERATIONS[name]
        assert parse_operation(name, json.loads(msgspec.json.encode(operation))) == operation
