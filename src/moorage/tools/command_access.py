"""Works out the access that a shell command needs, in the terms that permission modes and rules judge."""

import asyncio
import contextlib
import re
from pathlib import Path

from moorage.core.jobs import Job
from moorage.core.permissions import Access
from moorage.core.rules import Subject
from moorage.tools.guard import Guard
from moorage.workspace.commands import command_forms, simple_commands
from moorage.workspace.errors import ToolError
from moorage.workspace.proposals import propose_rule
from moorage.workspace.repository import configured_folders
from moorage.workspace.shell import read_only_commands

NETWORK, UNSANDBOXED = "network", "unsandboxed"
MOUNTED_OVER = ("/", "/dev", "/proc", "/run", "/tmp")  # granting one would hide the sandbox's own mount
MAX_CHECKED_WORDS = 500

_ADDS_HOOKS = re.compile(
    r"((npx|uvx|bunx) )?((pre.commit|prek|lefthook) (install|uninstall)\b|husky( init| install|$))"
)
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")


def granted_variables(needs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(found[1] for need in needs if (found := _VARIABLE.fullmatch(need)))


def granted_paths(needs: tuple[str, ...], guard: Guard) -> tuple[list[Path], list[Path]]:
    """Return the folders that a command asks to write to, and the settings files whose logins it asks for."""
    named = [need for need in needs if need not in (NETWORK, UNSANDBOXED) and not _VARIABLE.fullmatch(need)]
    paths = list(map(guard.scope.resolve, named))
    for path in paths:
        if str(path) in MOUNTED_OVER:
            raise ToolError(f"all of {path} cannot be opened. In `needs`, name a folder within it, or {UNSANDBOXED!r}")
        if not path.exists():
            raise ToolError(
                f"{path} does not exist. In `needs`, name a folder that does, {NETWORK!r} or {UNSANDBOXED!r}"
            )
    logins = {file.path for file in guard.package_settings if file.has_logins}
    return [path for path in paths if path not in logins], [path for path in paths if path in logins]


async def hooks_needed(command: str, guard: Guard) -> tuple[str, ...]:
    """Return the git hooks folder if the command is known to install hooks, so that it asks before it fails."""

    def find() -> tuple[str, ...]:
        forms = (form[2:] if form[1:2] in (["run"], ["exec"], ["-m"]) else form for form in command_forms(command))
        is_adding = any(_ADDS_HOOKS.match(" ".join(form)) for form in forms)
        return tuple(map(str, _hook_folders(guard)[:1])) if is_adding else ()

    return await asyncio.to_thread(find) if re.search("pre.commit|prek|lefthook|husky", command) else ()


def _hook_folders(guard: Guard) -> list[Path]:
    folders = [folder / "hooks" for folder in configured_folders(guard.scope.folders, guard.scope.nested)]
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
    return folders


def access_of(command: str, needs: tuple[str, ...], reason: str, guard: Guard) -> Access:
    touches = _touched_subjects(command, guard) if guard.rules.has_restrictions else ()
    if guard.mode == "full":
        return Access("command", touches=touches)
    if (needs and guard.backend) or granted_variables(needs):
        return _access_beyond(command, needs, reason, guard, touches)
    if (commands := read_only_commands(command)) is not None:
        beyond = None if guard.backend else guard.scope.beyond_for_commands(commands)
        return Access("read", beyond=beyond, touches=touches)
    if guard.backend and guard.mode == "auto":
        return Access("command", touches=touches)
    unsandboxed = None if guard.backend else guard.no_sandbox
    parts = _subjects_to_allow(command, guard)
    is_plain = simple_commands(command) is not None
    proposed = dict.fromkeys(propose_rule(part.text) for part in parts if is_plain and not guard.rules.allows(part))
    return Access("command", unsandboxed=unsandboxed, touches=touches, needs=tuple(parts), proposed=tuple(proposed))


def _access_beyond(
    command: str, needs: tuple[str, ...], reason: str, guard: Guard, touches: tuple[Subject, ...]
) -> Access:
    """Return the access of a command that asks for more than the sandbox gives."""
    paths, logins = granted_paths(needs, guard)
    whole = command.strip()
    hooks = _hook_folders(guard)
    requests = [f"write to {path}{', whose scripts your own git will run' * (path in hooks)}" for path in paths]
    requests += [f"use the logins in {path}" for path in logins]
    requests += ["use the whole network"] if NETWORK in needs else []
    if UNSANDBOXED in needs:
        requests = ["run with no sandbox"]
    variables = granted_variables(needs)
    request = " and ".join([*requests, *(f"have the secret variable {name}" for name in variables)])
    subjects = [*(Subject("Writable", str(path)) for path in paths), *(Subject("Env", name) for name in variables)]
    subjects += [Subject("Login", str(path)) for path in logins]
    if NETWORK in needs or UNSANDBOXED in needs:
        leaving = Subject("Unsandboxed", whole)
        asked = [leaving] if UNSANDBOXED in needs else _unless_allowed(leaving, Subject("Online", whole), guard)
        subjects = [*asked, *subjects] or [leaving]  # empty needs would ask despite the rule
        touches = (*touches, leaving, Subject("Online", whole))
    elif guard.mode != "auto" or not guard.backend:  # the command would need an approval even without the folders
        subjects += _subjects_to_allow(command, guard) or [Subject("Bash", whole)]
    bars = (guard.scope.barred(path, writing=True) for path in paths if path not in hooks)
    return Access(
        "command",
        beyond=f"It asks to {request}. The model's reason: {reason or 'none given'}",
        barred=next(filter(None, bars), None),
        touches=touches,
        needs=tuple(subjects),
    )


def stdin_access(job: Job, text: str, guard: Guard) -> Access:
    """Return the access for input to a job. It may be any language, so `Bash` rules can deny it but never allow it."""
    script = re.sub(r"[\0-\x08\x0b-\x1f]", "\n", text)
    touches = _touched_subjects(script, guard) if guard.rules.has_restrictions else ()
    typing = Subject("WriteStdin", job.command.strip())
    if not job.is_confined:
        leaving = Subject("Unsandboxed", typing.text)
        needs = (typing, *_unless_allowed(leaving, Subject("Unsandboxed", f"# job {job.id}"), guard))
        beyond = "That job is not confined to the sandbox."
        return Access("command", beyond=beyond, touches=(*touches, leaving), needs=needs)
    can_write = guard.mode == "read-only" and job.mode != "read-only"
    return Access("command", beyond="That job can write." if can_write else None, touches=touches, needs=(typing,))


def _unless_allowed(leaving: Subject, narrower: Subject, guard: Guard) -> list[Subject]:
    """Require `narrower` unless a rule allows `leaving` the sandbox. Approving the former must not grant the latter."""
    return [] if guard.rules.allows(leaving) else [narrower]


def _subjects_to_allow(command: str, guard: Guard) -> list[Subject]:
    """Return the script's simple commands that do more than read. A more complex script has no such parts."""
    whole = Subject("Bash", command.strip())
    if (parts := simple_commands(command)) is None:  # only a rule that names this very text will do
        return [whole] if whole.as_rule() in guard.rules.allow else []

    def is_harmless(part: str) -> bool:
        commands = read_only_commands(part)
        return commands is not None and bool(guard.backend or not guard.scope.beyond_for_commands(commands))

    return [Subject("Bash", part) for part in parts if not is_harmless(part)] or [whole]


def _touched_subjects(command: str, guard: Guard) -> tuple[Subject, ...]:
    forms = list(command_forms(command))
    words = list({word.rpartition("=")[2]: None for form in forms for word in form[1:] if "\n" not in word})
    files = [path for word in words[:MAX_CHECKED_WORDS] for path in guard.scope.named(word, guard.scope.cwd)]
    return (*(Subject("Bash", " ".join(form)) for form in forms), *(Subject("Read", str(path)) for path in files))
