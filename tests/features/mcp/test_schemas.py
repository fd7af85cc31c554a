import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from moorage import protocol as p
from moorage.providers.tool_schemas import portable_schema
from tests.features.mcp.support import Sloppy, calls_are_allowed, docs, load, results, serve

pytestmark = calls_are_allowed

NODE = {"type": "object", "properties": {"label": {"const": "x"}, "children": {"items": {"$ref": "#/$defs/Node"}}}}
SCHEMAS = {
    "either": {
        "anyOf": [
            {"properties": {"id": {"type": "integer", "minimum": 1}}, "required": ["id"]},
            {"properties": {"name": {"type": "string", "pattern": "^[a-z]+$"}}, "required": ["name"]},
        ]
    },
    "tree": {"$ref": "#/$defs/Node", "$defs": {"Node": NODE}},
    "loose": {
        "properties": {
            "tags": {"type": ["array", "null"]},
            "pair": {"type": "array", "items": [{"type": "string"}, {"type": "number"}]},
            "level": {"type": "integer", "enum": [1, 2], "required": True},
            "$filter": {"type": "string"},
            "far": {"$ref": "other.json#/a"},
        },
    },
}
TOOLS_OF = {
    "openai-chat": lambda body: {t["function"]["name"]: t["function"]["parameters"] for t in body["tools"]},
    "openai-responses": lambda body: {t["name"]: t["parameters"] for t in body["tools"]},
    "anthropic": lambda body: {t["name"]: t["input_schema"] for t in body["tools"]},
    "gemini": lambda body: {t["name"]: t["parametersJsonSchema"] for t in body["tools"][0]["functionDeclarations"]},
}


def parts(schema):
    yield schema
    below = [*schema.get("properties", {}).values(), *schema.get("anyOf", [])]
    for part in [*below, *(schema[key] for key in ("items", "additionalProperties") if key in schema)]:
        yield from parts(part)


def check_portable(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and "properties" in schema and not {"anyOf", "enum"} & schema.keys()
    for part in parts(schema):
        assert not {"$ref", "allOf", "oneOf"} & part.keys() and (part.get("type") != "array" or "items" in part)


def check_gemini_accepts(schema):
    from google.genai.types import Schema

    Schema.model_validate(schema)


@pytest.mark.e2e
@pytest.mark.parametrize("api", TOOLS_OF)
def test_schemas_are_fitted_to_the_provider_and_calls_are_checked_against_the_original(rig, api):
    server = serve(rig, api=api, tools=[{"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()])
    good = [docs("either", name="abc"), docs("tree", children=[{"children": []}]), docs("loose", tags=[1], level=2)]
    bad = [docs("either"), docs("either", id=0), docs("tree", children=[{"children": [{"label": "y"}]}])]
    found = results(rig, load(), *good, *bad)
    assert [result.status for result in found[1:]] == ["ok"] * 3 + ["error"] * 3 and server.noted("calls") == [*SCHEMAS]
    assert "children[0].children[0].label" in found[-1].text

    results(rig, tools=("mcp__docs",))
    sent = TOOLS_OF[api](rig.model.requests[-1].body)
    either, tree, loose = schemas = [sent[f"mcp__docs__{name}"] for name in SCHEMAS]
    assert [*either["properties"]] == ["id", "name"] and "minimum: 1" in either["properties"]["id"]["description"]
    assert [*tree["properties"]] == ["label", "children"] and "$filter" in str(loose)
    for schema in schemas:
        check_portable(schema)
        if api == "gemini":
            check_gemini_accepts(schema)
        if api == "anthropic":
            assert all(re.fullmatch(r"[\w.-]+", name) for name in schema["properties"])


def test_a_required_argument_with_a_default_may_be_left_out(rig):
    schema = {"properties": {"scale": {"type": "string", "default": "css"}}, "required": ["scale"]}
    serve(rig, tools=[{"name": "shoot", "inputSchema": schema}])
    assert results(rig, load(), docs("shoot", scale=None))[1].text == 'shoot {"scale": "css"}'


def test_a_provider_that_takes_128_tools_gets_the_host_s_own_and_the_first_of_the_rest(rig):
    rig.environment["GROQ_API_KEY"] = "made-up"
    rig.configure('provider = "groq"' + Sloppy(rig, tools=[{"name": f"t{n}"} for n in range(130)]).table())
    results(rig, load())
    rig.client.call(p.SessionCompact(session_id=rig.sessions[-1]))
    rig.wait()
    rig.turn(["Done."], session=rig.sessions[-1])
    tools = rig.model.requests[-1].tools
    assert len(tools) == 128 and {"load_tools", "mcp__docs__t0"} <= set(tools)


KEYS = st.sampled_from("type properties items anyOf allOf oneOf $ref $defs required enum const description a".split())  # noqa: SIM905
LEAVES = st.sampled_from([None, True, 1, "object", "array", "null", "a", "#", "#/$defs/a", "#/anyOf/0", "#/properties"])
JUNK = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=20)


@settings(max_examples=80)
@given(st.dictionaries(KEYS, JUNK))
def test_any_json_becomes_a_schema_that_providers_take(schema):
    check_portable(portable_schema(schema))


def test_references_that_multiply_are_cut_short():
    levels = {str(n): {"properties": dict.fromkeys("abcdefgh", {"$ref": f"#/$defs/{n + 1}"})} for n in range(30)}  # noqa: RUF024
    assert len(str(portable_schema({"$ref": "#/$defs/0", "$defs": levels}))) < 100_000
