"""Finds the programs and scripts that a user's command would run, including those that its scripts name.

This reads text, so it can miss things. The result only chooses between ways of running that are each safe, and names
the files that the agent must not change. Every function blocks.
"""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from moorage.core.patterns import lazy_pattern
from moorage.workspace.commands import command_forms
from moorage.workspace.errors import ToolError
from moorage.workspace.files import read_start

MAX_SCRIPTS = 50
MAX_SCRIPT_BYTES = 256 << 10

INTERPRETER = lazy_pattern(
    r"(ba|da|z|k)?sh|source|\.|(python|pypy|ruby|perl|php|lua|node)[\d.]*|deno|bun|tsx|ts-node|uv|npx"
)
_SHELL_SCRIPT = lazy_pattern(r"#!.*\b(ba|da|z|k)?sh\b")
_SUBCOMMANDS = ("run", "tsx", "ts-node", "python", "python3")
_VARIABLE = lazy_pattern(r"\$\{(\w+)(?::?-[^}]*)?\}|\$(\w+)")
_ASSIGNMENT = lazy_pattern(
    r"(?m)(?:^|[;&])[ \t]*(?:export |local |readonly )?(\w+)=[\"']?([^\s\"'`;()]+)[\"']?(?=\s|;|$)"
)
_TOP = lazy_pattern(r"\$\(git rev-parse --show-toplevel[^)]*\)|\$\(pwd\)")
_OWN_FOLDER = lazy_pattern(r"^(\$\(dirname [^)]*\)|\$\{?\w+(%/\*)?\}?)(?=/)")
_IMPORT = lazy_pattern(r"(?m)^[ \t]*(?:from +(\w+)|import +([\w., ]+))|(?:require\(|from |import )[\"'](\.[^\"']+)")
_MODULE_ENDINGS = (".py", "", ".js", ".mjs", ".cjs", ".ts")


class Scripts:
    """`files` are the scripts' real paths, and `named` their paths as written. `paths` come from all other words.

    `programs` are names, or paths for those that PATH finds in the project. `written` are the targets of redirections,
    with None for one that cannot be worked out. `text` is everything that was read.
    """

    def __init__(self, command: str, cwd: Path, top: Path, environment: Mapping[str, str]) -> None:
        self.programs: set[str] = set()
        self.files: list[Path] = []
        self.named: list[Path] = []
        self.modules: list[Path] = []  # those of the `files` that another one imports
        self.paths: list[Path] = []
        self.written: list[Path | None] = []
        self.text = command
        self.has_other_languages = False
        self._cwd, self._top, self._variables = cwd, top, {**environment, "PWD": str(cwd)}
        self._read_shell(command, None)

    def _read_shell(self, script: str, own: Path | None) -> None:
        for name, value in _ASSIGNMENT.findall(script):
            self._variables[name] = self._expanded(value)
        try:
            forms = list(command_forms(script))
        except ToolError:  # it cannot be read, so it may run or write anything
            self.has_other_languages = True
            self.written.append(None)
            return
        changes_folder = any(form[0] in ("cd", "pushd") for form in forms)
        for program, *words in forms:
            if program == "<":
                is_lost = changes_folder and not self._expanded(words[0]).startswith("/")
                self.written += [] if words[0].isdigit() else [None if is_lost else self._path(words[0], None)]
                continue
            if "/" in program or program.startswith("$"):
                self._add(self._path(program, own), must_be_executable=True)
            elif found := shutil.which(program, path=self._variables.get("PATH", "")):
                if Path(self._cwd, found).is_relative_to(self._top):
                    self.programs.add(found)
                elif not self._is_users_script(Path(found)):
                    self.programs.add(program)
            operands = [word for word in words if not word.startswith("-") and word not in _SUBCOMMANDS]
            if operands and INTERPRETER.fullmatch(program):
                self._add(self._path(operands.pop(0), own), is_shell=program.endswith(("sh", "source", ".")))
            self.paths += filter(None, (self._path(word, None) for word in operands if "\n" not in word))

    def _is_users_script(self, found: Path) -> bool:
        """Read a script that PATH finds in the home folder, like one named by its path. Return whether it is one."""
        if not found.is_relative_to(self._variables.get("HOME") or "/nowhere"):
            return False
        self._add(found, must_be_executable=True)
        return Path(os.path.realpath(found)) in self.files

    def _add(self, path: Path | None, *, must_be_executable: bool = False, is_shell: bool = False) -> None:
        if path is None or not os.path.isfile(path) or len(self.files) >= MAX_SCRIPTS:  # noqa: PTH113 (it never raises)
            return None
        real = Path(os.path.realpath(path))
        if real in self.files or (must_be_executable and not os.access(real, os.X_OK)):
            return None
        data = read_start(real, MAX_SCRIPT_BYTES) or b""
        if b"\0" in data and not path.is_relative_to(self._top):  # a binary outside the project is no script
            return None
        self.files.append(real)
        self.named.append(path)
        text = "" if b"\0" in data else data.decode(errors="replace")
        self.text += f"\n{text}"
        if is_shell or _SHELL_SCRIPT.match(text):
            return self._read_shell(text, path.parent)
        self.has_other_languages = True
        imported = (origin or node or names for origin, names, node in _IMPORT.findall(text))
        for name in (part.split()[0] for listed in imported for part in listed.split(",") if part.strip()):
            for module in (Path(os.path.normpath(f"{real.parent}/{name}{end}")) for end in _MODULE_ENDINGS):
                self.modules += [module] if os.path.exists(module) else []  # noqa: PTH110
                self._add(module)
        return None

    def _expanded(self, word: str) -> str:
        word = _TOP.sub(lambda _: str(self._top), word.replace('"', ""))
        word = re.sub(r"^~(?=/|$)", "$HOME", word)
        return _VARIABLE.sub(lambda found: self._variables.get(found[1] or found[2], found[0]), word)

    def _path(self, word: str, own: Path | None) -> Path | None:
        """Resolve a word to a path. In a script, an unknown leading folder is most likely the script's `own` folder."""
        word = self._expanded(word)
        word = _OWN_FOLDER.sub(lambda _: str(own), word) if own else word
        return None if re.search(r"[$`\0]", word) or not word else Path(os.path.normpath(self._cwd / word))
