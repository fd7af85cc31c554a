"""The tests that load a cloud's library. `test_clouds.py` runs them in a network namespace, with only a loopback."""

import json
import socket
import sys

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.clouds.stand_in import AWS_STREAM, Cloud, aws_exception
from tests.frontends.acp import peers
from tests.providers.vendors import check_types
from tests.rig import files_holding

KEY_ID, SECRET = "AKIAEXAMPLE", "wJalrExampleSecret/K7MDENG"
NO_METADATA = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
USAGE = p.Usage(input=1000, cache_read=20_000, cache_write=0, output=500)
STEP = Reply(["Look", "ing…"], [Call("Glob", {"pattern": "*.py"})], reasoning="Hm.", usage=USAGE)
ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/ab12"


@pytest.fixture
def cloud(rig, monkeypatch, tmp_path):
    assert not [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]
    with Cloud() as server:
        addresses = {"ANTHROPIC_BEDROCK_BASE_URL": server.url, "ANTHROPIC_VERTEX_BASE_URL": f"{server.url}/v1"}
        for name, value in (NO_METADATA | addresses).items():
            monkeypatch.setenv(name, value)
        (tmp_path / "home/.aws").mkdir(parents=True)
        rig.environment |= NO_METADATA | addresses | {"HOME": str(tmp_path / "home")}
        rig.root.config.write_text("")
        server.secrets[KEY_ID] = SECRET
        yield server
        server.shutdown()


