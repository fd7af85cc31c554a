"""Finds the skills and commands of a folder. An inventory holds their text, so a turn sees one copy."""

# Paths are strings, as in runtime/sources.py.
# ruff: noqa: PTH110, PTH112, PTH116, PTH119, PTH122

import os
import re
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.claude_plugins import ClaudePlugin
from moorage.config.claude_rules import allow_rules
from moorage.config.other_agents import names_in, other_keys
from moorage.core.text import clean, normalize_key, one_line, parse_toml
from moorage.features.skills.api import SkillSettings, SkillStatus
from moorage.runtime.sources import Sources, is_within, read_text
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter

MAX_SKILLS = 2000
MAX_SEARCHED_FOLDERS = 5000
MAX_DEPTH = 4
MAX_NAME_CHARACTERS = 100
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_BODY_CHARACTERS = 50_000
STABLE_NS = 100_000_000  # a file younger than this could change again and keep its timestamps
BUILT_IN = "built-in"

_COMMAND_FOLDERS = {".codex": ("prompts",), ".opencode": ("commands", "command"), ".pi": ("prompts",)}
_KNOWN = """
    name description when-to-use argument-hint arguments disable-model-invocation user-invocable allowed-tools hooks
    model context agent subtask prompt license compatibility metadata version author tags
"""
_SPELLINGS = {normalize_key(key): key for key in _KNOWN.split()}
_RULE = r"[\w*-]+(?:\((?:[^()]|\([^()]*\))*\))?"


def command_folders(agent: str) -> tuple[str, ...]:
    return _COMMAND_FOLDERS.get(agent, ("commands",))


class Skill(Struct, frozen=True, kw_only=True):
    """A skill or a command. A command is a single file, and so has no `folder`."""

    name: str
    source: str
    alias: str = ""
    description: str = ""
    body: str = ""
    folder: str | None = None
    is_users: bool = False
    is_for_model: bool = True
    is_for_user: bool = True
    needs_trust: bool = False  # for its `allowed_tools` and `hooks`
    allowed_tools: tuple[str, ...] = ()
    hooks: Any = None
    model: str = ""
    agent: str | None = None  # it is meant for a child agent, of this preset if that is not empty
    variables: dict[str, str] = {}
    unused: tuple[str, ...] = ()  # the keys of its front matter that are not honoured
    argument_hint: str = ""
    argument_names: tuple[str, ...] = ()
    status: SkillStatus = "on"
    reason: str = ""

    @property
    def own_folders(self) -> list[str]:
        return list(filter(None, [self.folder, self.variables.get("CLAUDE_PLUGIN_ROOT")]))

    @property
    def is_usable(self) -> bool:
        return self.status in ("on", "pinned")


class Inventory(Struct, frozen=True):
    """The skills in order of precedence, and warnings for the user by topic."""

    skills: list[Skill]
    problems: dict[str, str]

    def find(self, name: str) -> Skill | None:
        name = name.strip().lstrip("/").lower()
        named = [skill for skill in self.skills if name in (skill.name.lower(), skill.alias.lower()) and name]
        return min(named, key=lambda skill: (skill.status == "skipped", skill.name.lower() != name), default=None)

    def for_model(self) -> list[Skill]:
        offered = (skill for skill in self.skills if skill.is_usable and skill.is_for_model)
        return sorted(offered, key=lambda skill: skill.status != "pinned")


class _SkillFile(Struct, frozen=True):
    path: str
    real: str
    name: str
    folder: str | None
    is_users: bool
    plugin_root: str = ""


class SkillLoader:
    """Parses a file again only when it has changed, but checks every time that it may be read."""

    def __init__(self) -> None:
        self._parsed: dict[_SkillFile, tuple[object, Skill]] = {}

    def inventory(self, sources: Sources, settings: SkillSettings) -> Inventory:
        problems: dict[str, str] = {}
        skills = []
        for found in _Search(sources, problems).find_all():
            try:
                is_for_agents = found.real.lower().endswith("/skill.md")
                sources.check(found.path, found.real, is_users=found.is_users, is_for_agents=is_for_agents)
                skills.append(_placed(self._skill(found), found, sources))
            except ToolError as problem:
                source, reason = clean(found.path), str(problem)
                skills.append(Skill(name=found.name, source=source, status="skipped", reason=reason))
                problems[f"skill {source}"] = f"The skill {sources.show(found.path)} is skipped: {reason}."
            if len(skills[-1].body) > MAX_BODY_CHARACTERS:
                problems[f"skill {skills[-1].source}"] = f"The skill {sources.show(found.path)}: {skills[-1].reason}."
        return Inventory(_with_statuses([*skills, *_built_in()], settings), problems)

    def _skill(self, found: _SkillFile) -> Skill:
        try:
            info = os.stat(found.real)
        except OSError:
            return _parse(read_text(found.real), found)
        version = (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)
        if (known := self._parsed.get(found)) and known[0] == version:
            return known[1]
        is_stable = time.time_ns() - info.st_ctime_ns > STABLE_NS
        skill = _parse(read_text(found.real), found)
        if len(self._parsed) > 2 * MAX_SKILLS:
            self._parsed.clear()
        self._parsed[found] = (version if is_stable else None, skill)
        return skill


