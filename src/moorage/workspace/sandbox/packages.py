"""Supports package managers in the sandbox: it recognises installs, and sets up their settings, caches and proxy.

A settings file that holds a login is shown without it, so that its mirrors and options still apply.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from moorage.config.loader import decode_text
from moorage.core.credentials import is_secret_name, masks_by_form, masks_of
from moorage.workspace.commands import command_forms
from moorage.workspace.errors import ToolError
from moorage.workspace.files import read_start

MAX_SETTINGS_BYTES = 256 << 10

# For each kind of tool: its programs, and the subcommands that fetch packages. With none, every run may.
_INSTALLERS = [
    ("python", r"pip[\d.]*|pipx|pipenv|poetry|pdm", "install|download|wheel|add|sync|lock|update|upgrade"),
    ("python", "uv", "pip|add|sync|lock|run|tool|build|python"),
    ("python", "uvx", ""),
    ("node", "npm|pnpm|bun", "install|i|ci|add|update|up|upgrade|exec|dlx|create|init|dedupe|fetch|view|outdated"),
    ("node", "yarn|npx|pnpx|bunx|corepack", ""),
    ("rust", "cargo", "build|b|check|c|test|t|run|r|add|fetch|update|install|clippy|doc|vendor|generate-lockfile"),
    ("go", "go", "get|mod|build|test|run|install|vet|work"),
    ("maven", "mvnw?", ""),
    ("gradle", "gradlew?", ""),
    ("other", "gem|bundle|composer|conda|mamba|micromamba|dotnet", "install|add|update|require|create|restore"),
]  # fmt: skip
_FETCHERS = ("curl", "wget", "nc", "ssh", "scp")
# Each entry is a tool, a path below the home folder, and a variable that may name another path.
_SETTINGS = [
    ("node", ".npmrc", "NPM_CONFIG_USERCONFIG"),
    ("node", ".yarnrc", ""),
    ("node", ".yarnrc.yml", ""),
    ("node", ".config/pnpm/rc", ""),
    ("python", ".config/pip/pip.conf", "PIP_CONFIG_FILE"),
    ("python", ".pip/pip.conf", ""),
    ("python", ".config/uv/uv.toml", "UV_CONFIG_FILE"),
    ("rust", ".cargo/config.toml", ""),
    ("go", ".config/go/env", "GOENV"),
    ("maven", ".m2/settings.xml", ""),
    ("gradle", ".gradle/gradle.properties", ""),
    ("", ".cargo/credentials.toml", ""),  # these hold only logins, so commands see nothing of them
    ("", ".netrc", ""),
]
_SETTING = re.compile(r"(?m)^[ \t]*[\"']?(//\S+?:)?([\w.-]+)[\"']?[ \t]*[=: ][ \t]*[\"']?(.*?)[\"']?[ \t]*$\n?")
_ELEMENT = re.compile(r"<(password|passphrase)>\s*(.*?)\s*</\1>", re.DOTALL)
_NETRC = re.compile(r"\bpassword\s+(\S+)")
_SERVER = re.compile(r"(https?)://(?:[^\s/]*@)?([\w.-]+(?::\d+)?)")
_NAMESPACES = re.compile(
    r"(xmlns(:\w+)?|schemaLocation)=\"[^\"]*\"|<!--.*?(?:-->|\Z)|^[ \t]*[#;][^\n]*", re.DOTALL | re.MULTILINE
)
# A cache that a command could poison is never shared with the user's own tools.
_CACHES = {
    "XDG_CACHE_HOME": ("", ".cache"),
    "UV_CACHE_DIR": ("uv", ".cache/uv"),
    "PIP_CACHE_DIR": ("pip", ".cache/pip"),
    "npm_config_cache": ("npm", ".npm"),
    "PNPM_HOME": ("pnpm-home", ".local/share/pnpm"),
    "pnpm_config_store_dir": ("pnpm", ".local/share/pnpm"),
    "YARN_CACHE_FOLDER": ("yarn", ".cache/yarn"),
    "YARN_GLOBAL_FOLDER": ("yarn-global", ".yarn"),
    "BUN_INSTALL_CACHE_DIR": ("bun", ".bun"),
    "GOPATH": ("go", "go"),
    "GOMODCACHE": ("go-mod", "go/pkg/mod"),
    "GOCACHE": ("go-build", ".cache/go-build"),
    "CARGO_HOME": ("cargo", ".cargo"),
    "GRADLE_USER_HOME": ("gradle", ".gradle"),
    "MAVEN_USER_HOME": ("maven", ".m2"),
}
# These tools keep their settings with their caches, so the project's cache folder links to the user's.
_KEPT_BESIDE = {
    "CARGO_HOME": ("config.toml", "config", "credentials.toml"),
    "GRADLE_USER_HOME": ("gradle.properties", "init.gradle", "init.gradle.kts", "init.d"),
}


class SettingsFile(Struct, frozen=True, kw_only=True):
    """`clean` is the file's text without logins. `servers` are the registries that it names, if one needs a login."""

    path: Path
    tool: str
    clean: str
    has_logins: bool
    masks: frozenset[str]
    servers: tuple[str, ...]
    variables: tuple[str, ...]  # those that its logins come from