@pytest.fixture
def bedrock(rig, cloud):
    keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
    rig.environment |= {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1", **keys}
    return cloud


@pytest.fixture
def vertex(rig, cloud, tmp_path):
    import trustme

    key = trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.bytes().decode()
    account = {"type": "service_account", "project_id": "boats", "client_email": "a@boats.test", "private_key": key}
    (tmp_path / "account.json").write_text(json.dumps(account | {"token_uri": f"{cloud.url}/token"}))
    rig.environment |= {"CLAUDE_CODE_USE_VERTEX": "1", "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "account.json")}
    return cloud


def without_keys(rig):
    del rig.environment["AWS_ACCESS_KEY_ID"], rig.environment["AWS_SECRET_ACCESS_KEY"]


def work(rig, cloud, *replies, **options):
    cloud.replies += replies or [STEP, Reply("Done.")]
    return rig.wait(rig.start(**options))


def assert_sent_and_read_alike(rig, cloud, sdk, model):
    """The SDK turns our second request's content into the same request, and reads a stream as we did."""
    ours, given = cloud.requests[-1], dict(cloud.requests[-1].body)
    version, _ = given.pop("anthropic_version"), given.pop("stream", None)
    check_types("anthropic", given | {"model": model, "stream": True})
    cloud.replies.append(STEP)
    with sdk.messages.stream(model=model, **given, extra_body={"anthropic_version": version}) as stream:
        thinking, text, call = (theirs := stream.get_final_message()).content
    assert (cloud.requests[-1].path, cloud.requests[-1].body) == (ours.path, ours.body)
    message, usage = rig.events(p.AssistantMessage)[0], rig.events(p.ModelFinished)[0].usage
    assert (message.reasoning, message.text) == (thinking.thinking, text.text) == ("Hm.", "Looking…")
    assert (message.calls[0].name, json.loads(message.calls[0].arguments)) == (call.name, call.input)
    assert (usage.input, usage.cache_read) == (theirs.usage.input_tokens, theirs.usage.cache_read_input_tokens)
    assert given["messages"][1]["content"][0]["signature"] == thinking.signature
    assert "cache_control" not in given and ours.raw.count(b"cache_control") == 2
    assert "cache_control" in given["messages"][-1]["content"][-1] and given["thinking"]["type"] == "adaptive"


@pytest.mark.parametrize("name", ["eu.anthropic.claude-sonnet-5-5", ARN])
def test_bedrock_gets_what_the_sdk_would_send_signed_and_priced(rig, bedrock, name):
    from anthropic import AnthropicBedrock

    if name == ARN:
        rig.environment["ANTHROPIC_MODEL"] = ARN
        rig.root.config.write_text(f'[connections.bedrock.models."{ARN}"]\nsame_as = "eu.anthropic.claude-sonnet-5-5"')
    assert work(rig, bedrock).answer == "Done."
    sdk = AnthropicBedrock(aws_access_key=KEY_ID, aws_secret_key=SECRET, aws_region="eu-west-1", max_retries=0)
    assert_sent_and_read_alike(rig, bedrock, sdk, name)
    assert [request.signer for request in bedrock.requests] == [(KEY_ID, "eu-west-1")] * 3
    assert rig.events(p.ModelFinished)[0].cost == pytest.approx((1000 * 2.2 + 20_000 * 0.11 + 500 * 11) / 1e6)


def test_claude_on_vertex_gets_what_the_sdk_would_send(rig, vertex):
    from anthropic import AnthropicVertex

    rig.environment |= {"CLOUD_ML_REGION": "us-east5", "VERTEX_REGION_CLAUDE_5_5_SONNET": "europe-west1"}
    assert work(rig, vertex).answer == "Done."
    sdk = AnthropicVertex(region="europe-west1", project_id="boats", access_token="issued-token-1", max_retries=0)
    assert_sent_and_read_alike(rig, vertex, sdk, "claude-sonnet-5-5")
    assert {request.headers["authorization"] for request in vertex.requests} == {"Bearer issued-token-1"}
    assert rig.events(p.ModelFinished)[0].cost == pytest.approx((1000 * 2 + 20_000 * 0.1 + 500 * 10) / 1e6)
    assert files_holding(rig.root.path, "issued-token") == []


def test_gemini_on_vertex_gets_what_the_sdk_would_send(rig, vertex):
    from google import genai
    from google.oauth2.credentials import Credentials

    table = '[connections.g]\nprovider = "vertex"\nproject = "sails"\nregion = "us-central1"'
    rig.root.config.write_text(f'model = "g/gemini-3.8-flash"\n{table}')
    assert work(rig, vertex).answer == "Done."
    check_types("gemini", (ours := vertex.requests[-1]).body)
    options = {"base_url": vertex.url, "api_version": "v1"}
    login = {"project": "sails", "location": "us-central1", "credentials": Credentials("issued-token-1")}
    sdk = genai.Client(vertexai=True, http_options=options, **login)
    vertex.replies.append(STEP)
    contents = [genai.types.Content.model_validate_json(json.dumps(entry)) for entry in ours.body["contents"]]
    chunks = list(sdk.models.generate_content_stream(model="gemini-3.8-flash", contents=contents))
    assert (vertex.requests[-1].path, vertex.requests[-1].body["contents"]) == (ours.path, ours.body["contents"])
    assert "id" not in ours.body["contents"][-1]["parts"][0]["functionResponse"]
    message, texts = (
        rig.events(p.AssistantMessage)[0],
        [part.text for c in chunks for part in c.parts if not part.thought],
    )
    assert message.text == "".join(filter(None, texts))
    assert json.loads(message.calls[0].arguments) == chunks[-1].function_calls[0].args
    assert rig.events(p.ModelFinished)[0].cost > 0


def test_a_login_that_is_about_to_expire_is_renewed(rig, bedrock):
    without_keys(rig)
    rig.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{bedrock.url}/aws-login"
    bedrock.lifetime = 60
    assert work(rig, bedrock).answer == "Done."
    first, second = bedrock.requests
    assert first.signer != second.signer and second.headers["x-amz-security-token"] == f"issued-token-{bedrock.issued}"


def test_a_refused_token_is_renewed_once(rig, vertex):
    assert work(rig, vertex, Reply("One.")).answer == "One."
    vertex.tokens.clear()
    assert work(rig, vertex, Reply("Two.")).answer == "Two."
    assert (len(vertex.requests), vertex.issued) == (3, 2)


def test_a_refusal_says_what_to_do_and_shows_no_secret(rig, bedrock, tmp_path):
    without_keys(rig)
    keys = "aws_access_key_id = AKIAOTHER\naws_secret_access_key = wrong\naws_session_token = from-the-file"
    (tmp_path / "home/.aws/credentials").write_text(f"[default]\n{keys}")
    message = work(rig, bedrock).error.message
    assert "not valid: [secret]" in message and "aws sso login" in message and len(bedrock.requests) == 2


def test_a_profile_gives_the_region_and_its_program_is_not_taken_from_the_workspace(rig, bedrock, tmp_path):
    login = json.dumps({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET})
    (tmp_path / "home/get-login").write_text(f"#!/bin/sh\necho '{login}'")
    (tmp_path / "home/get-login").chmod(0o755)
    rig.file("bin/get-login", "#!/bin/sh\nexit 1").chmod(0o755)
    rig.environment["PATH"] = f"{rig.workspace}/bin:{tmp_path}/home:{rig.environment['PATH']}"
    (tmp_path / "home/.aws/config").write_text("[profile work]\nregion = ap-south-1\ncredential_process = get-login")
    table = '[connections.aws]\nprovider = "bedrock"\nprofile = "work"'
    rig.root.config.write_text(f'model = "aws/global.anthropic.claude-opus-5-5"\n{table}')
    assert work(rig, bedrock, Reply("Done.")).answer == "Done."
    assert bedrock.requests[0].signer == (KEY_ID, "ap-south-1")


@pytest.mark.parametrize(
    "variables",
    [
        {"AWS_BEARER_TOKEN_BEDROCK": "a-key"},
        {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_AUTH_TOKEN": "a-key"},
        {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer a-key"},
    ],
)
def test_an_api_key_or_a_gateway_needs_no_signature(rig, bedrock, variables):
    rig.environment |= variables
    bedrock.tokens.add("a-key")
    assert work(rig, bedrock, Reply("Done.")).answer == "Done."
    assert bedrock.requests[0].headers["authorization"] == "Bearer a-key"


def test_errors_within_a_stream_are_retried_as_on_the_direct_api(rig, bedrock):
    throttled = aws_exception("throttlingException", "Slow down.")
    faults = [throttled, throttled[:-1] + b"?"]
    assert work(rig, bedrock, *((200, AWS_STREAM, body) for body in faults), Reply("Done.")).answer == "Done."
    assert [event.error.code for event in rig.events(p.ModelFinished)[:2]] == ["rate_limited", "stream_cut"]


def test_a_summary_is_asked_for_without_a_stream(rig, bedrock):
    work(rig, bedrock, Reply("Long. " * 3000))
    work(rig, bedrock, Reply("Longer. " * 3000), session=rig.sessions[-1])
    bedrock.replies += [Reply("Notes.")] * 3
    assert rig.cli("sessions", "compact").returncode == 0
    assert bedrock.requests[-1].path.endswith("/invoke")


@pytest.mark.parametrize(("name", "advice"), [("BEDROCK", "aws sso login"), ("VERTEX", "gcloud auth")])
def test_with_no_login_the_user_is_told_how_to_get_one(rig, cloud, name, advice):
    rig.environment[f"CLAUDE_CODE_USE_{name}"] = "1"
    done = rig.cli("run", "Hello.")
    assert done.returncode and advice in done.stderr and cloud.requests == []


def test_models_lists_the_claude_profiles(rig, bedrock):
    (row,) = rig.json("models")
    assert row["id"] == "bedrock/us.anthropic.claude-opus-5-5" and row["inputPrice"] > 0


if __name__ == "__main__":
    peers.enter()
    sys.exit(pytest.main([__file__, "-q", "--tb=short", "-p", "no:cacheprovider", *sys.argv[1:]]))
