"""Other makers' ACP programs, as `.ci/install-acp` installs them, set up to use the scripted model.

They are run only by `isolate`, in namespaces of their own, where they reach nothing but loopback and leave
nothing running.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[3]
INSTALLED = PROJECT / ".venv/acp"
MODULES = INSTALLED / "node_modules"
PATH = f"{Path(sys.executable).parent}:{INSTALLED}/node/bin:/usr/bin:/bin"

_UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def missing():
    if not (INSTALLED / "installed").exists():
        return "needs the outside agents and acpx: run .ci/install-acp"
    return no_namespace()


def no_namespace():
    if sys.platform != "linux" or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        return "needs the right to make a network namespace"
    return None


def isolate(file, *words, home, **options):
    """Runs a Python file, which must call `enter` first. A shell is the first process, so that orphans are reaped."""
    command = [*_UNSHARE, "bash", "-c", '"$@"; exit $?', "-", sys.executable, str(file), *words]
    environment = {"HOME": str(home), "PATH": PATH, "PYTHONPATH": str(PROJECT), "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
    return subprocess.run(command, cwd=home, env=environment | {"DO_NOT_TRACK": "1"}, text=True, **options)


def enter():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def codex(url):
    """Its command, and its variables."""
    _write(
        ".codex/config.toml",
        f"""
        model = "scripted"
        model_provider = "scripted"
        web_search = "disabled"
        analytics.enabled = false
        features = {{ apps = false, plugins = false, remote_plugin = false }}
        model_providers.scripted = {{ name = "Scripted", base_url = "{url}", wire_api = "responses" }}
        """,
    )
    return [str(MODULES / ".bin/codex-acp")], {"NO_BROWSER": "1"}


def opencode(url):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}, "models": {"scripted": {}}}
    settings = {"model": "local/scripted", "provider": {"local": provider}, "permission": {"bash": "ask"}}
    _write(".config/opencode/opencode.json", json.dumps(settings | {"enabled_providers": ["local"]}))
    off = {f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS")}
    program = min(MODULES.glob("opencode-linux-*/bin/opencode"))
    return [str(program), "acp"], off | {"OPENCODE_PURE": "1", "npm_config_offline": "true"}


def claude(url):
    variables = {"ANTHROPIC_BASE_URL": url.removesuffix("/v1"), "ANTHROPIC_API_KEY": "scripted", "IS_SANDBOX": "1"}
    quiet = dict.fromkeys(("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER"), "1")
    return [str(MODULES / ".bin/claude-agent-acp")], variables | quiet


def gemini(url, *, checks_trust=False):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": checks_trust}},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "model": {"name": "gemini-2.5-flash", "skipNextSpeakerCheck": True},
    }
    _write(".gemini/settings.json", json.dumps(settings))
    variables = {"GOOGLE_GEMINI_BASE_URL": url.removesuffix("/v1"), "GEMINI_API_KEY": "scripted"}
    return [str(MODULES / ".bin/gemini"), "--acp"], variables


def _write(name, content):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
