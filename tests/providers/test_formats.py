"""What holds for every wire format, with each vendor's own SDK as the judge."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage import protocol as p
from moorage.providers.formats import FORMATS
from moorage.providers.sse import EventStream
from moorage.providers.wire import ModelReply as Parsed
from moorage.testing import Call, Reply, ScriptedModel
from moorage.testing.dialect import RenderedReply
from moorage.testing.server import DIALECTS
from tests.pictures import picture
from tests.providers.vendors import check_types
from tests.rig import bash
from tests.streams import event

every_format = pytest.mark.parametrize("api", FORMATS)

USED = p.Usage(input=40, cache_read=60, output=7)
CALLS = [Call("Read", {"path": "f.png"}), Call("Read", {"path": "é\u2028"})]
RICH = Reply(["Let ", "me é."], CALLS, reasoning="Hm.", usage=USED)


def configure(rig, api):
    rig.configure("[connections.scripted.models.model]\nmax_output_tokens = 4096", top='effort = "high"', api=api)


def converse(rig, api):
    """Two turns with reasoning, parallel calls, a failed call and images."""
    configure(rig, api)
    rig.file("f.png", picture((4, 4)))
    assert rig.turn([RICH, Reply("One.", reasoning="So."), "Two."], images=(picture((3, 3)),)).answer == "One."
    assert rig.turn(session=rig.sessions[-1]).answer == "Two."
    return rig.model.requests[-1]


@every_format
@pytest.mark.e2e
def test_the_vendor_s_types_accept_our_requests_and_know_every_field(rig, api):
    check_types(api, converse(rig, api).body)


def read_by_the_vendor(api, url):
    said = [{"role": "user", "content": "Go."}]
    if api == "gemini":
        from google import genai

        with genai.Client(api_key="none", http_options={"base_url": url, "api_version": ""}) as sdk:
            chunks = list(sdk.models.generate_content_stream(model="model", contents="Go."))
        parts, used = [part for c in chunks for part in c.parts], chunks[-1].usage_metadata
        calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        text = "".join(part.text or "" for part in parts if not part.thought)
        return text, calls, (used.prompt_token_count, used.cached_content_token_count, used.candidates_token_count)
    if api == "anthropic":
        import anthropic

        sdk = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="none")
        with sdk, sdk.messages.stream(model="model", max_tokens=9, messages=said) as events:
            message = events.get_final_message()
        text, used = "".join(getattr(block, "text", "") for block in message.content), message.usage
        counts = (used.input_tokens + used.cache_read_input_tokens, used.cache_read_input_tokens, used.output_tokens)
        return text, [(block.name, block.input) for block in message.content if block.type == "tool_use"], counts
    import openai

    with openai.OpenAI(base_url=url, api_key="none") as sdk:
        if api == "openai-responses":
            with sdk.responses.stream(model="model", input=said) as events:
                response = events.get_final_response()
            used, calls = response.usage, [item for item in response.output if item.type == "function_call"]
            counts = (used.input_tokens, used.input_tokens_details.cached_tokens, used.output_tokens)
            return response.output_text, [(call.name, json.loads(call.arguments)) for call in calls], counts
        with sdk.chat.completions.stream(model="model", messages=said) as events:
            completion = events.get_final_completion()
    used, message = completion.usage, completion.choices[0].message
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls]
    return (
        message.content,
        calls,
        (used.prompt_tokens, used.prompt_tokens_details.cached_tokens, used.completion_tokens),
    )


@every_format
@pytest.mark.e2e
def test_the_vendor_s_sdk_reads_the_same_stream_to_the_same_result(rig, api):
    converse(rig, api)
    ours, used = rig.events(p.AssistantMessage)[0], rig.events(p.ModelFinished)[0].usage
    assert (used, ours.reasoning) == (USED, "Hm.")
    with ScriptedModel([RICH]) as again:
        theirs = read_by_the_vendor(api, again.url)
    calls = [(call.name, json.loads(call.arguments)) for call in ours.calls]
    assert (ours.text, calls, (used.prompt, used.cache_read, used.output)) == theirs


def test_requests_extend_each_other_and_carry_signed_reasoning_back_across_a_restart(own):
    """All four formats share one restart, which is most of the cost."""
    sessions = {}
    for api in FORMATS:
        converse(own, api)
        sessions[api] = own.sessions[-1]
    own.kill_host()
    for api, session in sessions.items():
        configure(own, api)
        own.turn(["Three."], session=session)
        requests = [request for request in own.model.requests if request.api == api]
        assert all(later.raw.startswith(earlier.raw[:-2]) for earlier, later in pairwise(requests)), api
        signature = b'"sig%05d"' % (own.model.requests.index(requests[0]) + 1)
        assert (b'"reasoning_content":"Hm."' if api == "openai-chat" else signature) in requests[-1].raw
        assert (len(requests), requests[-1].raw.count(b"iVBOR")) == (4, 2)


@every_format
def test_a_session_moves_between_all_formats_with_no_foreign_reasoning(rig, api):
    tables = [f'[connections.{name}]\napi = "{name}"\nbase_url = "{rig.model.url}"' for name in FORMATS]
    rig.configure("\n".join(tables))
    rig.turn([Reply(calls=[bash("true"), Call("no such", {})], reasoning="Private."), "Done."], model=f"{api}/a")
    for other in FORMATS:
        assert rig.turn(["Fine."], session=rig.sessions[-1], model=f"{other}/b").answer == "Fine."
        assert b"Private." not in rig.model.requests[-1].raw and b"sig00001" not in rig.model.requests[-1].raw


@every_format
def test_a_stream_with_no_end_signal_is_retried_and_runs_nothing(rig, api):
    rig.configure(api=api)
    answer = RenderedReply(Reply("Half", [bash("touch m")]), 1, 0)
    whole = b"".join([*DIALECTS[api].opening(answer), *DIALECTS[api].closing(answer)])
    events = [part + b"\n\n" for part in whole.split(b"\n\n")]
    end = next(n for n, e in enumerate(events) if any(w in e for w in (b'n": "tool_', b"STOP", b"response.completed")))
    assert rig.turn([Reply(raw=events[:end]), "Whole."]).answer == "Whole."
    assert not rig.events(p.ToolDispatched)


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("openai-responses", {"type": "error", "code": "server_error", "message": "Oops"}),
        ("openai-responses", {"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded"}}}),
        ("gemini", {"error": {"code": 503, "message": "The model is overloaded.", "status": "UNAVAILABLE"}}),
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}),
    ],
)
def test_a_passing_error_inside_a_stream_is_retried(rig, api, error):
    rig.configure(api=api)
    assert rig.turn([Reply(raw=[event(error)]), "Whole."]).answer == "Whole."


@pytest.mark.parametrize("api", ["anthropic", "openai-responses"])
def test_arguments_that_are_cut_off_are_never_run(rig, api):
    rig.configure(api=api)
    assert rig.turn([Reply(calls=[Call("Bash", '{"command": "touch m')]), "Sorry."]).answer == "Sorry."
    assert not rig.events(p.ToolDispatched)


@pytest.mark.parametrize(
    "events",
    [
        [{"type": "response.output_text.delta", "delta": "Hi."}, {"type": "response.completed", "response": {}}],
        [
            {"type": "response.output_item.done", "item": {"type": "message", "content": [{"text": "Hi."}]}},
            {"type": "response.completed", "response": {"output": []}},
        ],
        [{"type": "response.completed", "response": {"output": [{"type": "message", "content": [{"text": "Hi."}]}]}}],
    ],
    ids=["deltas alone", "items alone", "the final event alone"],
)
def test_a_responses_message_is_built_from_whatever_events_there_are(rig, events):
    rig.configure(api="openai-responses")
    assert rig.turn([Reply(raw=map(event, events))]).answer == "Hi."


def test_responses_calls_that_are_named_only_by_their_call_ids_stay_apart(rig):
    def item(stage, key, arguments=""):
        fields = {"type": "function_call", "call_id": key, "name": "Bash", "arguments": arguments}
        return {"type": f"response.output_item.{stage}", "item": fields}

    piece = {"type": "response.function_call_arguments.delta", "delta": "{"}
    events = [part for key in "ab" for part in (item("added", key), piece | {"item_id": key})]
    events += [item("done", key, f'{{"command": "echo {key}"}}') for key in "ab"]
    rig.configure(api="openai-responses")
    rig.turn([Reply(raw=map(event, [*events, {"type": "response.completed"}])), "Done."])
    assert rig.model.requests[1].results == ["a\n", "b\n"]


@pytest.mark.parametrize("api", ["anthropic", "openai-responses", "gemini"])
def test_reasoning_that_its_origin_refuses_is_dropped_and_the_session_goes_on(rig, api):
    def script(request):
        if b"sig00001" in request.raw:
            return Reply("messages.1.content.0: Invalid `signature` in `thinking` block.", status=400)
        return "Done." if request.results else Reply(calls=[bash("true")], reasoning="Hm.")

    rig.configure(api=api)
    assert rig.turn(script).answer == "Done."


@pytest.mark.parametrize(
    ("api", "name", "sent"),
    [
        ("anthropic", "claude-opus-5", {"output_config": {"effort": "low"}, "cache_control": {"type": "ephemeral"}}),
        ("anthropic", "claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("openai-responses", "gpt-6-sol", {"reasoning": {"effort": "low", "summary": "auto"}, "store": False}),
        ("openai-responses", "gpt-4o", {"reasoning": None, "include": None}),
        ("gemini", "x", {"generationConfig": {"thinkingConfig": {"includeThoughts": True, "thinkingLevel": "LOW"}}}),
    ],
)
def test_effort_and_caching_are_asked_for_in_each_model_s_own_terms(rig, api, name, sent):
    rig.configure(top='effort = "low"', api=api)
    rig.turn(["Yes."], model=f"scripted/{name}")
    assert {key: rig.model.requests[0].body.get(key) for key in sent} == sent


texts = st.text(max_size=20)
calls = st.builds(Call, st.just("Read"), st.dictionaries(st.text(max_size=5), texts, max_size=2))


@every_format
@given(st.lists(texts, max_size=4), st.lists(calls, max_size=3), texts, st.lists(st.integers(1, 200), min_size=1))
def test_a_reply_is_read_the_same_wherever_its_stream_is_split(api, pieces, made, reasoning, sizes):
    answer = RenderedReply(Reply(pieces, made, reasoning=reasoning, usage=USED), 1, 0)
    rest = b"".join([*DIALECTS[api].opening(answer), *DIALECTS[api].closing(answer)])
    parsed, stream = Parsed(), EventStream()
    reader = FORMATS[api].reader(parsed)
    while rest:
        sizes.append(size := sizes.pop(0))
        chunk, rest = rest[:size], rest[size:]
        for data in stream.feed(chunk):
            if data != b"[DONE]":
                reader.read(json.loads(data))
    assert ("".join(parsed.text), "".join(parsed.reasoning)) == ("".join(pieces), reasoning)
    assert [json.loads("".join(call.arguments)) for call in parsed.calls] == [call.arguments for call in made]
    assert (parsed.usage, parsed.finish) == (USED, "stop")
