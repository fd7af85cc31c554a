"""Infers from a shell command's text what it does to files.

Undo uses this to separate a command's changes from those that a person made while it ran, and to ask before a command
destroys something that cannot be saved. It is never used to allow anything.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from moorage.workspace.commands import nodes_of, unquoted, words_of
from moorage.workspace.errors import ToolError
from moorage.workspace.read_only_programs import only_reads
from moorage.workspace.scope import MAX_FOLDERS, MAX_PATH_CHARACTERS, WILDCARD, Scope, glob_matches
from moorage.workspace.shell import is_clear, parse

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_SCRIPT_CHARACTERS = 100_000
MAX_MENTIONS = 200
MAX_PATHS = 10_000  # the most paths tracked in a script, counting each possible folder

# These write nothing but their output, whatever their arguments are.
_HARMLESS = {":", "break", "cat", "exit", "false", "head", "seq", "sleep", "test", "true", "wait"}
_COMPRESSORS = {"bunzip2", "bzip2", "gunzip", "gzip", "unxz", "xz"}
_UNFOLLOWED_NODES = {"function_definition", "variable_assignment", "declaration_command", "ERROR"}
_WRITING_OPERATORS = {">", ">>", ">|", "&>", "&>>", ">&"}
_PLAIN_OPTION = re.compile(r"-[afinprRsv]+|--(force|recursive|verbose)?")
_EXPANDS = re.compile(r"[$`{]|^~[^/]")
_DETACHING = re.compile(r"(?<![&<>|])&(?![&>])|\b(setsid|coproc)\b")  # in quotes too, as for `sh -c`
_DEVICE = re.compile(r"/dev/(null|stdout|stderr)")
_DESCRIPTOR = re.compile(rf"\d+|-|{_DEVICE.pattern}")
_PLAIN_NAME = re.compile(r"[^$`{*?\[~\0\n][^$`{*?\[\0\n]{0,1000}")


class Effects(Struct, kw_only=True):
    """Each path is absolute, and also stands for everything below it.

    `overwrites` are the `writes` that destroy content in place. `mentions` are all the arguments that could be paths.
    `is_complete` means that the command changes nothing else. With `detaches`, a part of it may outlive its shell.
    """

    writes: list[str] = []
    overwrites: list[str] = []
    deletes: list[str] = []
    compresses: list[str] = []
    mentions: list[str] = []
    spares_ignored: bool = False
    pops_stash: bool = False
    detaches: bool = False
    is_complete: bool = False

    @property
    def is_nothing(self) -> bool:
        return self.is_complete and not (self.writes or self.deletes)

    @property
    def destroys(self) -> bool:
        return bool(self.overwrites or self.deletes or self.compresses)


def effects_of(script: str, scope: Scope, folder: Path) -> Effects:
    """Return the effects of a script that starts in `folder`."""
    if len(script) > MAX_SCRIPT_CHARACTERS:
        return Effects()
    try:
        root = parse(script)
    except ToolError:
        return Effects()
    reader = _ScriptReader(scope, folder)
    reader.effects.detaches = bool(_DETACHING.search(script))
    reader.effects.is_complete = is_clear(script) and not root.has_error
    for node in nodes_of(root):
        if node.type == "command":
            reader.read_command(words_of(node))
        elif node.type == "file_redirect":
            reader.read_redirect(node)
        elif node.type in _UNFOLLOWED_NODES:
            reader.effects.is_complete = False
    del reader.effects.mentions[MAX_MENTIONS:]
    return reader.effects


def is_within(path: str, folder: str) -> bool:
    """Whether an absolute path is this folder, or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def overlaps(path: str, other: str) -> bool:
    return is_within(path, other) or is_within(other, path)


