import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage import protocol as p
from moorage.providers.sse import EventStream
from moorage.testing import Reply
from tests.providers.vendors import read
from tests.streams import DONE, delta, event, piece, stream

A, B = '{"path": "a"}', '{"path": "b"}'
ONE = {
    "no index": [piece("Read", A[:5], id="x"), piece(None, A[5:])],
    "no id": [piece("Read", A[:5], index=0), piece(None, A[5:], index=0)],
    "blank id": [piece("Read", A[:5], index=0, id=""), piece(None, A[5:], index=0, id=" ")],
    "id, then name": [piece(index=0, id="x"), piece("Read", index=0), piece(None, A, index=0)],
    "name, then id": [piece("Read", index=0), piece(None, A, index=0, id="x")],
    "name repeated": [piece("Read", part, index=0, id="x") for part in (A[:5], A[5:], "")],
    "id changes": [piece("Read", A[:5], index=0, id="x"), piece(None, A[5:], index=0, id="y")],
    "object": [piece("Read", {"path": "a"}, index=0, id="x")],
    "name in another case": [piece("read", A, index=0, id="x")],
}
TWO = {
    "both index 0": [piece("Read", A, index=0, id="x"), piece("Read", B, index=0, id="y")],
    "both index 0, streamed": [
        part
        for key, text in zip("xy", (A, B), strict=True)
        for part in (piece("Read", "", index=0, id=key), piece(None, text, index=0))
    ],
    "no index or id": [piece("Read", A), piece("Read", B)],
    "one id for both": [piece("Read", A, index=0, id="x"), piece("Read", B, index=1, id="x")],
    "interleaved": [
        *(piece("Read", text[:5], index=n, id=f"c{n}") for n, text in enumerate((A, B))),
        *(piece(None, text[5:], index=n) for n, text in enumerate((A, B))),
    ],
}


@pytest.mark.parametrize("name", [*ONE, *TWO])
def test_sloppy_call_pieces_become_the_calls_that_were_meant(name):
    chunks = [json.loads(part.removeprefix(b"data: ")) for part in (*(ONE | TWO)[name], delta("stop"))]
    calls = [(call.name.title(), "".join(call.arguments)) for call in read("groq/model", *chunks).calls]
    assert [(tool, json.loads(text)) for tool, text in calls] == [
        ("Read", {"path": path}) for path in ("a" if name in ONE else "ab")
    ]


@pytest.mark.parametrize("name", ["blank id", "name in another case", "no index or id", "one id for both"])
def test_sloppy_calls_run_under_names_and_ids_of_our_own(rig, name):
    rig.file("a", "A")
    rig.file("b", "B")
    assert rig.turn([stream(*(ONE | TWO)[name]), "Done."]).status == "completed"
    assert rig.model.requests[1].results == (["1\tA"] if name in ONE else ["1\tA", "1\tB"])
    assert {len(result.call_id) for result in rig.events(p.ToolFinished)} == {9}


@pytest.mark.parametrize("arguments", ["", None, ..., "null", " "])
def test_missing_arguments_mean_none(rig, arguments):
    rig.turn([stream(piece("Read", arguments, index=0, id="x")), "Done."])
    assert "missing required field `path`" in rig.model.requests[1].results[0]


@pytest.mark.parametrize("arguments", ['{"command": "touch m', '{"command": "touch m"', '["touch m"]', "{" * 5000])
def test_broken_arguments_are_never_run_and_the_history_stays_valid(rig, arguments):
    turn = rig.turn([stream(piece("Bash", arguments, index=0, id="x"), finish="length"), "Sorry."])
    assert turn.answer == "Sorry."
    assert "JSON" in rig.model.requests[1].results[0]
    assert not rig.events(p.ToolDispatched)


def test_a_call_with_an_illegal_name_or_none_does_not_spoil_the_session(rig):
    turn = rig.turn([stream(piece("no such.tool", "{}", index=0), piece(None, "{}", index=1)), "Sorry."])
    assert turn.answer == "Sorry."
    assert all("There is no tool" in result for result in rig.model.requests[1].results)


@pytest.mark.parametrize(("finish", "code"), [("eos", None), (None, None), ("content_filter", "filtered")])
def test_text_ends_the_turn_whatever_the_finish_reason(rig, finish, code):
    turn = rig.turn([stream(delta(content="Text."), finish=finish)])
    assert (turn.answer, turn.error and turn.error.code) == ("Text.", code)


