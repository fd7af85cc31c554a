"""Reading a model's reply, in each wire format and in the markup that some servers leave in its text."""

import json
import math
from types import SimpleNamespace

import msgspec
import pytest

from moorage.core.calls import translate
from moorage.core.text import clean, clean_json
from moorage.core.values import ToolSpec
from moorage.providers import transport
from moorage.providers.errors import ProviderError, from_response
from moorage.providers.formats import FORMATS
from moorage.providers.markup import ThinkSplitter, split_calls
from moorage.providers.sse import EventStream
from moorage.providers.wire import ModelReply
from moorage.testing import script
from moorage.testing.dialect import RenderedReply
from moorage.testing.server import DIALECTS
from tests.fuzz.inputs import MILLION, ODD_TEXT, chunks, encoded, fuzz, mutated, mutated_bytes, mutated_json, soup

each_format = pytest.mark.parametrize("api", FORMATS)
MARKUP = [
    'Now.\n<tool_call>{"name": "Read", "arguments": {"path": "a"}}</tool_call>',
    "<tool_call><function=Read><parameter=path>\na\n</parameter></function></tool_call>",
    '<function_calls><invoke name="Read"><parameter name="path">a</parameter></invoke></function_calls>',
    "<tool_call>Read<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
]


def stream_of(api, text="Hello", reasoning="Hm", path="a"):
    answer = RenderedReply(script.Reply([text], [script.Call("Read", {"path": path})], reasoning=reasoning), 1, 100)
    return b"".join([*DIALECTS[api].opening(answer), *DIALECTS[api].closing(answer)])


def read(api, pieces):
    """As the transport reads a response whose body comes in these pieces."""
    reply, pieces = ModelReply(), filter(None, pieces)

    async def readany():
        return next(pieces, b"")

    async def pace(*_):
        pass

    response = SimpleNamespace(content=SimpleNamespace(readany=readany, is_eof=lambda: True))
    wire = FORMATS[api]
    reading = transport._read(
        response, wire.framing("text/event-stream"), wire.reader(reply), reply, SimpleNamespace(note_data=dict), pace
    )
    with pytest.raises(StopIteration):
        reading.send(None)  # it never has to wait
    return reply


def outcome(api, pieces):
    """The error's code, or the reply as the log would hold it."""
    try:
        reply = read(api, pieces)
    except ProviderError as error:
        return error.code
    assert reply.finish in ("stop", "length", "filtered")
    assert reply.cost is None or math.isfinite(reply.cost)
    calls = [(clean(c.id), clean(c.name), clean("".join(c.arguments)), clean_json(c.replay)) for c in reply.calls]
    texts = [clean("".join(text)) for text in (reply.text, reply.reasoning, reply.refusal)]
    return msgspec.json.encode([texts, calls, reply.usage, clean_json(reply.replay)])


def framed(events):
    return b"".join(b"data: " + encoded(event) + b"\n\n" for event in events)


def chat(**delta):
    return {"choices": [{"delta": delta}]}


@each_format
@fuzz(50)
def test_a_reply_is_read_as_it_was_sent_in_any_chunks(api, rng):
    text, reasoning, path = (f"x{soup(rng, ODD_TEXT)}" for _ in range(3))
    reply = read(api, chunks(rng, stream_of(api, text, reasoning, path)))
    assert ("".join(reply.text), "".join(reply.reasoning)) == (text, reasoning)
    assert [(call.name, json.loads("".join(call.arguments))) for call in reply.calls] == [("Read", {"path": path})]


@each_format
@fuzz(200)
def test_a_damaged_stream_gives_one_reply_or_error_in_any_chunks(api, rng):
    data = stream_of(api)
    events = [json.loads(event) for event in EventStream().feed(data) if event != b"[DONE]"]
    if api == "openai-chat":  # what only gateways send
        details = [{"type": "reasoning.text", "text": "a", "index": 0}] * 2
        usage = {"cost": 0.1, "cost_details": {"upstream_inference_cost": 0.2}}
        events.insert(1, chat(reasoning_details=details, content=[{"type": "text", "text": "a"}]) | {"usage": usage})
    data = framed(mutated_json(rng, events)) if rng.random() < 0.8 else mutated_bytes(rng, data, ["data: ", "{"])
    assert outcome(api, chunks(rng, data)) == outcome(api, [data])


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic", {"type": "content_block_start", "index": 0, "content_block": "x"}),
        ("openai-chat", chat(tool_calls=[{"extra_content": "<deep>"}])),
    ],
)
def test_an_event_of_the_wrong_shape_is_a_bad_response(api, event):
    assert outcome(api, [framed([event])]) == "bad_response"


@pytest.mark.parametrize("cost", [1e308, 10**400], ids=["float", "integer"])
def test_an_absurd_cost_is_ignored(cost):
    assert read("openai-chat", [framed([{"usage": {"cost": cost}}]), b"data: [DONE]\n\n"]).cost is None


@pytest.mark.parametrize("api", ["anthropic", "gemini", "openai-responses"])
def test_a_calls_name_is_always_text(api):
    assert read(api, [stream_of(api).replace(b'"Read"', b"5")]).calls[0].name == "5"


