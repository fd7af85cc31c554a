"""Values that people put in quotes, in other agents' settings."""

import json

import pytest

from moorage.config.agent_settings import read_agent_settings
from moorage.features.hooks.definitions import HookSet
from moorage.features.mcp.definitions import _parse


@pytest.mark.parametrize(("given", "state"), [(True, "on"), (False, "off"), ("false", "off")])
def test_a_plugin_that_is_switched_off_in_quotes_is_off(tmp_path, given, state):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"enabledPlugins": {"tidy@shop": given}}))
    (grant,) = read_agent_settings(tmp_path, {"HOME": str(tmp_path / "home")}, ()).in_project
    assert grant.value == state


@pytest.mark.parametrize("given", [5000, "5000"])
def test_the_timeout_of_a_gemini_hook_is_in_milliseconds(tmp_path, given):
    content = json.dumps({"hooks": {"BeforeTool": [{"hooks": [{"command": "true", "timeout": given}]}]}})
    (hook,) = HookSet.in_files({".gemini/settings.json": content}, tmp_path).hooks
    assert hook.table.timeout_seconds == 5


@pytest.mark.parametrize(("given", "is_enabled"), [(True, False), ("true", False), ("false", True)])
def test_a_server_that_is_disabled_in_quotes_is_disabled(given, is_enabled):
    table = json.dumps({"command": "serve", "disabled": given}).encode()
    assert _parse("docs", table, is_ours=False).enabled is is_enabled
