"""Decides where a stdio server runs below full mode.

A server that would run code from the workspace runs in the session's sandbox, since the agent can change that code.
Any other runs outside, with the workspace removed from its search paths.
"""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from moorage.features.mcp.definitions import ServerLaunch
from moorage.runtime.sessions import LoadedSessions
from moorage.tools.command_environment import command_environment
from moorage.tools.guard import Guard
from moorage.tools.sandbox_setup import changeable_folders
from moorage.tools.sandboxes import SandboxSpec
from moorage.workspace.commands import command_forms
from moorage.workspace.errors import ToolError
from moorage.workspace.programs import without_folders
from moorage.workspace.scripts import INTERPRETER

# These take their code, or settings that name code, from the folder that they start in.
_PROJECT_RUNNERS = re.compile(
    r"npm|pnpm|pnpx|yarn|bunx?|deno|tsx|ts-node|uv|poetry|pdm|pipenv|hatch|pixi|cargo|go|make|just|task|mvn|gradle"
    r"|bundle|composer|dotnet|mix|swift|mise|direnv|nix|docker-compose"
)
_CODE = re.compile(r"\.([cm]?[jt]sx?|py|sh|rb|pl|php|jar|dll|so|json|toml|ya?ml)$")
_PACKAGE_OPTIONS = ("--from", "--with", "--with-editable", "--spec", "--package", "-p")
_ELSEWHERE = ("--directory", "--project", "--prefix", "--dir", "--cwd", "--manifest-path", "-C")


async def place(sessions: LoadedSessions, launch: ServerLaunch, session_id: str) -> ServerLaunch:
    session = await sessions.open(session_id)
    if session.state.settings.mode == "full" or launch.definition.url:
        return launch
    guard = await session.guard()
    work = partial(asyncio.to_thread, choose_placement, launch, guard, session_id)
    return await session.once_a_turn(("mcp", launch.key, guard.mode), work)


async def enter(sessions: LoadedSessions, launch: ServerLaunch) -> ServerLaunch:
    """Add the command and environment that start the server in its sandbox, if it has one."""
    if launch.sandbox is None:
        return launch
    session = await sessions.open(session_id := launch.sandbox[0])
    guard, outer, command = await session.guard(), await session.environment(), list(launch.definition.command)
    environment = {**command_environment(launch.environment, guard), "PWD": launch.cwd, **launch.definition.env}
    spec, key = SandboxSpec(guard=guard, environment=environment, outer=outer), f"mcp-{launch.key[:16]}"
    made = await session.services.sandboxes.launch(session_id, spec, key, shlex.join(command))
    change_folder = ["/bin/sh", "-c", 'cd -- "$0" && exec "$@"', launch.cwd]
    return replace(launch, entered=([*made.prefix, *change_folder, *command], made.environment))


def choose_placement(launch: ServerLaunch, guard: Guard, session_id: str) -> ServerLaunch:
    """Return the launch with its sandbox chosen. It blocks."""
    chosen = launch.definition.sandbox
    if chosen is False:
        return launch
    changeable = changeable_folders(guard)
    if not (chosen or runs_workspace_code(launch, changeable)):
        return _without_workspace_code(launch, changeable)
    if guard.backend is None:
        raise ToolError(
            "it runs code that the agent can change, and there is no sandbox for it. To run it all the same, set "
            "`sandbox = false` in its settings"
        )
    return replace(launch, sandbox=(session_id, guard.mode == "read-only"))


def runs_workspace_code(launch: ServerLaunch, changeable: Sequence[Path]) -> bool:
    def is_inside(word: str) -> bool:
        path = Path(launch.cwd, word.removeprefix("file:"))
        places = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
        return any(place.is_relative_to(top) for place in places for top in changeable)

    definition = launch.definition
    if without_folders(definition.env, changeable) != definition.env:
        return True
    search = definition.env.get("PATH") or launch.environment.get("PATH", "")
    for form in _forms(list(definition.command)):
        found = form[0] if "/" in form[0] else shutil.which(form[0], path=search)
        if any(map(is_inside, [*([found] if found else []), *_sources(form, launch)])):
            return True
    return False


def _sources(form: list[str], launch: ServerLaunch) -> list[str]:
    """Return the files and folders that a command takes code from. "." is the folder that it starts in."""
    program, *words = [Path(form[0]).name, *form[1:]]
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    operands = [word for word in words if word and not word.startswith("-")]
    sources = [word for word in operands if _CODE.search(word) and "://" not in word and " " not in word]
    if _PROJECT_RUNNERS.fullmatch(program) or (program == "docker" and {"compose", "build"} & {*words}):
        return sources + ([value for option, value in pairwise(words) if option in _ELSEWHERE] or ["."])
    if not operands:
        return sources
    if program in ("npx", "uvx", "pipx"):
        packages = [operands[0], *(value for option, value in pairwise(words) if option in _PACKAGE_OPTIONS)]
        is_installed = program == "npx" and os.path.lexists(f"{launch.cwd}/node_modules/{_package(operands[0])}")
        is_wrapped = program == "npx" and Path(launch.definition.command[0]).name != "npx"  # so it gets no --prefix
        local = [name for name in packages if name.startswith((".", "/", "file:"))]
        return sources + local + ["."] * (is_installed or is_wrapped)
    if not INTERPRETER.fullmatch(program) or (program.endswith("sh") and re.fullmatch(r"-\w*c", words[0])):
        return sources
    if "-m" not in words[:3]:
        return [*sources, operands[0]]
    module = operands[0].partition(".")[0]
    return sources + [name for name in (module, f"{module}.py") if os.path.lexists(f"{launch.cwd}/{name}")]


def _forms(command: list[str]) -> list[list[str]]:
    """Return the command, and those inside it if it is a wrapper or a shell script."""
    return [form for form in command_forms(shlex.join(command)) if form[0] != "<"] or [command]


def _package(word: str) -> str:
    return word[0] + word[1:].partition("@")[0]


def _without_workspace_code(launch: ServerLaunch, changeable: Sequence[Path]) -> ServerLaunch:
    """The server still starts in the workspace, because many treat that folder as their project."""
    environment = without_folders(launch.environment, changeable)
    command = tuple(launch.definition.command)
    if any(form[0].startswith("python") and "-m" in form[:4] for form in _forms(list(command))):
        environment["PYTHONSAFEPATH"] = "1"
    if Path(command[0]).name == "npx":  # or it would use the workspace's node_modules and .npmrc
        command = (command[0], "--prefix=/", *command[1:])
    return replace(launch, definition=replace(launch.definition, command=command), environment=environment)