def installers_in(command: str) -> set[str]:
    """Return the kinds of package manager that a command runs, or none if it also runs a program such as curl."""
    found = set()
    try:
        forms = list(command_forms(command))
    except ToolError:  # it may hold any program
        return set()
    for program, *words in forms:
        if program in _FETCHERS:
            return set()
        if program.startswith("python") and words[:1] == ["-m"] and words[1:]:
            program, *words = words[1:]
        for tool, names, verbs in _INSTALLERS:
            if re.fullmatch(names, program) and (not verbs or any(re.fullmatch(verbs, word) for word in words[:6])):
                found.add(tool)
    return found


def settings_files(environment: Mapping[str, str]) -> tuple[SettingsFile, ...]:
    """Read the user's package manager settings. It blocks."""
    found = []
    for tool, name, variable in _SETTINGS:
        moved = environment.get(variable) or environment.get(variable.lower(), "")
        path = moved if moved.startswith("/") else f"{environment.get('HOME', '')}/{name}"
        if (data := read_start(path, MAX_SETTINGS_BYTES)) is not None:
            found.append(read_settings(Path(os.path.realpath(path)), tool, decode_text(data)))
    return tuple(found)


def read_settings(path: Path, tool: str, text: str) -> SettingsFile:
    masks, logins = masks_by_form(text), []

    def without_login(line: re.Match[str]) -> str:
        if not (line[1] or is_secret_name(line[2]) or line[2] == "npmAuthIdent"):
            return line[0]
        logins.append(line[0])
        masks.update(masks_of("token" if line[2] == "npmAuthIdent" else line[2], line[3]))
        return ""

    for value in (*_NETRC.findall(text), *(found[2] for found in _ELEMENT.finditer(text))):
        masks.update(masks_of("password", value))
    kept = _ELEMENT.sub(r"<\1></\1>", text) if tool == "maven" else _SETTING.sub(without_login, text)
    clean = re.sub(r"://[^\s/]*@", "://", kept) if tool else ""
    named = {
        f"{host.lower()}{'' if ':' in host else ':443' if scheme == 'https' else ':80'}"
        for scheme, host in _SERVER.findall(_NAMESPACES.sub("", clean))
    }
    # npm's logins each name their registry, and one for a registry that is not in use is only for publishing.
    is_in_use = any(
        not line.lstrip().startswith("//") or line.split("/")[2].partition(":")[0] in clean for line in logins
    )
    is_needed = clean != text and (is_in_use or kept != clean or not logins)
    return SettingsFile(
        path=path,
        tool=tool,
        clean=clean,
        has_logins=clean != text,
        masks=frozenset(masks),
        servers=tuple(sorted(named)) if is_needed else (),
        variables=tuple(dict.fromkeys(re.findall(r"\$\{(?:env\.)?(\w+)", text))),
    )


def cache_variables(cache: Path, environment: Mapping[str, str], is_writable: Callable[[Path], bool]) -> dict[str, str]:
    """Redirect caches to the project's own folder, except those that commands can write to anyway. It blocks."""
    variables: dict[str, str] = {}
    for name, (ours, usual) in _CACHES.items():
        theirs = Path(environment.get("HOME", "/"), environment.get(name) or usual)
        if is_writable(theirs):
            if name in ("UV_CACHE_DIR", "PIP_CACHE_DIR", "XDG_CACHE_HOME"):
                variables[name] = str(theirs)
            continue
        variables[name] = str(cache / ours)
        _link_settings(cache / ours, theirs, _KEPT_BESIDE.get(name, ()))
        if name == "MAVEN_USER_HOME":  # what the user has already is read from their own repository
            local = f"-Dmaven.repo.local={cache / ours}/repository -Dmaven.repo.local.tail={theirs}/repository"
            variables["MAVEN_OPTS"] = f"{local} {environment.get('MAVEN_OPTS', '')}".strip()
    return variables


def for_pnpm(variables: Mapping[str, str]) -> dict[str, str]:
    """Add npm's form of the store setting, which pnpm reads before version 11 and which npm itself warns about."""
    store = variables.get("pnpm_config_store_dir")
    return {**variables, "npm_config_store_dir": store} if store else dict(variables)


def proxy_variables(port: int, environment: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the usual proxy variables, and extra ones for Java, Node and Yarn, which ignore the usual ones."""
    proxy, direct = f"http://127.0.0.1:{port}", "localhost,127.0.0.1,::1"
    for name, value in {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": proxy, "no_proxy": direct}.items():
        yield from ((name, value), (name.upper(), value))
    for name in (
        "npm_config_proxy",
        "npm_config_https_proxy",
        "YARN_HTTP_PROXY",
        "YARN_HTTPS_PROXY",
        "CARGO_HTTP_PROXY",
    ):
        yield name, proxy
    yield "NODE_USE_ENV_PROXY", "1"
    java = " ".join(f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https"))
    java += " -Dhttp.nonProxyHosts= -Daether.connector.http.useSystemProperties=true"
    for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
        yield name, f"{environment.get(name, '')} {java}".strip()


def _link_settings(ours: Path, theirs: Path, names: tuple[str, ...]) -> None:
    """Link the user's settings into the cache folder. Commands can change that folder, so no link in it is followed."""
    present = [name for name in names if os.path.lexists(theirs / name)]
    with contextlib.suppress(OSError), contextlib.ExitStack() as held:
        if present:
            ours.mkdir(exist_ok=True)
            held.callback(os.close, folder := os.open(ours, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
        for name in present:
            with contextlib.suppress(FileExistsError):
                os.symlink(theirs / name, name, dir_fd=folder)
