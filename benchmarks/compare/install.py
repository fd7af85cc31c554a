"""Installs the other agents from their makers' npm packages. No install script of theirs is run."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Package(NamedTuple):
    folder: str
    name: str
    version: str

    def is_in(self, peers: Path) -> bool:
        manifest = peers / self.folder / "node_modules" / self.name / "package.json"
        return manifest.exists() and json.loads(manifest.read_text())["version"] == self.version


# The first package of each agent is the one whose version the report shows.
PACKAGES = {
    "codex": (
        Package("codex", "@openai/codex", "0.177.3"),
        Package("codex-acp", "@agentclientprotocol/codex-acp", "2.13.0"),
    ),
    "claude": (Package("claude", "@anthropic-ai/claude-code", "2.1.358"),),
    "pi": (Package("pi", "@earendil-works/pi-coding-agent", "1.10.0"),),
    "opencode": (Package("opencode", "opencode-ai", "1.19.5"),),
}
RUNTIME = ("nodejs=24", "ripgrep", "fd-find")  # an agent that lacks rg or fd would try to download it


def default_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moorage-peers"


def programs(peers: Path) -> Path:
    """The folder that has Node, rg and fd."""
    return peers / "rt/bin"


def install(agents: Iterable[str], peers: Path) -> None:
    """Installs what these agents need and the folder lacks."""
    packages = [package for agent in agents for package in PACKAGES.get(agent, ())]
    if packages and not (programs(peers) / "node").exists():
        if not shutil.which("micromamba"):
            sys.exit("The other agents need Node 24, which is installed with micromamba. Put micromamba on your PATH.")
        _run("Node", ["micromamba", "create", "-qy", "-p", str(programs(peers).parent), "-c", "conda-forge", *RUNTIME])
    for package in packages:
        if not package.is_in(peers):
            pinned = f"{package.name}@{package.version}"
            options = ["--silent", "--save-exact", "--ignore-scripts", "--no-audit", "--no-fund"]
            command = ["npm", "install", *options, "--prefix", str(peers / package.folder), pinned]
            _run(pinned, command, PATH=f"{programs(peers)}{os.pathsep}{os.environ['PATH']}")


def _run(what: str, command: list[str], **variables: str) -> None:
    print(f"Installing {what}", file=sys.stderr)
    if subprocess.run(command, env=os.environ | variables, stdout=sys.stderr).returncode:
        sys.exit(f"{what} could not be installed.")