def test_comments_parts_and_a_last_chunk_with_only_usage_are_read(rig):
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 60}}
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Hi."}]
    raw = [
        b": ping\n\n",
        b"data:\n\n",
        delta(content=parts),
        delta("stop"),
        event({"choices": [], "usage": usage}),
        DONE,
    ]
    assert rig.turn([Reply(raw=raw)]).answer == "Hi."
    assert rig.events(p.ModelFinished)[0].usage == p.Usage(input=40, cache_read=60, output=7)
    assert rig.events(p.AssistantMessage)[0].reasoning == "Hm."


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_stream_is_framed_on_bytes(rig, ending):
    text = "a\u2028b\x85c😀"
    whole = event({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}]}, ascii=False) + DONE
    assert rig.turn([Reply(raw=[bytes([byte]) for byte in whole.replace(b"\n", ending)])]).answer == text


@given(
    st.lists(st.text(min_size=1).map(lambda text: json.dumps(text, ensure_ascii=False).encode()), max_size=6),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.lists(st.integers(0, 300)),
)
def test_events_are_the_same_wherever_the_stream_is_split(payloads, ending, cuts):
    whole = b"\xef\xbb\xbf" + b"".join(b"data: " + data + ending + b": note" + ending * 2 for data in payloads)
    edges = sorted({0, len(whole), *(cut for cut in cuts if cut < len(whole))})
    reader = EventStream()
    found = [data for start, end in itertools.pairwise(edges) for data in reader.feed(whole[start:end])]
    assert found + reader.close() == payloads


def test_a_server_that_does_not_stream_is_understood(rig):
    body = {"choices": [{"message": {"role": "assistant", "content": "Whole."}, "finish_reason": "stop"}]}
    assert rig.turn([Reply(raw=[json.dumps(body, indent=2).encode()])]).answer == "Whole."


def test_lone_surrogates_are_cleaned_and_split_pairs_are_joined(rig):
    write = piece("Write", '{"path": "f", "content": "\\ud800!"}', index=0, id="x")
    first = stream(delta(content="\ud83d"), delta(content="\ude00 \udc00", reasoning_content="\ud800"), write)
    assert rig.turn([first, "Done."]).status == "completed"
    assert rig.events(p.AssistantMessage)[0].text == "😀 \ufffd"
    assert rig.file("f").read_text() == "\ufffd!"


@pytest.mark.parametrize("reply", [Reply(""), Reply(" \n"), Reply(reasoning="Only thoughts.")])
def test_an_empty_reply_is_left_out_of_later_requests(rig, reply):
    assert rig.turn([reply, "Back."]).answer == "Back."
    assert [message["role"] for message in rig.model.requests[1].body["messages"]] == ["system", "user", "user"]


def test_reasoning_and_signatures_go_back_unchanged_to_their_origin_alone(own):
    signature = {"google": {"thought_signature": "c2ln"}}
    thought = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz"}
    first = stream(
        delta(reasoning_content="Think", reasoning_details=[thought | {"text": "Think"}]),
        delta(reasoning_content="ing.", reasoning_details=[thought | {"text": "ing.", "signature": "s"}, sealed]),
        piece("Glob", '{"pattern": "*"}', index=0, id="functions.Glob:0", extra_content=signature),
    )
    session = own.start([first, "One.", "Two.", "Three.", "Four."])
    own.wait()
    own.kill_host()
    for model in (None, "scripted/other", "scripted/third"):
        own.turn(session=session, model=model)
    _, before, after, foreign, third = (request.body["messages"][2:3] for request in own.model.requests)
    assert before == after
    assert after[0]["reasoning_content"] == "Thinking."
    assert after[0]["reasoning_details"] == [thought | {"text": "Thinking.", "signature": "s"}, sealed]
    assert (after[0]["tool_calls"][0]["id"], after[0]["tool_calls"][0]["extra_content"]) == (
        "functions.Glob:0",
        signature,
    )
    assert foreign == third
    assert set(foreign[0]) == {"role", "content", "tool_calls"}
    assert set(call := foreign[0]["tool_calls"][0]) == {"id", "type", "function"}
    assert call["id"].isalnum() and len(call["id"]) == 9
