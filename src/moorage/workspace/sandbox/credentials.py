"""Where other programs keep the user's keys and sign-ins. Neither commands nor file tools can reach these paths."""

import os
from collections.abc import Mapping
from pathlib import Path

# Codex's sign-in is listed besides its folder, which stays open if the workspace is one of the worktrees in it.
_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .password-store .vault-token
    .config/gcloud .config/gh .config/glab-cli .config/git/credentials .config/op .cargo/credentials.toml .terraform.d
    .local/share/keyrings .local/share/python_keyring Library/Keychains .mozilla .config/google-chrome .config/chromium
    .codex .codex/auth.json .claude/.credentials.json .claude.json .gemini .pi .local/share/opencode
    .config/opencode/opencode.json .config/opencode/opencode.jsonc .config/opencode/config.json .local/share/moorage
""".split()  # noqa: SIM905


def _below(folder: str) -> tuple[str, ...]:
    return tuple(name.removeprefix(folder) for name in _IN_HOME if name.startswith(folder))


_NAMING_ONE = """
    AWS_CONFIG_FILE AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE AWS_SHARED_CREDENTIALS_FILE AWS_WEB_IDENTITY_TOKEN_FILE
    AZURE_CONFIG_DIR CLOUDSDK_CONFIG DOCKER_CONFIG GH_CONFIG_DIR GLAB_CONFIG_DIR GNUPGHOME
    GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG NETRC PASSWORD_STORE_DIR PGPASSFILE PI_CODING_AGENT_DIR
""".split()  # noqa: SIM905
# Each variable that moves credentials, and where they then lie below the path that it names.
_MOVED_BY = {
    **dict.fromkeys(_NAMING_ONE, ("",)),
    "CARGO_HOME": _below(".cargo/"),
    "CLAUDE_CONFIG_DIR": (".credentials.json", ".claude.json"),
    "CODEX_HOME": ("", "auth.json"),
    "GEMINI_CLI_HOME": (".gemini",),
    "XDG_CONFIG_HOME": _below(".config/"),
    "XDG_DATA_HOME": _below(".local/share/"),
}


def credential_paths(environment: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the real paths, whether or not they exist. A usual place is included even if a variable moves it."""
    homes = {environment.get("HOME", ""), os.path.expanduser("~")} - {""}  # noqa: PTH111
    paths = [f"{home}/{name}" for home in homes for name in _IN_HOME]
    for variable, names in _MOVED_BY.items():
        places = [place for place in environment.get(variable, "").split(":") if place.startswith("/")]
        paths += [f"{place}/{name}" for place in places for name in names]
    return tuple({Path(os.path.realpath(path)): None for path in paths})