class _ScriptReader:
    def __init__(self, scope: Scope, folder: Path) -> None:
        self.effects = Effects()
        self._scope = scope
        self._folders = [folder]  # each folder that the script may be in by now
        self._placed: set[str] = set()  # what `cp` and `mv` have made, which may be a link or hold one
        self._paths_left = MAX_PATHS

    def read_redirect(self, node: "Node") -> None:
        operator = next(child.type for child in node.children if not child.is_named)
        not_a_file = _DESCRIPTOR if operator.endswith("&") else _DEVICE
        words = [unquoted((child.text or b"").decode()) for child in node.children_by_field_name("destination")]
        targets = [word for word in words[:1] if not not_a_file.fullmatch(word)]
        if len(words) > 1:  # the parser takes later arguments for targets
            self.effects.is_complete = False
        if operator in _WRITING_OPERATORS:
            self._write(self._paths(targets), in_place=not operator.endswith(">>"))
        else:
            self.effects.mentions += self._paths(targets)

    def read_command(self, words: list[str]) -> None:
        if not words or words[0] in ("echo", "printf"):
            return
        program, *arguments = words
        options = [word for word in arguments if word.startswith("-")]
        names = [word for word in arguments if not word.startswith("-")]
        plain = [name for name in names[:MAX_MENTIONS] if _PLAIN_NAME.fullmatch(name)]
        self.effects.mentions += [str(self._scope.absolute(name, self._folders[-1])) for name in plain]
        if program == "cd":
            self._change_folder(names)
        elif program in _HARMLESS or (only_reads(words) and not any(map(_EXPANDS.search, words))):
            return
        elif program in ("rm", "rmdir", "unlink"):
            self._delete(self._paths(names, follow=False))
        elif program in ("touch", "mkdir", "tee"):
            self._write(self._paths(names), in_place=program == "tee" and not options)
        elif program == "chmod":
            self._write(self._paths(names), in_place=False)
        elif program in ("cp", "mv", "ln") and len(names) > 1:
            self._read_transfer(program, names[:-1], names[-1])
        elif program == "git" and names[:1] == ["clean"] == arguments[:1]:
            self._read_git_clean(options, names[1:])
            return
        else:
            self._read_unknown(program, options, names)
        if not all(map(_PLAIN_OPTION.fullmatch, options)) or (program == "rmdir" and options):
            self.effects.is_complete = False

    def _read_unknown(self, program: str, options: list[str], names: list[str]) -> None:
        self.effects.is_complete = False
        if program in ("shred", "truncate"):
            self._write(self._paths(names), in_place=True)
        elif program == "dd":
            self._write(self._paths([name[3:] for name in names if name.startswith("of=")]), in_place=True)
        elif program in _COMPRESSORS and not any(re.match(r"-\w*[cklt]|--(keep|stdout)", word) for word in options):
            self.effects.compresses += self._paths(names)
        elif program == "git" and "stash" in names and {"pop", "branch"} & set(names):
            self.effects.pops_stash = True

    def _read_transfer(self, program: str, sources: list[str], destination: str) -> None:
        if program == "mv":
            self._delete(self._paths(sources, follow=False))
        placed = []
        for target in self._paths([destination]):
            is_folder = os.path.isdir(target) and _with_ancestors(target).isdisjoint(self.effects.deletes)  # noqa: PTH112
            names = [source.rstrip("/").rpartition("/")[2] for source in sources] if is_folder else [""]
            placed += [os.path.normpath(f"{target}/{name}") for name in self._within_limit(names)]
        self._write(placed, in_place=program == "cp")
        self._placed.update(placed)
        if program == "ln" or any(WILDCARD.search(source) or _EXPANDS.search(source) for source in sources):
            self.effects.is_complete = False

    def _read_git_clean(self, options: list[str], names: list[str]) -> None:
        letters = "".join(option[1:] for option in options if not option.startswith("--"))
        if "n" in letters or "--dry-run" in options:
            return
        spares_ignored = "x" not in letters.lower() and (self.effects.spares_ignored or not self.effects.deletes)
        is_plain = set(letters) <= set("dfqxX") and all(re.fullmatch(r"[\w./-]+", name) for name in names)
        self._delete(self._paths(names if names and is_plain else ["."], follow=False))
        self.effects.spares_ignored = spares_ignored
        self.effects.is_complete &= is_plain

    def _change_folder(self, names: list[str]) -> None:
        if len(names) != 1 or len(self._folders) > MAX_FOLDERS:
            self.effects.is_complete = False
            return
        self._folders = list(dict.fromkeys([*self._folders, *map(Path, self._paths(names))]))

    def _delete(self, paths: list[str]) -> None:
        self.effects.deletes += paths
        self.effects.spares_ignored = False

    def _write(self, paths: list[str], *, in_place: bool) -> None:
        self.effects.writes += paths
        if in_place:
            self.effects.overwrites += paths

    def _paths(self, words: Sequence[str], *, follow: bool = True) -> list[str]:
        """Return the paths that the words name from each possible folder. With `follow`, add each link's target."""
        paths: list[Path] = []
        for word in words:
            if _EXPANDS.search(word) or WILDCARD.search(word):
                self.effects.is_complete = False
            if _EXPANDS.search(word) or not word:
                continue
            for folder in self._folders:
                for name in self._names(word, folder):
                    written = self._scope.absolute(name, folder)
                    paths.append(self._scope.resolve(str(written.parent)) / written.name)
                    if follow or name.endswith("/"):
                        paths.append(self._scope.resolve(name, folder))
        found = list(dict.fromkeys(map(str, paths)))
        if self._placed and any(self._placed & _with_ancestors(path) for path in found):
            self.effects.is_complete = False
        return found

    def _names(self, word: str, folder: Path) -> list[str]:
        if self._paths_left and len(word) + len(str(folder)) <= MAX_PATH_CHARACTERS:
            with contextlib.suppress(ToolError):
                return self._within_limit([word, *glob_matches(word, folder)])
        self.effects.is_complete = False
        return []

    def _within_limit(self, names: list[str]) -> list[str]:
        kept = names[: self._paths_left]
        self._paths_left -= len(kept)
        self.effects.is_complete &= len(kept) == len(names)
        return kept


def _with_ancestors(path: str) -> set[str]:
    """Return an absolute path and each folder above it."""
    return {path, *(path[: slash.start()] or "/" for slash in re.finditer("/", path))}
