"""Reads instruction files and their imports. Each real file is read once, and duplicate texts are dropped."""

# Paths are strings, as in runtime/sources.py.
# ruff: noqa: PTH112, PTH118, PTH120

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct

from moorage.config.other_agents import SetupItem, names_in
from moorage.core.text import clean, one_line
from moorage.runtime.sources import Sources, is_within, markdown_below
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter

MAX_FILE_CHARACTERS = 64_000
MAX_TOTAL_CHARACTERS = 128_000
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 200  # tried for each file

NAMES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md", "CLAUDE.local.md")

_EDITOR_RULES = {".cursor/rules": (".mdc", ".md"), ".github/instructions": (".instructions.md",)}
_MANUAL = (".mdc", ".instructions.md")  # with no front matter, these apply only when someone attaches them
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s@])+)")


class PathRule(Struct, frozen=True):
    """A file that applies once a path below `base` that matches one of its `patterns` is touched."""

    path: str
    is_users: bool
    base: str
    patterns: tuple[str, ...]

    def covers(self, touched: str) -> bool:
        from wcmatch import glob

        if not is_within(touched, [self.base]):
            return False
        try:
            flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.MATCHBASE
            return glob.globmatch(os.path.relpath(touched, self.base), self.patterns, flags=flags)
        except Exception:  # wcmatch has no public type for a pattern that expands too far
            return False


