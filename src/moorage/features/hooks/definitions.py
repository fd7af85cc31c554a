"""Parses a session's hooks, from the configuration and from the settings of Claude Code, Codex and Gemini CLI."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from moorage.config.endpoint import Connections
from moorage.config.loader import load_config, normalize_setting, parse_table
from moorage.config.other_agents import agent_folder
from moorage.config.project import project_file, project_folder
from moorage.core.errors import MoorageError
from moorage.core.rules import split_rule
from moorage.core.text import clean, one_line, suggestion
from moorage.features.hooks.api import HOOKS, HookTable
from moorage.features.hooks.files import HOOK_FILES, hook_files, hooks_by_file, read_hooks
from moorage.store.packing import digest
from moorage.store.projects import Projects

MAX_HOOKS = 200

BEFORE, AFTER, STOP, NOTIFICATION = EVENTS = ("PreToolUse", "PostToolUse", "Stop", "Notification")
GEMINI_EVENTS = {BEFORE: "BeforeTool", AFTER: "AfterTool", STOP: "AfterAgent", NOTIFICATION: "Notification"}

_EVENTS = {name.lower(): event for event, theirs in GEMINI_EVENTS.items() for name in (event, theirs)}
_SPELLINGS = {"if": "only_if", "async": "background", "timeout": "timeout_seconds"}
_LABELS = ("type", "name", "description", "statusmessage", "sequential", "hooks", "args")
_FROM_OTHER_AGENTS = "fromotheragents"


class Hook(Struct, frozen=True, kw_only=True):
    event: str
    command: str
    table: HookTable
    pattern: re.Pattern[str]
    is_gemini: bool

    @property
    def key(self) -> str:
        """Equal for equal commands, so that a hook runs once however many files name it."""
        return short_hash(f"{self.event} {self.command}", 10)

    def matches(self, names: Iterable[str]) -> bool:
        return any(map(self.pattern.search, names))


class HookSet:
    """A session's hooks, and warnings for the user by topic. Reading them blocks."""

    def __init__(self) -> None:
        self.hooks: list[Hook] = []
        self.problems: dict[str, str] = {}

    @classmethod
    def read(cls, connections: Connections, cwd: Path, projects: Projects) -> "HookSet":
        found, environment = cls(), connections.environment
        found._add_table("config.toml", HOOKS.of(load_config(connections.file)))
        agents = HOOK_FILES if _uses_other_agents(HOOKS.of(connections.config)) else {}
        for agent, names in agents.items():
            for path in (f"{agent_folder(agent, environment)}/{name}" for name in names):
                found._add_file(path, read_hooks(path).decode(), agent)
        found._add_project(connections, cwd, projects, agents)
        return found

    @classmethod
    def in_files(cls, hooks: Mapping[str, str]) -> "HookSet":
        """Parse the hooks that `hooks_by_file` returned."""
        found = cls()
        for name, content in hooks.items():
            agent = Path(name).parent.name
            found._add_file(name, content, None if agent == ".moorage" else agent)
        return found

    def of(self, event: str, names: Iterable[str] | None = None) -> list[Hook]:
        return [hook for hook in self.hooks if hook.event == event and (names is None or hook.matches(names))]

    def _add_project(self, connections: Connections, cwd: Path, projects: Projects, agents: Collection[str]) -> None:
        top, own = project_folder(cwd), project_file(cwd, connections.file)
        trusted = projects.get(str(top)).hooks
        present = hooks_by_file(cwd, filter(None, [own, *(hook_files(cwd) if agents else ())]))
        for name in trusted | present:
            folder = (top / name).parent
            is_users = str(folder) == agent_folder(folder.name, connections.environment)
            if folder.name == ".moorage" and folder.parent in (top, cwd):
                self._add_as_trusted(str(top / name), trusted.get(name), present.get(name), None)
            elif folder.name in agents and not is_users:
                self._add_as_trusted(str(top / name), trusted.get(name), present.get(name), folder.name)
        for outer in projects.with_hooks_around(str(top)):
            if os.path.lexists(f"{outer}/.git"):  # warn, since the agent could run `git init` to escape them
                self._report(f"The hooks of {outer} do not run here, since {top} is a repository of its own.")

    def _add_as_trusted(self, path: str, trusted: str | None, present: str | None, agent: str | None) -> None:
        """Add the hooks as the user trusted them, whatever the file holds now, since the agent can edit it."""
        if trusted:
            self._add_file(path, trusted, agent)
            if present != trusted:
                fix = "Run `moorage trust` to use the new ones" if present else "`moorage trust --revoke` ends them"
                what = "have changed" if present else "are gone"
                self._report(f"The hooks in {path} {what}, and those that you trusted still run. {fix}.")
        elif present and agent:  # the session itself warns of an untrusted .moorage/config.toml
            if "problem" in msgspec.json.decode(present):
                self._add_file(path, present, agent)
            else:
                self._report(f"The hooks in {path} are not in use. Read them, and run `moorage trust` to use them.")

    def _add_file(self, path: str, content: str, agent: str | None) -> None:
        if not content:
            return
        found = msgspec.json.decode(content)
        if isinstance(hooks := found.get("hooks"), dict):
            self._add_table(path, hooks, agent)
        else:
            self._report(f"The hooks in {path} are skipped: {found.get('problem', '`hooks` is not a table')}.")

    def _add_table(self, source: str, events: Mapping[str, Any], agent: str | None = None) -> None:
        switched_off = events["disabled"] if isinstance(events.get("disabled"), list) else []
        unknown = []
        for written, groups in events.items():
            if event := _EVENTS.get(normalize_setting(written)):
                for given in _flattened(groups):
                    if not (isinstance(given, dict) and given.get("name") in switched_off):
                        self._add_one(source, event, given, agent)
            elif groups and _is_meant_as_event(written, groups, agent):
                unknown.append(one_line(written, 50))
        if unknown:
            close = suggestion(unknown[0], EVENTS) if agent is None else None
            hint = f"Did you mean {close}?" if close else f"Moorage runs those for {', '.join(EVENTS)}."
            self._report(f"The hooks for {', '.join(unknown[:40])} in {source} are skipped. {hint}")

    def _add_one(self, source: str, event: str, given: object, agent: str | None) -> None:
        try:
            if len(self.hooks) >= MAX_HOOKS:
                raise MoorageError("invalid_config", f"there may be {MAX_HOOKS} hooks in all.")
            self.hooks.append(_parse_hook(event, given, agent))
        except MoorageError as error:
            self._report(f"A {event} hook in {source} is skipped: {error.message}")

    def _report(self, text: str) -> None:
        self.problems[f"hooks {short_hash(text, 12)}"] = clean(text)


