"""Parses a session's hooks, from the configuration and from the settings of Claude Code, Codex and Gemini CLI."""

import contextlib
import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.connections import Connections
from moorage.config.loader import load_config, normalize_setting, parse_table
from moorage.config.other_agents import SetupItem, agent_folder, not_honoured, table_of
from moorage.config.project import project_file, project_folder
from moorage.core.errors import MoorageError
from moorage.core.rules import split_rule
from moorage.core.text import clean, one_line, suggestion
from moorage.features.hooks.api import HOOKS, HookTable
from moorage.features.hooks.files import HOOK_FILES, hook_files, hooks_by_file, read_hooks
from moorage.runtime.session_hooks import HookTables
from moorage.store.packing import digest
from moorage.store.projects import ProjectStore

MAX_HOOKS = 200

START, PROMPT, COMPACT, END = "SessionStart", "UserPromptSubmit", "PreCompact", "SessionEnd"
BEFORE, PERMISSION, AFTER, FAILURE = "PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure"
STOP, SUBAGENT_STOP, NOTIFICATION = "Stop", "SubagentStop", "Notification"
EVENTS = (START, PROMPT, BEFORE, PERMISSION, AFTER, FAILURE, NOTIFICATION, SUBAGENT_STOP, STOP, COMPACT, END)
DECIDING_EVENTS = (START, PROMPT, BEFORE, PERMISSION, SUBAGENT_STOP, STOP)  # their scripts bind the agent
GEMINI_EVENTS = {
    PROMPT: "BeforeAgent",
    BEFORE: "BeforeTool",
    AFTER: "AfterTool",
    STOP: "AfterAgent",
    COMPACT: "PreCompress",
}

_EVENTS = {name.lower(): event for event in EVENTS for name in (event, GEMINI_EVENTS.get(event, event))}
_SPELLINGS = {"if": "only_if", "async": "background", "timeout": "timeout_seconds"}
_LABELS = ("type", "name", "description", "statusmessage", "sequential", "hooks", "args")
_FROM_OTHER_AGENTS = "fromotheragents"


class _HookSource(Struct, frozen=True):
    """A file of hooks. Only a settings file may take a hook out of the sandbox."""

    path: str
    agent: str | None = None
    folder: str | None = None
    variables: Mapping[str, str] = {}
    is_settings: bool = True


class Hook(Struct, frozen=True, kw_only=True):
    event: str
    command: str
    table: HookTable
    pattern: re.Pattern[str]
    agent: str | None  # the folder of the agent that it was written for, such as .claude
    folder: str | None  # where it starts, if not in the workspace
    variables: Mapping[str, str]

    @property
    def key(self) -> str:
        """Equal for equal commands, so that a hook runs once however many files name it."""
        return short_hash(f"{self.event} {self.command}{''.join(self.variables.values())}", 10)

    def matches(self, names: Iterable[str]) -> bool:
        return any(map(self.pattern.search, names))


