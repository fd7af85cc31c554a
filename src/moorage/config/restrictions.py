"""Reads deny and ask rules from a project's own files and from those of other agents. They need no trust.

Each agent's rules are translated into ours. A restriction that cannot be translated is reported to the user as a
problem. Everything here blocks.
"""

import ast
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, product
from pathlib import Path
from typing import Any, Literal, get_args

from moorage.config.claude_rules import NO_SUCH_TOOL, tool_of, translate_rule
from moorage.config.loader import MAX_CONFIG_BYTES, decode_text, normalize_setting
from moorage.config.opencode_rules import FILE_NAMES, SYSTEM_FOLDERS, opencode_rules
from moorage.config.other_agents import (
    SetupItem,
    agent_folder,
    entry_of,
    names_in,
    table_of,
    texts_of,
    without_comments,
)
from moorage.config.project import ProjectFile, main_checkout, project_folder
from moorage.core.rules import EXTERNAL_PREFIX, escape_pattern, separate_rules, split_rule
from moorage.core.text import clean, one_line, parse_json, parse_toml

MAX_RULES = 2000  # of each kind
MAX_EXPANDED_CHARACTERS = 4 << 20  # the total length of one file's rules, once its alternatives are expanded
MAX_FILES_IN_A_FOLDER = 50
MAX_NAMED = 10  # how many rules one problem names

Kind = Literal["deny", "ask"]

_RESTRICTING = re.compile(r"(?i)permission|deny|denied|exclude|core|decision|forbidden|prompt|tools")
MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")
_CLAUDE_GRANTS = ("allow", "additionalDirectories", "defaultMode")
_GEMINI_TOOLS = {
    **dict.fromkeys(("run_shell_command", "shelltool"), "Bash"),
    **dict.fromkeys(("write_file", "replace", "writefiletool", "edittool"), "Edit"),
    **dict.fromkeys(("read_file", "readfiletool"), "Read"),
    **dict.fromkeys(("web_fetch", "webfetchtool"), "WebFetch"),
    **dict.fromkeys(("google_web_search", "websearchtool"), "WebSearch"),
}
_DECISIONS: dict[str, Kind] = {"forbidden": "deny", "prompt": "ask", "deny": "deny", "ask_user": "ask"}


class _TooManyRulesError(Exception):
    pass


