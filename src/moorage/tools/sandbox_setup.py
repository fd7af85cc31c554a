"""Builds what a sandbox needs besides its mounts: its policy, its variables, and git's helper programs."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from moorage.core.rules import Subject, patterns
from moorage.tools.guard import Guard
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, config_variables
from moorage.workspace.programs import trusted_program, without_folders
from moorage.workspace.repository import git_folders
from moorage.workspace.sandbox import inside
from moorage.workspace.sandbox.bubblewrap import outside_run
from moorage.workspace.sandbox.layout import Layout, is_in
from moorage.workspace.sandbox.logins import BUNDLE
from moorage.workspace.sandbox.packages import cache_variables, proxy_variables
from moorage.workspace.sandbox.policy import SandboxPolicy
from moorage.workspace.scope import SetupPath

MAX_DENIED_FILES = 200
MEMORY_SHARE = 0.75  # of the machine's memory, for one session
TASKS_IN_A_PROCESS = 8  # the kernel's limit counts threads

_AGENTS = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "TMUX", "DISPLAY", "WAYLAND_DISPLAY")
_HELPERS = ("openpgp", "x509", "ssh-sign", "ssh", "credential")


@cache
def bare_python() -> str:
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def git_logins(guard: Guard, environment: Mapping[str, str]) -> list[str] | None:
    """Return the CA files that the user's git trusts, or None if git has no stored logins to use. It blocks."""
    home = environment.get("HOME", "")
    files = [environment.get("GIT_CONFIG_GLOBAL", f"{home}/.gitconfig"), "/etc/gitconfig"]
    files += [f"{environment.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git/config"]
    files += [str(folder / "config") for folder in git_folders(guard.scope.cwd)]
    has_netrc = os.path.isfile(f"{home}/.netrc")  # noqa: PTH113 (it never raises)
    if not (has_netrc or sys.platform == "darwin" or any(map(_may_name_a_helper, files))):
        return None
    if (program := trusted_program("git", environment, guard.scope.folders)) is None:
        return None
    git = Git(program, guard.scope.cwd, without_folders(environment, changeable_folders(guard)))
    listed = git.attempt("config", "-z", "--type=path", "--get-regexp", r"^(credential.*\.helper|http.*\.sslcainfo)$")
    rows = [os.fsdecode(row).partition("\n") for row in listed.stdout.split(b"\0")]
    if not (has_netrc or any(key.endswith("helper") and value for key, _, value in rows)):
        return None
    named = (environment.get(name, "") for name in ("GIT_SSL_CAINFO", "SSL_CERT_FILE"))
    return [*(value for key, _, value in rows if key.endswith("sslcainfo")), *filter(None, named)]


def sandbox_policy(guard: Guard, environment: Mapping[str, str], authorities: list[str] | None) -> SandboxPolicy:
    settings, rules = guard.settings, guard.rules
    proxy, bypass = (environment.get(name) or environment.get(name.upper(), "") for name in ("https_proxy", "no_proxy"))
    memory = int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * MEMORY_SHARE)
    changeable = changeable_folders(guard)
    return SandboxPolicy(
        allow=[host.lower() for host in (*settings.allow_hosts, *patterns(rules.allow, "Network"))],
        ask=[host.lower() for host in patterns(rules.ask, "Network")],
        deny=["*"] if guard.mode == "read-only" else [host.lower() for host in patterns(rules.deny, "Network")],
        ports=list(settings.allow_ports),
        upstream={"https": proxy, "no": bypass} if proxy.startswith("http://") else {},
        maxProcesses=settings.max_processes,
        maxBytes=settings.max_memory_mib << 20 if settings.max_memory_mib else memory,
        workspace=str(guard.scope.cwd),
        changeable=list(map(str, changeable)),
        environment=without_folders(environment, changeable),
        lendsLogins=authorities is not None,
        authorities=authorities or [],
    )


def changeable_folders(guard: Guard) -> list[Path]:
    """Return the folders that the agent can write to without an approval."""
    scope = guard.scope
    named = (*guard.settings.writable_roots, *patterns(guard.rules.allow, "Writable"))
    return [*scope.folders, *(scope.resolve(re.split(r"[^/]*[*?]", root)[0]) for root in named if root[:1] != "*")]


def writable_roots(guard: Guard) -> list[Path]:
    """Return the extra writable folders. A wildcard rule only skips an approval, so it adds no folder here."""
    scope = guard.scope
    named = [root for root in patterns(guard.rules.allow, "Writable") if not re.search(r"[*?]", root)]
    # A root inside the workspace is writable already, and a command could have made it a link to anywhere.
    roots = [root for root in map(scope.absolute, (*guard.settings.writable_roots, *named)) if not scope.holds(root)]
    roots = [root for root in roots if ".git" not in root.parts]  # git's hooks open only to a command that asks
    for root in roots:
        try:
            if not os.path.lexists(root):
                root.mkdir(parents=True)
        except OSError as error:
            raise ToolError(f"{root} cannot be made ({error.strerror}). Correct sandbox.writable_roots") from None
    return [scope.resolve(str(root)) for root in roots]


