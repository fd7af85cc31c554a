"""What each model is asked for, and what is learned when its server refuses."""

import json

import pytest
from msgspec.structs import replace

from moorage import protocol as p
from moorage.config.schema import Price
from moorage.providers.errors import from_response
from moorage.providers.models import effort_for, traits_named
from moorage.providers.prices import ModelFacts, PriceTier, cheap_window
from moorage.providers.quirks import learn_quirks
from moorage.testing import Reply
from tests.providers.vendors import KEYS, body_for, endpoint, request
from tests.rig import bash, steps

ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("anthropic/claude-sonnet-5-5", {"thinking": ADAPTIVE, "output_config": None, "max_tokens": 64_000}),
        ("anthropic/claude-newname-9", {"thinking": ADAPTIVE, "max_tokens": 64_000}),
        ("anthropic/claude-haiku-4-5-20251001", {"thinking": None, "max_tokens": 64_000}),
        ("anthropic/claude-opus-4-20250514", {"thinking": None, "max_tokens": 32_000}),
        ("anthropic/some-other-model", {"thinking": None, "max_tokens": 8192}),
        ("openai/gpt-6.2-sol", {"reasoning": {"summary": "auto"}}),
        ("openai/gpt-4.1", {"reasoning": None, "include": None}),
        ("gemini/gemini-3.8-flash", {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}),
        ("gemini/gemini-2.0-flash", {"generationConfig": {}}),
        ("openrouter/anthropic/claude-sonnet-5.5", {"reasoning": {"enabled": True}, "max_tokens": 64_000}),
        ("openrouter/new/model", {"reasoning": None, "max_tokens": 16_384}),
        ("vllm/anything", {"reasoning_effort": None, "max_tokens": None}),
    ],
)
@pytest.mark.e2e
def test_with_no_settings_a_model_thinks_in_view_within_a_limit_that_it_accepts(name, sent):
    body = request(name)
    assert {key: body.get(key) for key in sent} == sent


@pytest.mark.e2e
def test_long_tool_input_streams_eagerly_from_claude_alone():
    assert request("anthropic/claude-opus-5")["tools"][0]["eager_input_streaming"] is True
    assert "eager_input_streaming" not in request("anthropic/kimi-k3")["tools"][0]


@pytest.mark.parametrize(
    ("name", "wanted", "sent"),
    [
        ("openai/gpt-6.2-sol", "none", "low"),
        ("openai/gpt-6-sol", "none", "none"),
        ("openai/gpt-6-sol", "minimal", "low"),
        ("openai/gpt-5-2025-08-07", "none", "minimal"),
        ("openai/gpt-5.1", "max", "high"),
        ("openai/gpt-5-pro", "low", "high"),
        ("openai/o3", "minimal", "low"),
        ("openai/gpt-4o", "high", None),
        ("anthropic/claude-opus-5-5", "none", "low"),
        ("anthropic/claude-opus-5", "none", "none"),
        ("anthropic/claude-sonnet-4-6", "xhigh", "high"),
        ("anthropic/claude-haiku-4-5", "minimal", "minimal"),
        ("gemini/gemini-3.8-flash", "minimal", "low"),
        ("gemini/gemini-3.5-flash", "none", "minimal"),
        ("gemini/gemini-2.5-pro", "none", "minimal"),
        ("groq/openai/gpt-oss-120b", "none", "low"),
        ("vllm/anything", "minimal", "minimal"),
    ],
)
@pytest.mark.e2e
def test_an_effort_becomes_the_nearest_that_the_model_has(name, wanted, sent):
    assert effort_for(endpoint(f'effort = "{wanted}"', name, **KEYS)) == sent
    body = json.dumps(request(name, f'effort = "{wanted}"')).lower()
    assert wanted == sent or f'"{wanted}"' not in body


@pytest.mark.e2e
def test_a_model_is_known_behind_a_gateway_s_prefix_or_by_its_same_as():
    assert traits_named("us.anthropic.claude-opus-4-6-v1") == traits_named("claude-opus-4-6")
    body = request("anthropic/big", '[connections.anthropic.models.big]\nsame_as = "claude-opus-5-5"')
    assert (body["model"], body["thinking"]) == ("big", ADAPTIVE)