class _Search:
    """Walks the skill folders. It visits each real folder and file once, so links and cycles are harmless."""

    def __init__(self, sources: Sources, problems: dict[str, str]) -> None:
        self._sources, self._problems = sources, problems
        self._seen: set[str] = set()
        self._folders = self._files = 0

    def find_all(self) -> Iterator[_SkillFile]:
        users = self._sources.user_folders
        levels = [*reversed(self._sources.levels), *self._sources.add_dirs]
        for homes in [*({agent: f"{level}/{agent}" for agent in users} for level in levels), users]:
            present = {agent: home for agent, home in homes.items() if os.path.isdir(home)}
            for agent, home in present.items():
                top = f"{home}/skills"
                yield from self._skills(top, os.path.realpath(top), 0, is_users=home == users[agent])
            for agent, home in present.items():
                for top in (f"{home}/{name}" for name in command_folders(agent)):
                    yield from self._commands(top, os.path.realpath(top), (), is_users=home == users[agent])
        for plugin in self._sources.plugins:
            yield from (replace(found, plugin_root=plugin.root) for found in self._in_plugin(plugin))

    def _in_plugin(self, plugin: ClaudePlugin) -> Iterator[_SkillFile]:
        for top in plugin.paths("skills", "skills"):
            yield from self._skills(top, os.path.realpath(top), 1, is_users=True)
        for top in plugin.paths("commands", "commands"):
            if top.endswith(".md"):
                yield _SkillFile(top, os.path.realpath(top), _name(os.path.basename(top)[:-3]), None, is_users=True)
            else:
                yield from self._commands(top, os.path.realpath(top), (), is_users=True)

    def _skills(self, path: str, real: str, depth: int, *, is_users: bool) -> Iterator[_SkillFile]:
        entries = self._entries(path, real) if depth <= MAX_DEPTH else []
        main = next((entry for entry in entries if entry.name.lower() == "skill.md"), None)
        if main and depth:
            yield from self._file(path, main, os.path.basename(path), real, is_users=is_users)
            return
        for entry in entries:
            if entry.is_symlink() and not os.path.exists(entry.path):
                yield from self._file(path, entry, entry.name, None, is_users=is_users)
            elif _is_folder(entry):
                yield from self._skills(f"{path}/{entry.name}", _real(entry), depth + 1, is_users=is_users)

    def _commands(self, path: str, real: str, above: tuple[str, ...], *, is_users: bool) -> Iterator[_SkillFile]:
        for entry in self._entries(path, real) if len(above) <= MAX_DEPTH else []:
            stem, suffix = os.path.splitext(entry.name)
            if _is_folder(entry):
                yield from self._commands(f"{path}/{entry.name}", _real(entry), (*above, entry.name), is_users=is_users)
            elif suffix.lower() in (".md", ".toml") and stem.lower() != "readme":
                yield from self._file(path, entry, ":".join([*above, stem]), None, is_users=is_users)

    def _entries(self, path: str, real: str) -> list[os.DirEntry[str]]:
        if real in self._seen or self._is_at_limit(path):
            return []
        self._seen.add(real)
        self._folders += 1
        try:
            with os.scandir(real) as entries:
                return sorted((entry for entry in entries if entry.name[0] != "."), key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            shown = self._sources.show(path)
            self._problems[f"skill {shown}"] = f"The skills in {shown} are skipped: {error.strerror}."
            return []

    def _file(
        self, parent: str, entry: os.DirEntry[str], name: str, folder: str | None, *, is_users: bool
    ) -> Iterator[_SkillFile]:
        path, real = f"{parent}/{entry.name}", _real(entry)
        if real not in self._seen and not self._is_at_limit(path):
            self._seen.add(real)
            self._files += 1
            yield _SkillFile(path, real, _name(name), folder, is_users)

    def _is_at_limit(self, path: str) -> bool:
        if is_at_limit := self._files >= MAX_SKILLS or self._folders >= MAX_SEARCHED_FOLDERS:
            limits = f"{MAX_SKILLS:,} skills or {MAX_SEARCHED_FOLDERS:,} folders"
            text = f"The search for skills stopped at {self._sources.show(path)}, at its limit of {limits}."
            self._problems.setdefault("too many skills", text)
        return is_at_limit


def _placed(skill: Skill, found: _SkillFile, sources: Sources) -> Skill:
    """Add what follows from where the file lies. A plugin's skill is named after its plugin."""
    for plugin in sources.plugins:
        if plugin.root == found.plugin_root:
            name = f"{_name(plugin.name)}:{skill.name}"
            return replace(skill, name=name, alias=skill.name.rpartition(":")[2], variables=plugin.variables)
    return (
        skill
        if not found.is_users or not is_within(found.real, sources.levels[:1])
        else replace(skill, needs_trust=True)
    )


def _real(entry: os.DirEntry[str]) -> str:
    return os.path.realpath(entry.path) if entry.is_symlink() else entry.path


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()


@cache
def _built_in() -> list[Skill]:
    folder = Path(__file__).with_name("builtin")
    files = [folder / name for name in names_in(str(folder))]
    return [_parse(file.read_text(), _SkillFile(BUILT_IN, BUILT_IN, file.stem, None, is_users=True)) for file in files]


def _with_statuses(skills: list[Skill], settings: SkillSettings) -> list[Skill]:
    """Apply the settings, and skip each skill whose name an earlier one has."""
    pinned, disabled = ({name.lower() for name in names} for names in (settings.pinned, settings.disabled))
    first: dict[str, Skill] = {}

    def with_status(skill: Skill) -> Skill:
        if skill.status == "skipped":
            return skill
        if (winner := first.setdefault(key := skill.name.lower(), skill)) is not skill:
            return replace(skill, status="skipped", reason=f"{winner.source} has the same name, and comes first")
        if key in disabled or not settings.enabled:
            return replace(skill, status="off")
        return replace(skill, status="pinned") if key in pinned else skill

    return [with_status(skill) for skill in skills]


def _parse(text: str, found: _SkillFile) -> Skill:
    given, body = _from_toml(text) if found.path.lower().endswith(".toml") else split_front_matter(text)
    settings = {_SPELLINGS.get(normalize_key(key), key): value for key, value in given.items()}
    written = " ".join(filter(None, (_text(settings.get(key)) for key in ("description", "when-to-use"))))
    if not (body or written):
        raise ToolError("it is empty")
    reason = "it has no `description`, so its first line is used" if found.folder and not written else ""
    if len(body) > MAX_BODY_CHARACTERS:
        reason = f"only its first {MAX_BODY_CHARACTERS:,} characters are used. Move the rest to files beside it"
        body = f"{body[:MAX_BODY_CHARACTERS]}\n[Cut off here: the skill is too long.]"
    hint, names = settings.get("argument-hint"), settings.get("arguments")
    is_manual = _is_on(settings.get("disable-model-invocation"))
    is_forked = settings.get("context") == "fork" or _is_on(settings.get("subtask"))
    allowed_tools = tuple(re.findall(_RULE, _text(settings.get("allowed-tools"))))
    unused = [*other_keys(settings, _KNOWN), *allow_rules(allowed_tools, ".")[1]]
    unused += ["agent"] if settings.get("agent") and not is_forked else []
    return Skill(
        name=(found.folder and _name(_text(settings.get("name")))) or found.name,
        alias=found.name.rpartition(":")[2],
        source=clean(found.path),
        description=one_line(written or body.partition("\n")[0].lstrip("# "), MAX_DESCRIPTION_CHARACTERS),
        body=body,
        folder=found.folder,
        is_users=found.is_users,
        is_for_model=bool(written or found.folder) and not is_manual,
        argument_hint=one_line(f"[{_text(hint)}]" if isinstance(hint, list) else _text(hint), MAX_NAME_CHARACTERS),
        argument_names=tuple(re.findall(r"[\w-]+", _text(names))),
        reason=reason,
        is_for_user=_is_on(settings.get("user-invocable", True)),
        needs_trust=not found.is_users,
        allowed_tools=allowed_tools,
        hooks=settings.get("hooks") or None,
        model=_text(settings.get("model")),
        agent=_text(settings.get("agent")) if is_forked else None,
        unused=tuple(unused),
    )


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "1")


def _from_toml(text: str) -> tuple[dict[str, Any], str]:
    """Parse a command in Gemini CLI's format."""
    try:
        settings = parse_toml(text)
    except ValueError as error:
        raise ToolError(f"it is not valid TOML ({error})") from None
    if not isinstance(prompt := settings.get("prompt"), str):
        raise ToolError('it has no prompt. Add `prompt = "…"`')
    return settings, prompt.strip()


def _text(value: object) -> str:
    """Turn a value back into text. What YAML parsed as a list or a table was often meant as words."""
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, dict):
        return " ".join(f"{key}: {_text(item)}" for key, item in value.items())
    return value if isinstance(value, str) else ""


def _name(written: str) -> str:
    """Make a name that can be typed after a slash."""
    return re.sub(r"[^\w:.-]+", "-", clean(written)).strip("-")[:MAX_NAME_CHARACTERS]