class Restrictions:
    """A relative path in a rule is resolved from the top of the project."""

    def __init__(self) -> None:
        self.deny: list[str] = []
        self.ask: list[str] = []
        self.problems: list[str] = []
        self.items: list[SetupItem] = []
        self._untranslated: list[str] = []  # of the file that is being read
        self._characters_left = 0  # for that file

    @classmethod
    def of_user(cls, environment: Mapping[str, str]) -> "Restrictions":
        found = cls()
        for folder in MANAGED_FOLDERS:
            for path in (f"{folder}/managed-settings.json", *files_in(f"{folder}/managed-settings.d", ".json")):
                found._read(path, found._claude, ".")
        claude, codex, gemini = (agent_folder(agent, environment) for agent in (".claude", ".codex", ".gemini"))
        found._read_agents(claude, codex, gemini, claude)
        found._read_opencode(*SYSTEM_FOLDERS, agent_folder(".opencode", environment))
        return found

    @classmethod
    def of_project(cls, cwd: Path, own: ProjectFile | None, *, with_other_agents: bool) -> "Restrictions":
        found, top = cls(), project_folder(cwd)
        if own:
            found._read(str(own.path), found._moorage, ".")
        home = Path(os.path.realpath(Path.home()))
        for folder in dict.fromkeys([top, main_checkout(top), cwd]) if with_other_agents else ():
            anchor = f"./{escape_pattern(str(cwd.relative_to(top)))}" if folder == cwd != top else "."
            if folder != home:
                found._read_agents(f"{folder}/.claude", f"{folder}/.codex", f"{folder}/.gemini", anchor)
                found._read_opencode(str(folder), f"{folder}/.opencode")
        return found

    def _read_agents(self, claude: str, codex: str, gemini: str, anchor: str) -> None:
        for name in ("settings.json", "settings.local.json"):
            self._read(f"{claude}/{name}", self._claude, anchor)
        for path in files_in(f"{codex}/rules", ".rules"):
            self._read(path, self._codex, anchor)
        self._read(f"{gemini}/settings.json", self._gemini_settings, anchor)
        for path in files_in(f"{gemini}/policies", ".toml"):
            self._read(path, self._gemini_policy, anchor)

    def _read_opencode(self, *folders: str) -> None:
        for folder, name in product(folders, FILE_NAMES):
            self._read(f"{folder}/{name}", self._opencode, ".")

    def _read(self, path: str, translate: Callable[[str, str], None], anchor: str) -> None:
        if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
            return
        self._untranslated = []
        self._characters_left = MAX_EXPANDED_CHARACTERS
        denied, asked, reported = len(self.deny), len(self.ask), len(self.problems)
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_CONFIG_BYTES + 1)
            if len(data) > MAX_CONFIG_BYTES:
                raise ValueError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB")
            if _RESTRICTING.search(text := decode_text(data)):
                translate(text, anchor)
        except _TooManyRulesError:
            self.problems.append(clean(f"Only the first deny and ask rules in {path} are in force: it has too many."))
        except (OSError, ValueError, RecursionError) as error:
            cause = one_line(getattr(error, "strerror", None) or str(error), 200)
            problem = f"Any deny or ask rules in {path} are not in force: it cannot be read ({cause})."
            self.problems.append(clean(problem))
        if self._untranslated:
            named = ", ".join(one_line(rule, 100) for rule in self._untranslated[:MAX_NAMED])
            more = f" and {len(self._untranslated) - MAX_NAMED} more" if len(self._untranslated) > MAX_NAMED else ""
            self.problems.append(clean(f"Moorage has no rule for these restrictions in {path}: {named}{more}."))
        self.items += [SetupItem(path, "deny rule", rule) for rule in self.deny[denied:]]
        self.items += [SetupItem(path, "ask rule", rule) for rule in self.ask[asked:]]
        self.items += [SetupItem(path, problem=problem) for problem in self.problems[reported:]]

    def _add(self, kind: Kind, rule: str) -> None:
        self._characters_left -= max(len(rule), 200)  # so that short rules are limited in number too
        if self._characters_left < 0:
            raise _TooManyRulesError
        rules = self.deny if kind == "deny" else self.ask
        if split_rule(rule) is None or len(rules) >= MAX_RULES:
            self._untranslated.append(rule)
        elif rule not in rules:
            rules.append(clean(rule))

    def _moorage(self, text: str, _: str) -> None:
        permissions = table_of(parse_toml(text), "permissions")
        for kind, rule in _listed(permissions):
            self._add(kind, rule)

    def _claude(self, text: str, anchor: str) -> None:
        settings = parse_json(without_comments(text).strip() or "{}")
        permissions = table_of(settings, "permissions")
        for kind, rule in _listed(permissions):
            self._claude_rule(kind, rule, anchor)
        known = {*map(normalize_setting, _CLAUDE_GRANTS), "deny", "ask"}
        unknown = [key for key, is_on in permissions.items() if is_on and normalize_setting(key) not in known]
        self._untranslated += [f"permissions.{key}" for key in unknown]
        sandbox = table_of(settings, "sandbox")
        for family, key in (("Read", "denyRead"), ("Edit", "denyWrite")):
            for path in texts_of(table_of(sandbox, "filesystem"), key):
                self._add("deny", f"{family}({path.replace('//', '/')})")
        for host in texts_of(table_of(sandbox, "network"), "deniedDomains"):
            self._add("deny", f"Network({host})")

    def _claude_rule(self, kind: Kind, rule: str, anchor: str) -> None:
        if tool_of(rule) in NO_SUCH_TOOL:
            return
        if not (ours := translate_rule(rule, anchor)):
            self._untranslated.append(rule)
        for each in ours:
            self._add(kind, each)

    def _codex(self, text: str, _: str) -> None:
        for decision, rule in codex_rules(text):
            if decision is None:
                self._untranslated.append(rule)
            elif kind := self._kind_of(decision, rule):
                self._add(kind, rule)

    def _opencode(self, text: str, _: str) -> None:
        for kind, rule in opencode_rules(parse_json(without_comments(text).strip() or "{}")):
            if kind:
                self._add(kind, rule)
            else:
                self._untranslated.append(rule)

    def _kind_of(self, decision: object, rule_name: str) -> Kind | None:
        """Return None for a decision that allows. An unknown one is reported, since it may be meant to restrict."""
        word = str(decision).strip().lower()
        if word not in (*_DECISIONS, "allow"):
            self._untranslated.append(f"{rule_name} (its decision is {word})")
        return _DECISIONS.get(word)

    def _gemini_settings(self, text: str, _: str) -> None:
        settings = parse_json(without_comments(text).strip() or "{}")
        for entry in (*texts_of(table_of(settings, "tools"), "exclude"), *texts_of(settings, "excludeTools")):
            tool, _, prefix = entry.removesuffix(")").partition("(")
            self._gemini_rule("deny", tool, [prefix] if prefix else [])
        for server in texts_of(table_of(settings, "mcp"), "excluded"):
            self._add("deny", f"{EXTERNAL_PREFIX}{server}")
        if texts_of(table_of(settings, "tools"), "core") or texts_of(settings, "coreTools"):
            self._untranslated.append("tools.core")

    def _gemini_policy(self, text: str, _: str) -> None:
        listed = parse_toml(text).get("rule")
        for number, rule in enumerate(listed if isinstance(listed, list) else [listed], 1):
            if not isinstance(rule, dict) or not (kind := self._kind_of(entry_of(rule, "decision"), f"rule {number}")):
                continue
            tools, prefixes = texts_of(rule, "toolName"), texts_of(rule, "commandPrefix")
            if {"argsPattern", "commandRegex", "modes"} & rule.keys() or not (tools or prefixes or "mcpName" in rule):
                self._untranslated.append(f"rule {number}")
            elif server := rule.get("mcpName"):
                for tool in tools or ["*"]:
                    self._add(kind, f"{EXTERNAL_PREFIX}{server}__{tool}")
            else:
                for tool in tools or ["run_shell_command"]:
                    self._gemini_rule(kind, tool, prefixes)

    def _gemini_rule(self, kind: Kind, tool: str, prefixes: list[str]) -> None:
        family = _GEMINI_TOOLS.get(tool.strip().lower())
        if family == "Bash" and prefixes:
            for prefix in prefixes:
                self._add(kind, _prefix_rule(prefix))
        elif family:
            self._add(kind, family)
        elif tool not in NO_SUCH_TOOL:
            self._untranslated.append(tool)


