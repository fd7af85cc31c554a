"""Gives a package install the user's logins for private registries, after an approval. Its output masks them."""

import asyncio

from msgspec.structs import replace

from moorage.core.credentials import without_secret
from moorage.core.rules import Subject
from moorage.tools.base import CallContext
from moorage.tools.command_environment import withheld
from moorage.tools.launcher import CommandIntent
from moorage.workspace.sandbox.packages import installers_in

_VARIABLES = {"python": ("PIP_", "UV_"), "node": ("NPM_", "YARN_", "PNPM_"), "rust": ("CARGO_",), "go": ("GOPROXY",)}


async def with_logins(command: str, intent: CommandIntent, call: CallContext) -> CommandIntent:
    """Add the approved logins to the intent. If one is refused the install still runs, as it may not need it."""
    guard, environment = call.guard, call.environment
    files = [file for file in guard.package_settings if file.servers and str(file.path) not in intent.logins]
    mirrors = [name for name in withheld(environment, guard, intent.passed) if without_secret(name, environment[name])]
    if guard.mode == "read-only" or not (files or mirrors):
        return intent
    tools = await asyncio.to_thread(installers_in, command)

    async def is_allowed(subject: Subject, reason: str) -> bool:
        if guard.rules.denying([subject]):
            return False
        is_granted = guard.rules.allows(subject) and not guard.rules.asking([subject])
        return is_granted or await call.ask_midway(subject, f"{reason} The install can read it, and it stays masked.")

    for file in (file for file in files if file.tool in tools):
        reason = f"An install wants to reach {', '.join(file.servers)}, with your login from {file.path}."
        if await is_allowed(Subject("Login", str(file.path)), reason):
            intent = replace(intent, logins=(*intent.logins, str(file.path)), passed=(*intent.passed, *file.variables))
    prefixes = tuple(start for tool in tools for start in _VARIABLES.get(tool, ()))
    for name in (name for name in mirrors if name.upper().startswith(prefixes)):
        if await is_allowed(Subject("Env", name), f"An install wants your login for the registry in {name}."):
            intent = replace(intent, passed=(*intent.passed, name))
    return intent