def short_hash(text: str, digits: int) -> str:
    return digest(clean(text).encode())[:digits]


def _uses_other_agents(table: Mapping[str, Any]) -> bool:
    return not any(
        normalize_setting(name) == _FROM_OTHER_AGENTS and str(given).lower() == "false" for name, given in table.items()
    )


def _is_meant_as_event(key: str, value: object, agent: str | None) -> bool:
    """Other agents keep settings of their own beside the events."""
    return (key[:1].isupper() and isinstance(value, list)) if agent else normalize_setting(key) != _FROM_OTHER_AGENTS


def _flattened(groups: object) -> Iterable[object]:
    """Other agents put several commands under one matcher."""
    for group in groups if isinstance(groups, list) else [groups]:
        inner = group.get("hooks") if isinstance(group, dict) else None
        if isinstance(group, dict) and isinstance(inner, list):
            yield from (group | item if isinstance(item, dict) else item for item in inner)
        else:
            yield {"command": group} if isinstance(group, str) else group


def _parse_hook(event: str, given: object, agent: str | None) -> Hook:
    if not isinstance(given, dict):
        raise MoorageError("invalid_config", "it must be a table with a `command`.")
    if (kind := str(given.get("type", "command")).lower()) != "command":
        raise MoorageError("invalid_config", f"its type is {kind[:50]}, and only commands are run.")
    settings = {
        _SPELLINGS.get(key.lower(), key): value for key, value in given.items() if normalize_setting(key) not in _LABELS
    }
    if agent:  # other agents keep adding settings, so unknown ones are ignored
        known = {key: value for key, value in settings.items() if key in HookTable.__struct_fields__}
        settings = {key: value for key, value in known.items() if value or value is False}
    if agent == ".gemini" and isinstance(milliseconds := settings.get("timeout_seconds"), int | float):
        settings["timeout_seconds"] = milliseconds / 1000
    table = parse_table(HookTable, settings, f"hooks.{event}")
    if table.only_if and not split_rule(table.only_if):
        raise MoorageError("invalid_config", f'{table.only_if[:100]} is not a rule such as "Bash(git push*)".')
    command = table.command if isinstance(table.command, str) else shlex.join(table.command)
    if isinstance(arguments := given.get("args"), list):
        command = " ".join([command, *(_quoted(str(word)) for word in arguments)])
    if "\0" in command:
        raise MoorageError("invalid_config", "its command holds a NUL character.")
    return Hook(
        event=event, command=command, table=table, pattern=_pattern(table.matcher), is_gemini=agent == ".gemini"
    )


def _quoted(word: str) -> str:
    return shlex.quote(word).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")


def _pattern(matcher: str) -> re.Pattern[str]:
    """A list of names is exact. Anything else is a regular expression."""
    if re.fullmatch(r"[\w|, -]+", matcher):
        return re.compile("^({})$".format("|".join(re.findall(r"[\w-]+", matcher))), re.IGNORECASE)
    try:
        return re.compile("" if matcher == "*" else matcher, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise MoorageError("invalid_config", f"its matcher {matcher[:100]} is not a pattern ({error}).") from None