class HookSet:
    """A session's hooks, and warnings for the user by topic. Reading them blocks."""

    def __init__(self) -> None:
        self.hooks: list[Hook] = []
        self.problems: dict[str, str] = {}
        self.items: list[SetupItem] = []
        self.uses_claude = True

    @classmethod
    def read(cls, connections: Connections, cwd: Path, projects: ProjectStore) -> "HookSet":
        found, environment = cls(), connections.environment
        found._add_table(_HookSource(str(connections.file)), HOOKS.of(load_config(connections.file)))
        agents = HOOK_FILES if _uses_other_agents(HOOKS.of(connections.config)) else {}
        if connections.others.disables_hooks:
            agents = {agent: names for agent, names in agents.items() if agent != ".claude"}
        found.uses_claude = ".claude" in agents
        for agent, names in agents.items():
            for path in (f"{agent_folder(agent, environment)}/{name}" for name in names):
                found._add_file(_HookSource(path, agent), read_hooks(path).decode())
        found._add_project(connections, cwd, projects, agents)
        for plugin in connections.others.plugins if found.uses_claude else ():
            found._add_plugin(plugin)
        return found

    @classmethod
    def in_files(cls, hooks: Mapping[str, str], top: Path) -> "HookSet":
        """Parse the hooks that `hooks_by_file` returned."""
        found = cls()
        for name, content in hooks.items():
            found._add_file(_project_source(top / name), content)
        return found

    def with_tables(self, added: Iterable[HookTables], *, is_child: bool) -> "HookSet":
        """Return a copy with these hooks too. In a child agent, their `Stop` hooks are about its own end."""
        found = HookSet()
        found.hooks, found.problems = [*self.hooks], {**self.problems}
        for path, events, variables in added:
            source = _HookSource(path, ".claude", variables=variables, is_settings=False)
            if not isinstance(events, Mapping):
                found._report(path, f"The hooks in {path} are skipped: `hooks` is not a table.")
                continue
            for event, groups in events.items():
                found._add_table(source, {SUBAGENT_STOP if is_child and event == STOP else event: groups})
        return found

    def drop_those_of(self, engine: str) -> None:
        """An engine runs the hooks of its own settings. Those that tell the user about the session stay."""
        kept = (NOTIFICATION, STOP, SUBAGENT_STOP)
        self.hooks = [hook for hook in self.hooks if hook.agent != f".{engine}" or hook.event in kept]

    def of(self, event: str, names: Iterable[str] | None = None) -> list[Hook]:
        return once_each(self.all_of(event, names))

    def all_of(self, event: str, names: Iterable[str] | None) -> list[Hook]:
        return [hook for hook in self.hooks if hook.event == event and (names is None or hook.matches(names))]

    def _add_plugin(self, plugin: ClaudePlugin) -> None:
        source = _HookSource(plugin.root, ".claude", variables=plugin.variables, is_settings=False)
        for path in plugin.paths("hooks", "hooks/hooks.json"):
            self._add_file(replace(source, path=path), read_hooks(path).decode())
        for table in plugin.tables("hooks"):
            self._add_table(source, table_of(table, "hooks") or table)

    def _add_project(
        self, connections: Connections, cwd: Path, projects: ProjectStore, agents: Collection[str]
    ) -> None:
        top, own = project_folder(cwd), project_file(cwd, connections.file)
        trusted = projects.get(str(top)).hooks
        present = hooks_by_file(cwd, filter(None, [own, *(hook_files(cwd) if agents else ())]))
        for name in trusted | present:
            folder = (top / name).parent
            is_users = str(folder) == agent_folder(folder.name, connections.environment)
            if folder.parent in (top, cwd) and (folder.name == ".moorage" or (folder.name in agents and not is_users)):
                self._add_as_trusted(_project_source(top / name), trusted.get(name), present.get(name))
        for outer in projects.with_hooks_around(str(top)):
            if os.path.lexists(f"{outer}/.git"):  # warn, since the agent could run `git init` to escape them
                self._report(outer, f"The hooks of {outer} do not run here, since {top} is a repository of its own.")

    def _add_as_trusted(self, source: _HookSource, trusted: str | None, present: str | None) -> None:
        """Add the hooks as the user trusted them, whatever the file holds now, since the agent can edit it."""
        path = source.path
        if trusted:
            self._add_file(source, trusted)
            if present != trusted:
                fix = "Run `moorage trust` to use the new ones" if present else "`moorage trust --revoke` ends them"
                what = "have changed" if present else "are gone"
                self._report(path, f"The hooks in {path} {what}, and those that you trusted still run. {fix}.")
        elif present and source.agent:  # the session itself warns of an untrusted .moorage/config.toml
            if "problem" in msgspec.json.decode(present):
                self._add_file(source, present)
            else:
                waiting = HookSet()
                waiting._add_file(source, present)
                self.items += [replace(item, needs_trust=not item.problem) for item in waiting.items]
                self._warn(f"The hooks in {path} are not in use. Read them, and run `moorage trust` to use them.")

    def _add_file(self, source: _HookSource, content: str) -> None:
        if not content:
            return
        found = msgspec.json.decode(content)
        if isinstance(hooks := found.get("hooks"), dict):
            self._add_table(source, hooks)
        else:
            cause = found.get("problem", "`hooks` is not a table")
            self._report(source.path, f"The hooks in {source.path} are skipped: {cause}.")

    def _add_table(self, source: _HookSource, events: Mapping[str, Any]) -> None:
        switched_off = events["disabled"] if isinstance(events.get("disabled"), list) else []
        unknown = []
        for written, groups in events.items():
            if event := _EVENTS.get(normalize_setting(written)):
                for given in _flattened(groups):
                    if not (isinstance(given, dict) and given.get("name") in switched_off):
                        self._add_one(source, event, given)
            elif groups and _is_meant_as_event(written, groups, source.agent):
                unknown.append(one_line(written, 50))
        if unknown:
            close = suggestion(unknown[0], EVENTS) if source.agent is None else None
            hint = f"Did you mean {close}?" if close else "Moorage has no such event."
            self._report(source.path, f"The hooks for {', '.join(unknown[:40])} in {source.path} are skipped. {hint}")

    def _add_one(self, source: _HookSource, event: str, given: object) -> None:
        try:
            if len(self.hooks) >= MAX_HOOKS:
                raise MoorageError("invalid_config", f"there may be {MAX_HOOKS} hooks in all.")
            hook, unused = _parse_hook(event, given, source)
        except MoorageError as error:
            self._report(source.path, f"A {event} hook in {source.path} is skipped: {error.message}")
        else:
            self.hooks.append(hook)
            self.items.append(SetupItem(source.path, "hook", f"{event}: {one_line(hook.command, 60)}"))
            self.items += not_honoured(source.path, unused, f"a {event} hook")

    def _report(self, path: str, text: str) -> None:
        self.items.append(SetupItem(path, problem=clean(text)))
        self._warn(text)

    def _warn(self, text: str) -> None:
        self.problems[f"hooks {short_hash(text, 12)}"] = clean(text)