@pytest.mark.parametrize(
    ("name", "effort", "said", "gone", "there"),
    [
        (
            "openai/new",
            "none",
            "'reasoning.effort' does not support 'none' with this model. Supported values are: 'medium' and 'high'.",
            '"none"',
            '"effort":"medium"',
        ),
        ("vllm/new", "high", "Unknown field reasoning_effort", "reasoning_effort", '"stream":true'),
        ("ollama/new", "high", '"new" does not support thinking', "reasoning_effort", '"stream":true'),
        ("openai/o3", "low", "You must be verified to generate reasoning summaries.", "summary", '"effort":"low"'),
        ("openai/new", "default", "Unsupported parameter: 'reasoning'", "reasoning", '"store":false'),
        ("anthropic/claude-x-9", "default", "tools.0.eager_input_streaming: Extra inputs", "eager", "adaptive"),
        ("anthropic/claude-x-9", "default", "max_tokens: 64000 > 16000, which is the maximum", "64000", ":16000"),
        ("vllm/new", "default", "Unrecognized request argument: stream_options", "stream_options", '"stream":true'),
    ],
)
def test_what_a_server_refuses_is_left_out_of_the_next_request(name, effort, said, gone, there):
    chosen = endpoint(f'effort = "{effort}"', name, **KEYS)
    error = from_response(400, json.dumps({"error": {"message": said}}).encode(), {}, 0)
    assert gone.encode() in body_for(chosen)
    for _ in range(3):  # a server that says the same whatever it is sent soon has nothing left to teach
        if quirks := learn_quirks(error, chosen, body_for(chosen)):
            chosen = replace(chosen, quirks=quirks)
        if _ == 0:
            assert gone.encode() not in body_for(chosen) and there.encode() in body_for(chosen)
    assert learn_quirks(error, chosen, body_for(chosen)) is None


def test_a_template_that_wants_roles_to_alternate_gets_them_so_for_the_rest_of_the_session(rig):
    replies = steps(bash("true"), "Done.")

    def template(request):
        roles = [m["role"] for m in request.body["messages"][1:] if m["role"] != "tool" and "tool_calls" not in m]
        if roles != (["user", "assistant"] * len(roles))[: len(roles)]:
            return Reply("Conversation roles must alternate user/assistant/user/assistant/...", status=500)
        return replies(request)

    rig.client.call(p.MemoryMutate(action="add", text="The tests need Docker.", cwd=str(rig.workspace)))
    assert rig.turn(template, mode="auto").answer == "Done."
    assert rig.turn(session=rig.sessions[-1]).answer == "Done."
    assert [end.status for end in rig.events(p.ModelFinished)] == ["failed", "ok", "ok", "ok"]
    assert all(text in rig.model.requests[-1].prompts[0] for text in ("Do it.", "need Docker"))
    assert rig.model.requests[-1].raw.startswith(rig.model.requests[1].raw[:-2])


def test_the_cheap_window_ends_at_the_first_dearer_tier_unless_the_user_chose_a_window():
    tiers = ModelFacts(
        1_050_000,
        (PriceTier(0, 0, Price(2, 10)), PriceTier(0, 32_000, Price(3, 10)), PriceTier(0, 272_000, Price(4, 15))),
    )
    assert cheap_window(endpoint("", "openai/m", **KEYS), tiers) == 272_000
    assert cheap_window(endpoint("", "openai/m", **KEYS), ModelFacts(1_050_000, tiers.tariffs[:1])) is None
    assert (
        cheap_window(endpoint("[connections.openai.models.m]\ncontext_window = 900000", "openai/m", **KEYS), tiers)
        is None
    )


def test_a_history_is_compacted_before_it_reaches_the_dearer_tier(rig):
    def turn(tokens):
        rig.turn([Reply("Yes.", usage=p.Usage(input=tokens))], "x" * 4000, session=session, model="scripted/gpt-5.5")
        return len(rig.events(p.HistoryCompacted))

    session = rig.session(mode="auto")
    assert [turn(200_000), turn(260_000), turn(10_000)] == [0, 0, 1]
