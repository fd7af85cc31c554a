import pytest

from moorage.config.connections import Connections
from moorage.config.loader import load_config
from tests.rig import refusal

GOOD = """# café
model = "local/org/my-model"
mode = "auto-edit"

[connections.local]
api = "openai-chat"
base_url = "http://127.0.0.1:9/v1"
api_key_env = "KEY"

[connections.local.models."org/my-model"]
context_window = 200000
"""


def resolve(tmp_path, content, environment={"KEY": "k"}):  # noqa: B006
    path = tmp_path / "config.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    config = load_config(path)
    endpoint = Connections(config, path, environment, ()).endpoint(None)
    return config.mode or "auto", endpoint.name, endpoint.model.context_window


@pytest.mark.parametrize(
    "content",
    [
        GOOD,
        "\ufeff" + GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.encode("utf-16"),
        GOOD.encode("cp1252"),
        GOOD.replace("mode =", "\n\nMode =").replace("auto-edit", " Auto_Edit").replace("openai-chat", "OpenAI-Chat"),
        GOOD.replace("base_url", "base-url").replace('"local/', '"Local/').replace("200000", '"200000"'),
    ],
    ids=["plain", "bom and crlf", "cr", "utf-16", "windows-1252", "letter case", "other spellings"],
)
def test_ordinary_variations_just_work(tmp_path, content):
    assert resolve(tmp_path, content) == ("auto-edit", "local/org/my-model", 200000)


@pytest.mark.parametrize(
    ("old", "new", "key", "fix"),
    [
        ("mode =", "mdoe =", "mdoe", "Did you mean `mode`?"),
        ('"auto-edit"', '"yolo"', "mode", "one of read-only, ask"),
        ('"auto-edit"', "auto-edit", "mode", "straight quotes"),
        ("mode = ", "mode =\xa0", "mode", "no-break space"),
        ("# café", "```toml", "line 1", "Remove the lines"),
        ('"openai-chat"', '"soap"', "connections.local.api", "openai-chat"),
        ("http://127", "127", "connections.local.base_url", "http://"),
        ("base_url", "# base_url", "connections.local.base_url", "is missing"),
        ('api_key_env = "KEY"', 'api_key = "sk-secret"', "api_key", "environment variable"),
        ('"KEY"', '"sk-secret"', "api_key_env", "not the key"),
        ("200000", "-1", "context_window", "whole number"),
        ('"org/my-model"]', "llama-3.1]", "llama-3.1", "needs quotes"),
        ("context_window = 200000", 'mode = "ask"', "mode", "above the first"),
        ('"local/org', '"locl/org', "model", "Did you mean local/org/my-model?"),
        ('"local/org/my-model"', '"my-model"', "model", "connection/model"),
        ("# café", "host = 1", "host", "must be a table"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, old, new, key, fix):
    error = refusal(lambda: resolve(tmp_path, GOOD.replace(old, new)))
    assert error.code == "invalid_config"
    assert all(part in error.message for part in (str(tmp_path / "config.toml"), key, fix)), error.message
    assert "sk-secret" not in error.message


def test_a_missing_key_and_a_missing_model_say_what_to_set(tmp_path):
    assert "KEY is not set" in refusal(lambda: resolve(tmp_path, GOOD, {})).message
    assert "No model is configured" in refusal(lambda: resolve(tmp_path, "")).message


def test_a_bad_rule_at_the_end_of_a_long_list_is_named(tmp_path):
    rules = "".join(f'"Bash(tool{number} *)", ' for number in range(50))
    (path := tmp_path / "config.toml").write_text(f'[permissions]\ndeny = [{rules}"Bsh(rm *)"]')
    assert '`permissions.deny` cannot hold "Bsh(rm *)"' in refusal(lambda: load_config(path)).message