def codex_rules(text: str) -> Iterator[tuple[str | None, str]]:
    """Yield each rule after its decision. One that cannot be read has None, and words that name it.

    Codex's rule files are Starlark. This reads the calls that have literal arguments, and runs nothing.
    """
    try:
        tree = ast.parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(str(error) or "it nests too deeply") from None
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        function = getattr(call.func, "id", "")
        if function not in ("prefix_rule", "network_rule"):
            continue
        try:
            given = dict(zip(("pattern", "decision"), map(ast.literal_eval, call.args), strict=False))
            given |= {word.arg or "": ast.literal_eval(word.value) for word in call.keywords}
            decision = str(given.get("decision", "allow"))
            if function == "network_rule":
                yield decision, f"Network({given['host']})"
                continue
            choices = [[word] if isinstance(word, str) else word for word in given["pattern"]]
            for words in islice(product(*choices), MAX_RULES + 1):
                yield decision, _prefix_rule(" ".join(words))
        except (ValueError, TypeError, KeyError):
            yield None, f"the rule on line {call.lineno}"


def _prefix_rule(prefix: str) -> str:
    return f"Bash({escape_pattern(prefix.strip())} *)"


def files_in(folder: str, suffix: str) -> list[str]:
    return [f"{folder}/{name}" for name in names_in(folder) if name.endswith(suffix)][:MAX_FILES_IN_A_FOLDER]


def _listed(permissions: dict[str, Any]) -> Iterator[tuple[Kind, str]]:
    for kind in get_args(Kind):
        yield from ((kind, rule) for text in texts_of(permissions, kind) for rule in separate_rules(text))