def once_each(hooks: Iterable[Hook]) -> list[Hook]:
    """Keep the first of the hooks that run the same command."""
    chosen: dict[str, Hook] = {}
    for hook in hooks:
        chosen.setdefault(hook.key, hook)
    return list(chosen.values())


def _project_source(path: Path) -> _HookSource:
    """Another agent starts in the folder that holds its settings, so its hooks name their scripts from there."""
    agent = path.parent.name
    return _HookSource(str(path)) if agent == ".moorage" else _HookSource(str(path), agent, str(path.parent.parent))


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


def _parse_hook(event: str, given: object, source: _HookSource) -> tuple[Hook, list[str]]:
    """Return the hook, and the settings that it has in vain."""
    agent = source.agent
    unused: list[str] = []
    if not isinstance(given, dict):
        raise MoorageError("invalid_config", "it must be a table with a `command`.")
    if (kind := str(given.get("type", "command")).lower()) != "command":
        raise MoorageError("invalid_config", f"its type is {kind[:50]}, and only commands are run.")
    settings = {
        _SPELLINGS.get(key.lower(), key): value for key, value in given.items() if normalize_setting(key) not in _LABELS
    }
    if agent:  # other agents keep adding settings, so an unknown one does not disable the hook
        known = set(HookTable.__struct_fields__) - (set() if source.is_settings else {"sandbox"})
        unused = [str(key) for key, value in settings.items() if value and key not in known]
        settings = {key: value for key, value in settings.items() if key in known and (value or value is False)}
    if agent == ".gemini" and "timeout_seconds" in settings:
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # `parse_table` names what is no number
            settings["timeout_seconds"] = float(settings["timeout_seconds"]) / 1000
    table = parse_table(HookTable, settings, f"hooks.{event}")
    if table.only_if and not split_rule(table.only_if):
        raise MoorageError("invalid_config", f'{table.only_if[:100]} is not a rule such as "Bash(git push*)".')
    command = table.command if isinstance(table.command, str) else shlex.join(table.command)
    if isinstance(arguments := given.get("args"), list):
        command = " ".join([command, *(_quoted(str(word)) for word in arguments)])
    if "\0" in command:
        raise MoorageError("invalid_config", "its command holds a NUL character.")
    hook = Hook(
        event=event,
        command=command,
        table=table,
        pattern=_pattern(table.matcher),
        agent=agent,
        folder=source.folder,
        variables=source.variables,
    )
    return hook, unused


def _quoted(word: str) -> str:
    return re.sub(r"\$\{(CLAUDE_\w+)}", r"""'"$\1"'""", shlex.quote(word))


def _pattern(matcher: str) -> re.Pattern[str]:
    """A list of names is exact. Anything else is a regular expression."""
    if re.fullmatch(r"[\w|, -]+", matcher):
        return re.compile("^({})$".format("|".join(re.findall(r"[\w-]+", matcher))), re.IGNORECASE)
    try:
        return re.compile("" if matcher == "*" else matcher, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise MoorageError("invalid_config", f"its matcher {matcher[:100]} is not a pattern ({error}).") from None