@pytest.mark.parametrize(
    ("api", "event_with"),
    [
        ("gemini", lambda text: {"candidates": [{"content": {"parts": [{"text": text}]}}]}),
        ("anthropic", lambda text: {"type": "content_block_delta", "index": 0, "delta": {"signature": text}}),
        ("openai-chat", lambda text: chat(reasoning_details=[{"type": "reasoning.text", "text": text}])),
        ("openai-chat", lambda text: chat(refusal=text)),
    ],
    ids=["text", "signature", "details", "refusal"],
)
def test_what_has_streamed_is_not_copied_for_each_piece(api, event_with):
    reader, event = FORMATS[api].reader(ModelReply()), event_with("x")
    reader.read(event_with("x" * (40 << 20)))
    assert not any(reader.read(event) for _ in range(40_000))


def test_a_call_that_never_ends_is_not_parsed_again_for_ever():
    reader = FORMATS["openai-chat"].reader(ModelReply())
    piece = chat(tool_calls=[{"function": {"name": "Write", "arguments": "{" + "x" * 10_000 + "}"}}])
    with pytest.raises(ProviderError, match="never came to an end"):
        for _ in range(10_000):
            reader.read(piece)


@fuzz(500)
def test_any_chunking_splits_a_thought_from_the_text_alike(rng):
    def split(pieces):
        splitter = ThinkSplitter(reply := ModelReply())
        for piece in pieces:
            splitter.feed(piece)
        splitter.flush()
        return "".join(reply.reasoning), "".join(reply.text)

    text = soup(rng, ["<think>", "</think>", "<thinking>", "</thinking>", "<", "\n", " ", " " * 199, "x"], 8)
    assert split(chunks(rng, text)) == split([text])


@fuzz(1000)
def test_markup_gives_calls_and_the_prose_before_them_or_nothing(rng):
    valid = rng.choice(MARKUP)
    assert [(c.name, json.loads(*c.arguments)) for c in split_calls(valid)[1]] == [("Read", {"path": "a"})]
    text = mutated(rng, valid, [*MARKUP, "```\n", "[", "]", "{", "}", "null"])
    prose, calls = split_calls(text) or (text, [])
    assert text.startswith(prose)
    assert all(isinstance(call.name, str) and isinstance(*call.arguments, str) for call in calls)


@pytest.mark.parametrize(
    ("start", "repeated", "end", "expected"),
    [
        ("```\n", "<tool_call>\n", "", None),
        ("<function=a>", "<parameter=b>", "</function>", ("", [])),
        ("<function=a>", " ", "x</function>", ("", [])),
        ("<tool_call>", "{", "}", ("", [])),
        ("<tool_call>", "a", ">", ("", [])),
        ("", " ", "", None),
    ],
)
def test_long_markup_is_read_in_one_pass(start, repeated, end, expected):
    assert split_calls(start + repeated * (2 * MILLION // len(repeated)) + end) == expected


@fuzz(300)
def test_any_refusal_is_classified(rng):
    error = {"error": {"message": "too long", "code": 400, "metadata": {"raw": '{"error": {"message": "no"}}'}}}
    body = encoded(mutated_json(rng, error)) if rng.random() < 0.7 else mutated_bytes(rng, encoded(error), "<>")
    wait = mutated(rng, rng.choice(["12.5", "Wed, 21 Oct 2026 07:28:00 GMT"]), ["9" * 30, "-", "e9"])
    found = from_response(503, body, {"retry-after": wait}, 0)
    assert found.detail.encode().startswith(b"HTTP 503")
    assert found.retry_after is None or 0 <= found.retry_after < math.inf


def test_an_error_page_of_open_tags_is_read_in_one_pass():
    assert from_response(503, b"<" * 2 * MILLION, {}, 0).code == "server_error"


SPECS = {
    name: ToolSpec(name=name, description="", parameters={"properties": {key: {"type": kind} for key, kind in fields}})
    for name, fields in {
        "Bash": [("command", "string"), ("timeout_ms", "integer")],
        "Read": [("path", "string"), ("offset", "integer"), ("limit", "integer")],
        "Edit": [("path", "string"), ("edits", "array"), ("patch", "string")],
        "Write": [("path", "string"), ("content", "string")],
    }.items()
}
CALLS = [
    ("shell", {"command": ["bash", "-lc", "ls"], "timeout": 5, "sandbox_permissions": "use_default"}),
    ("Bash", {"command": "cd a && apply_patch <<'E'\n*** Begin Patch\nE", "timeout": "5"}),
    ("str_replace_editor", {"command": "view", "path": "a", "view_range": [1, 5]}),
    ("MultiEdit", {"file_path": "a", "edits": [{"old_string": "a", "new_string": "b"}]}),
    ("write_file", {"file_path": "a.json", "content": {"a": 1}}),
]


@fuzz(1000)
def test_a_call_is_translated_to_an_object_or_left_as_it_is(rng):
    name, arguments = rng.choice(CALLS)
    text = encoded(mutated_json(rng, arguments)).decode() if rng.random() < 0.8 else mutated(rng, json.dumps(arguments))
    _, translated = translate(name, text, SPECS)
    assert translated == text or isinstance(msgspec.json.decode(translated), dict)


@pytest.mark.parametrize("timeout", ["1e999", "-1e308"])
def test_a_timeout_that_overflows_is_left_for_the_tool_to_refuse(timeout):
    _, arguments = translate("Bash", f'{{"command": "ls", "timeout": {timeout}}}', SPECS)
    assert abs(next(value for key, value in json.loads(arguments).items() if "timeout" in key)) >= 1e308