class InstructionReader:
    """Reads the files for one turn. Each method returns the text of the files that are new to it, by path."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.problems: dict[str, str] = {}
        self.rules: list[PathRule] = []
        self.manual: list[str] = []  # rules that say nothing of when they apply
        self._seen: set[str] = set()
        self._texts: set[str] = set()
        self._folders: set[str] = set()
        self._room = MAX_TOTAL_CHARACTERS

    def read_initial(self) -> dict[str, str]:
        """Read the user's files, and then the project's from its top down to the workspace."""
        sources = self.sources
        found: dict[str, str] = {}
        for agent, folder in sources.user_folders.items():
            found |= self._well_known(folder, is_users=True, any_case=True)
            if agent == ".claude":
                found |= self._rules(f"{folder}/rules", sources.levels[0], is_users=True)
        for level in (*sources.levels, *sources.add_dirs):
            found |= self._folder(level)
        return found

    def read_for_path(self, path: str) -> dict[str, str]:
        """Read the files of each folder on the way down to this path, and the rules that cover it."""
        path = os.path.realpath(path)
        found: dict[str, str] = {}
        for top in (self.sources.levels[0], *self.sources.add_dirs):
            folder = top
            for name in os.path.relpath(path, top).split("/") if is_within(path, [top]) else ():
                if name == "node_modules" or not os.path.isdir(folder := os.path.normpath(f"{folder}/{name}")):
                    break
                found |= self._folder(folder)
        for rule in self.rules:
            if rule.covers(path):
                found |= self._read(rule.path, is_users=rule.is_users)
        return found

    def reread(self, path: str) -> dict[str, str]:
        """Read the current text of a file that `read_for_path` returned in an earlier turn."""
        is_users = any(rule.is_users and rule.path == path for rule in self.rules)
        return self._read(path, is_users=is_users) if os.path.lexists(path) else {}

    def setup_items(self, initial: Iterable[str]) -> list[SetupItem]:
        """Describe the files that `read_initial` returned, and the others that it came across."""
        paths = map(clean, [*initial, *(rule.path for rule in self.rules)])
        items = [SetupItem(path, "instruction file", path.rpartition("/")[2]) for path in paths]
        manual = "It says nothing of when it applies, so the model gets it only if you name it."
        items += [SetupItem(clean(path), problem=manual) for path in self.manual]
        return items + [SetupItem(topic.partition(" ")[2], problem=text) for topic, text in self.problems.items()]

    def _folder(self, folder: str) -> dict[str, str]:
        if folder in self._folders:
            return {}
        self._folders.add(folder)
        # Further down, an `agents.md` is more likely a page about agents.
        found = self._well_known(folder, is_users=False, any_case=folder == self.sources.levels[0])
        if os.path.isdir(claude := f"{folder}/.claude"):
            found |= self._well_known(claude, is_users=False, any_case=False)
            found |= self._rules(f"{claude}/rules", folder, is_users=False)
        return found | self._of_editors(folder)

    def _of_editors(self, folder: str) -> dict[str, str]:
        """Read the instructions that were written for Cursor and for Copilot."""
        found: dict[str, str] = {}
        for path in (f"{folder}/.cursorrules", f"{folder}/.github/copilot-instructions.md"):
            if os.path.lexists(path):
                found |= self._read(path, is_users=False)
        for rules, suffixes in _EDITOR_RULES.items():
            for path in markdown_below(f"{folder}/{rules}", suffixes) if os.path.isdir(f"{folder}/{rules}") else ():
                found |= self._editor_rule(path, folder)
        return found

    def _editor_rule(self, path: str, base: str) -> dict[str, str]:
        """Such a rule holds always only if it says so. With a description alone, the model chooses when to read it."""
        if (settings := self._front_matter(path, is_users=False)) is None:
            return {}
        patterns = _patterns(settings.get("globs") or settings.get("applyto"))
        if (
            settings.get("alwaysapply") is True
            or {"**", "**/*"} & {*patterns}
            or not (settings or path.endswith(_MANUAL))
        ):
            return self._read(path, is_users=False)
        if patterns:
            self.rules.append(PathRule(path, is_users=False, base=base, patterns=patterns))
            return {}
        if not (description := settings.get("description")):
            self.manual.append(path)
            return {}
        return {path: f"Read {self.sources.show(path)} first if this fits the job: {one_line(str(description), 300)}"}

    def _front_matter(self, path: str, *, is_users: bool) -> dict[str, Any] | None:
        try:
            return split_front_matter(self.sources.read(path, is_users=is_users))[0]
        except ToolError as problem:
            self._report(path, f"is skipped: {problem}")
            return None

    def _well_known(self, folder: str, *, is_users: bool, any_case: bool) -> dict[str, str]:
        if any_case:
            listed = [name for name in names_in(folder) if name[-3:].lower() == ".md"]
            names = [name for wanted in NAMES for name in listed if name.lower() == wanted.lower()]
        else:
            names = [name for name in NAMES if os.path.lexists(f"{folder}/{name}")]
        found: dict[str, str] = {}
        for name in names:
            is_overridden = name.lower() == "agents.md" and found  # only its override comes before it
            if not is_overridden:
                found |= self._read(f"{folder}/{name}", is_users=is_users)
        return found

    def _rules(self, folder: str, base: str, *, is_users: bool) -> dict[str, str]:
        found: dict[str, str] = {}
        for path in markdown_below(folder):
            if (settings := self._front_matter(path, is_users=is_users)) is None:
                continue
            if patterns := _patterns(settings.get("paths") or settings.get("globs")):
                self.rules.append(PathRule(path, is_users, base, patterns))
            else:
                found |= self._read(path, is_users=is_users)
        return found

    def _read(self, path: str, *, is_users: bool) -> dict[str, str]:
        blocks = list(self._blocks(path, 0, is_users=is_users))
        return {path: "\n\n".join(blocks)} if blocks else {}

    def _blocks(self, path: str, depth: int, *, is_users: bool) -> Iterator[str]:
        if (real := os.path.realpath(path)) in self._seen:
            return
        try:
            if depth > MAX_IMPORT_DEPTH:
                raise ToolError(f"imports go at most {MAX_IMPORT_DEPTH} deep")
            if self._room <= 0:
                raise ToolError(f"the instructions have reached their limit of {MAX_TOTAL_CHARACTERS:,} characters")
            text = self.sources.read(path, is_users=is_users).strip()
        except ToolError as problem:
            self._report(path, f"is {'not imported' if depth else 'skipped'}: {problem}")
            return
        self._seen.add(real)
        imports = self._imports(text[:MAX_FILE_CHARACTERS], path, real)
        own_text = _IMPORT.sub("", text).strip() if imports else text
        if own_text and text not in self._texts:
            self._texts.add(text)
            yield f'<instructions file="{self.sources.show(path)}">\n{self._truncated(text, path)}\n</instructions>'
        for imported in imports:
            # A project's file is untrusted, even when one of the user's files imports it.
            is_projects = is_within(imported, self.sources.levels[:1]) and not is_within(path, self.sources.levels[:1])
            yield from self._blocks(imported, depth + 1, is_users=is_users and not is_projects)

    def _truncated(self, text: str, path: str) -> str:
        limit = min(MAX_FILE_CHARACTERS, self._room)
        self._room -= min(len(text), limit)
        if len(text) <= limit:
            return text
        self._report(path, f"is truncated: only its first {limit:,} characters are used. Shorten it")
        return f"{text[:limit]}\n[Truncated here: the file is too long. Read the rest if you need it.]"

    def _imports(self, text: str, path: str, real: str) -> list[str]:
        """Only a word that names a file is an import, so `@param` and `@scope/package` stay prose."""
        found = []
        for word in islice(dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text))), MAX_IMPORTS):
            written = word.replace("\\ ", " ").partition("#")[0].rstrip(".,;:!?)*\"'")
            written = self.sources.home + written[1:] if written.startswith("~/") else written
            choices = [os.path.normpath(os.path.join(os.path.dirname(file), written)) for file in (real, path)]
            if existing := next(filter(os.path.isfile, choices), None):
                found.append(existing)
            elif written.lower().endswith(".md") and ".local." not in written and not word.startswith("~"):
                self._report(choices[1], f"is not imported by {self.sources.show(path)}: there is no such file")
        return found

    def _report(self, path: str, what: str) -> None:
        self.problems[f"instructions {clean(path)}"] = f"{self.sources.show(path)} {what}."


def _patterns(given: object) -> tuple[str, ...]:
    listed: Sequence[object] = given if isinstance(given, list) else [given]
    # A comma within braces belongs to its pattern.
    parts = (part for item in listed if isinstance(item, str) for part in re.findall(r"(?:\{[^{}]*}|[^,])+", item))
    return tuple(filter(None, (part.strip(" \"'[]").removeprefix("- ").removeprefix("./") for part in parts)))