def create_missing(user_setup: Iterable[SetupPath]) -> None:
    """Create each path empty, since the sandbox can keep a command only from a path that exists."""
    for part in user_setup:
        with contextlib.suppress(OSError):  # it exists, or a command could not create it either
            (part.path if part.empty is None else part.path.parent).mkdir(mode=0o700, parents=True, exist_ok=True)
            if part.empty is not None:
                with open(part.path, "x", opener=partial(os.open, mode=0o600)) as file:
                    file.write(part.empty)


def denied_files(guard: Guard, family: str) -> list[Path]:
    """Return the files that a rule family denies, as far as they can be found without walking the workspace."""
    found: list[Path] = []
    for pattern in patterns(guard.rules.deny, family):
        shallow = pattern.removeprefix("**/").removesuffix("/**")
        for depth in ("", "*/", "*/*/") if "/" not in shallow else ("",):
            for folder in map(Path, (guard.rules.cwd, *guard.rules.added)):
                found += guard.scope.named(depth + shallow.replace("**", "*"), folder)

    def is_denied(path: Path) -> bool:
        """`secrets/**` does not match the folder itself, but it does match all that the folder can hold."""
        subjects = [path, *([path / "any/name"] if os.path.isdir(path) else [])]  # noqa: PTH112 (it never raises)
        return bool(guard.rules.denying([Subject(family, str(subject)) for subject in subjects]))

    return list(filter(is_denied, found))[:MAX_DENIED_FILES]


def write_tools(folder: Path, seen_at: Path) -> None:
    write_if_changed(folder / "confine.pyc", inside.compiled("confine"))
    write_if_changed(folder / "git_helper.py", inside.source("git_helper"))
    for name in _HELPERS:
        start = shlex.join([bare_python(), "-I", "-S", str(seen_at / "git_helper.py"), name])
        write_if_changed(folder / name, f'#!/bin/sh\nexec {start} "$@"\n')


def write_if_changed(file: Path, text: str | bytes) -> Path:
    """Replace the file atomically, because a running command may be reading it."""
    data = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    if not (file.exists() and file.read_bytes() == data):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch = file.with_name(f"{file.name}.{os.urandom(4).hex()}")
        scratch.write_bytes(data)
        scratch.chmod(0o700)
        scratch.replace(file)
    return file


def sandbox_variables(
    environment: Mapping[str, str], layout: Layout, tools: Path, proxy_port: int | None, *, lends_logins: bool
) -> dict[str, str]:
    """Return a command's variables. With no `proxy_port` it uses the network directly. `tools` is a sandbox path."""
    variables = {name: value for name, value in environment.items() if name not in _AGENTS}
    if "PATH" in variables:
        variables["PATH"] = ":".join(map(outside_run, variables["PATH"].split(":")))
    variables |= cache_variables(layout.cache, variables, lambda path: is_in(path, layout.writable))
    settings: list[tuple[str, str]] = []
    if proxy_port is not None:
        variables |= dict(proxy_variables(proxy_port, variables))
    if layout.is_read_only and layout.scope.has_own_tmp:  # the filter of Git LFS writes even for `git status`
        settings.append(("lfs.storage", "/run/lfs"))
    if layout.shows(Path(bare_python())):
        variables |= {"GIT_SSH_COMMAND": shlex.quote(str(tools / "ssh")), "GIT_SSH_VARIANT": "ssh"}
        programs = {"openpgp": "openpgp", "x509": "x509", "ssh": "ssh-sign"}
        settings += [(f"gpg.{kind}.program", str(tools / name)) for kind, name in programs.items()]
        if lends_logins and proxy_port is not None:
            variables["GIT_SSL_CAINFO"] = str(tools / BUNDLE)
            helper = f"!{shlex.quote(str(tools / 'credential'))}"
            settings += [("credential.helper", ""), ("credential.helper", helper), ("credential.useHttpPath", "true")]
    count = variables.get("GIT_CONFIG_COUNT", "")
    return variables | config_variables(settings, int(count) if count.isdecimal() else 0)


def _may_name_a_helper(path: str) -> bool:
    with contextlib.suppress(OSError):
        return Path(path).is_file() and bool(re.search(rb"(?i)helper|\[include", Path(path).read_bytes()))
    return False
