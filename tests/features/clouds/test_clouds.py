"""Nothing here loads a cloud's library or sends a request. The tests that do are in `isolated.py`."""

from pathlib import Path

import pytest

from moorage.features.clouds import logins
from moorage.providers.formats import format_of
from tests.frontends.acp import peers
from tests.providers.vendors import body_for, endpoint
from tests.rig import refusal

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_API_KEY": "k"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
GOOGLE = "aiplatform.googleapis.com/v1/projects/p/locations"


@pytest.mark.e2e
def test_the_clouds_libraries_agree_with_us(tmp_path):
    if problem := peers.no_namespace():
        pytest.skip(problem)
    done = peers.isolate(Path(__file__).with_name("isolated.py"), home=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("variables", "address"),
    [
        (BEDROCK, "bedrock-runtime.us-east-1.amazonaws.com/model/global.anthropic.claude-sonnet-5-5/invoke"),
        (
            BEDROCK | {"AWS_REGION": "EU-West-1 ", "ANTHROPIC_MODEL": "opus[1m]"},
            "bedrock-runtime.eu-west-1.amazonaws.com/model/eu.anthropic.claude-opus-5-5/invoke",
        ),
        (
            BEDROCK
            | {"ANTHROPIC_DEFAULT_SONNET_MODEL": "claude-v1:0", "ANTHROPIC_BEDROCK_BASE_URL": "https://g.test/b/"},
            "g.test/b/model/claude-v1:0/invoke",
        ),
        (VERTEX, f"{GOOGLE}/global/publishers/anthropic/models/claude-sonnet-5-5:rawPredict"),
        (
            VERTEX | {"ANTHROPIC_MODEL": "claude-haiku-4-5@20251001", "VERTEX_REGION_CLAUDE_HAIKU_4_5": "us-east5"},
            f"us-east5-{GOOGLE}/us-east5/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict",
        ),
    ],
)
def test_claude_codes_variables_choose_the_model_and_the_address(variables, address):
    chosen = endpoint("", **variables)
    assert format_of(chosen).address(chosen, stream=False) == f"https://{address}"


def test_a_switch_that_is_off_chooses_no_cloud():
    assert endpoint("", **BEDROCK | {"CLAUDE_CODE_USE_BEDROCK": "0"}).connection_name == "anthropic"


def test_caching_can_be_switched_off():
    assert body_for(endpoint("", **BEDROCK)).count(b"cache_control") == 2
    assert b"cache_control" not in body_for(endpoint("", **BEDROCK, DISABLE_PROMPT_CACHING="1"))


@pytest.mark.parametrize("address", ["http://127.0.0.1:4000", "https://bedrock-runtime.us-east-1.amazonaws.com/openai"])
def test_a_table_that_only_has_the_name_gets_no_login(address):
    chosen = endpoint(f'[connections.bedrock]\nbase_url = "{address}"', "bedrock/m", AWS_BEARER_TOKEN_BEDROCK="k")
    assert (chosen.api, chosen.key) == ("openai-chat", None)


@pytest.mark.parametrize(
    ("config", "name", "said"),
    [
        ('[connections.bedrock]\nregion = "x.test/"', "bedrock/claude", "is not a region"),
        ('[connections.bedrock]\nproject = "p"', "bedrock/claude", 'needs `provider` to be "vertex"'),
        ('[connections.ollama]\nregion = "eu"', "ollama/m", 'needs `provider` to be "bedrock" or "vertex"'),
        ("", "bedrock/amazon.nova-pro-v1:0", "is not a Claude model"),
        ("", "vertex/llama-4", "neither Claude nor Gemini"),
    ],
)
def test_what_cannot_work_is_refused_by_name(config, name, said):
    assert said in refusal(lambda: endpoint(config, name)).message


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_a_missing_library_names_its_extra(monkeypatch, cloud):
    monkeypatch.setattr(logins, "find_spec", lambda _: None)
    assert f"pip install 'moorage[{cloud}]'" in refusal(lambda: endpoint("", f"{cloud}/claude")).message
