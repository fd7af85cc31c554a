"""Points each agent at the scripted model, with its updates and telemetry off and no approval to wait for.

Moorage and Codex keep the sandboxes that they have by default. The other three have none by default.
"""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MODEL = "scripted"
KEY = "scripted-key"
CONTEXT_WINDOW = 2_000_000  # so that no agent compacts
MAX_OUTPUT_TOKENS = 8192

TITLES = {
    "moorage": "Moorage",
    "baseline": "Baseline",
    "codex": "Codex",
    "claude": "Claude Code",
    "pi": "pi",
    "opencode": "opencode",
}


@dataclass(frozen=True)
class Places:
    """`baseline` is another build's `moorage` program."""

    home: Path
    peers: Path
    model_url: str
    baseline: str | None = None

    def write(self, name: str, content: str | dict[str, Any]) -> None:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))

    def program(self, pattern: str) -> str:
        """Of several builds, such as one for older processors, the plain one has the shortest name."""
        return min(map(str, self.peers.glob(pattern)), key=len)


@dataclass(frozen=True, kw_only=True)
class Agent:
    """`run` takes a prompt as its last word. `stop` ends the process that the agent leaves between runs, if any."""

    run: Sequence[str]
    acp: Sequence[str] | None = None
    stop: Sequence[str] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    is_sandboxed: bool = False
    shell_tool: str = "bash"
    shell_argument: str = "command"


def moorage(places: Places, program: str = str(Path(sys.executable).with_name("moorage"))) -> Agent:
    places.write(
        "root/config.toml",
        f"""
        model = "local/{MODEL}"
        [connections.local]
        api = "openai-chat"
        base_url = "{places.model_url}"
        api_key_env = "SCRIPTED_KEY"
        models.{MODEL} = {{ context_window = {CONTEXT_WINDOW}, max_output_tokens = {MAX_OUTPUT_TOKENS} }}
        """,
    )
    return Agent(
        run=[program, "run"],
        acp=[program, "acp"],
        stop=[program, "host", "stop"],
        variables={"MOORAGE_HOME": str(places.home / "root"), "SCRIPTED_KEY": KEY},
        is_sandboxed=True,
        shell_tool="Bash",
    )


def baseline(places: Places) -> Agent:
    assert places.baseline
    return moorage(places, places.baseline)


def codex(places: Places) -> Agent:
    places.write(
        ".codex/config.toml",
        f"""
        model = "{MODEL}"
        model_provider = "local"
        sandbox_mode = "workspace-write"
        approval_policy = "never"
        web_search = "disabled"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        [features]
        api_key_model_discovery = false
        apps = false
        daemon_updates = false
        in_app_updates = false
        plugins = false
        remote_plugin = false
        [model_providers.local]
        name = "Local"
        wire_api = "responses"
        base_url = "{places.model_url}"
        env_key = "SCRIPTED_KEY"
        """,
    )
    native = places.program("codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex")  # without its Node launcher
    return Agent(
        run=[native, "exec", "--skip-git-repo-check"],
        acp=["node", places.program("codex-acp/node_modules/.bin/codex-acp")],
        variables={"SCRIPTED_KEY": KEY, "INITIAL_AGENT_MODE": "workspace-write", "NO_BROWSER": "1"},
        is_sandboxed=True,
        shell_tool="exec_command",
        shell_argument="cmd",
    )


def claude(places: Places) -> Agent:
    native = places.program("claude/node_modules/@anthropic-ai/claude-code-linux-*/claude")
    model = {"BASE_URL": places.model_url.removesuffix("/v1"), "API_KEY": KEY, "MODEL": MODEL}
    switches = _switches("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_COMPACT")
    return Agent(
        run=[native, "--allowedTools", "Bash", "--permission-mode", "acceptEdits", "--print"],
        variables={f"ANTHROPIC_{name}": value for name, value in model.items()} | switches,
        shell_tool="Bash",
    )


def pi(places: Places) -> Agent:
    model = {"id": MODEL, "contextWindow": CONTEXT_WINDOW, "maxTokens": MAX_OUTPUT_TOKENS}
    local = {"api": "openai-completions", "baseUrl": places.model_url, "apiKey": KEY, "models": [model]}
    places.write(".pi/agent/models.json", {"providers": {"local": local}})
    places.write(
        ".pi/agent/settings.json",
        {"defaultProvider": "local", "defaultModel": MODEL, "enableAnalytics": False, "enableInstallTelemetry": False},
    )
    return Agent(
        run=["node", places.program("pi/node_modules/.bin/pi"), "--print"],
        variables=_switches("PI_OFFLINE", "PI_SKIP_VERSION_CHECK") | {"PI_TELEMETRY": "0"},
    )


def opencode(places: Places) -> Agent:
    local = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": places.model_url, "apiKey": KEY},
        "models": {MODEL: {"tool_call": True, "limit": {"context": CONTEXT_WINDOW, "output": MAX_OUTPUT_TOKENS}}},
    }
    places.write(
        ".config/opencode/opencode.json",
        {
            "model": f"local/{MODEL}",
            "provider": {"local": local},
            "enabled_providers": ["local"],
            "permission": {"*": "allow"},
            "share": "disabled",
            "autoupdate": False,
        },
    )
    native = places.program("opencode/node_modules/opencode-linux-*/bin/opencode")
    downloads = ("AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "MODELS_FETCH")
    switches = _switches("OPENCODE_PURE", *(f"OPENCODE_DISABLE_{name}" for name in downloads))
    return Agent(run=[native, "run"], acp=[native, "acp"], variables=switches | {"npm_config_offline": "true"})


def _switches(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, "1")


SET_UP: dict[str, Callable[[Places], Agent]] = {
    "moorage": moorage,
    "baseline": baseline,
    "codex": codex,
    "claude": claude,
    "pi": pi,
    "opencode": opencode,
}
