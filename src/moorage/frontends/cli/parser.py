"""Finds the command that a command line names, and parses its arguments."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.frontends.cli.tree import TOP, CommandNode, terminal_ui
from moorage.frontends.common.commands import Args
from moorage.version import VERSION

# What people type from habit, and which no similar spelling would find.
_MEANT = {"version": "--version", "status": "sessions", "list": "sessions", "ls": "sessions", "auth": "login"}
# Otherwise `moorage trust "$DIR"`, with the variable unset, would trust this folder.
_NEVER_EMPTY = ("SESSION", "ID", "MESSAGE", "JOB", "TURN", "KEY", "DIR", "FILE", "COMMAND")


def parse(line: Sequence[str]) -> tuple[Callable[[Any], int | None], Args]:
    """Returns the handler and its arguments. It prints help or the version itself, and then raises SystemExit."""
    words = list(line)
    if words[:1] == ["--version"]:
        print(f"moorage {VERSION}")
        raise SystemExit(0)
    node = terminal_ui() if _opens_terminal(words) else _take_command(words)
    args_type = node.args_type(with_features=False)
    known = {flag for argument in args_type.declared.values() for flag in argument.flags}
    if any(word.startswith("-") and word.partition("=")[0] not in (*known, "-", "--") for word in words):
        args_type = node.args_type()
    parser = Parser(node, args_type)
    # Options may stand between positionals, but the parser for that is slower, and mishandles `--`.
    may_be_mixed = "--" not in words and any(word.startswith("-") for word in words)
    values = vars((parser.parse_intermixed_args if may_be_mixed else parser.parse_args)(words))
    if (handler := node.default.command.handler) is None:
        parser.print_help()
        parser.exit()
    if not node.path and "--" not in words and (name := next(iter(values["prompt"]), "")) in TOP.names():
        raise MoorageError("usage", f"Options go after the command: `moorage {name} …`. A prompt goes in quotes.")
    return handler, args_type(values)


def _opens_terminal(words: list[str]) -> bool:
    """A prompt comes in quotes or after an option, so that a mistyped command is never taken for one."""
    if not words or words[0].startswith("-"):
        return words[:1] not in (["-h"], ["--help"])
    first, *others = words[0].split() or [""]
    return bool(others) or not first.isascii()


def _take_command(words: list[str]) -> CommandNode:
    """Removes the command's names from `words`. The flags of a group may stand before the name of its subcommand."""
    node = TOP
    while node.names(with_plugins=False) and (at := _first_positional(words, node.args_type())) is not None:
        if (name := words.pop(at)) == "help":
            words.append("-h")
        else:
            node = node.child(name.lower()) or _refuse_unknown(node, name)
    return node


def _first_positional(words: list[str], args_type: type[Args]) -> int | None:
    with_values = {flag for one in args_type.declared.values() if one.takes_value for flag in one.flags}
    for at, word in enumerate(words):
        if word == "--":
            break
        if not word.startswith("-") and not (at and words[at - 1] in with_values):
            return at
    return None


def _refuse_unknown(node: CommandNode, name: str) -> NoReturn:
    if meant := (not node.path and _MEANT.get(name.lower())) or suggestion(name, node.names()):
        hint = f"Did you mean `{node.prog} {meant}`?"
    else:
        hint = f"See `{node.prog} -h`." + ("" if node.path else ' A prompt goes in quotes: moorage "…"')
    raise MoorageError("usage", f"There is no command {name[:60]!r}. {hint}")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Left to find the width itself, argparse imports shutil and three compressors for every command."""

    def __init__(self, prog: str) -> None:
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        super().__init__(prog, width=(columns or 100) - 2)


class Parser(argparse.ArgumentParser):
    def __init__(self, node: CommandNode, args_type: type[Args]) -> None:
        super().__init__(node.prog, description=node.command.summary, allow_abbrev=False, formatter_class=_Formatter)
        self._node = node
        self._arguments = args_type.declared.values()
        for one in self._arguments:
            spec = {"help": one.help.replace("%", "%%"), **one.spec}
            if one.metavar:
                spec["metavar"] = one.metavar
            if one.metavar in _NEVER_EMPTY and not spec.get("type"):
                spec["type"] = _not_empty
            self.add_argument(*one.flags, dest=one.name, **spec)

    def format_help(self) -> str:
        from moorage.frontends.cli import help

        if not self._node.path:
            return help.overview(argparse.ArgumentParser.format_help(build()))
        usage, _, rest = super().format_help().partition("\n\n")
        return f"{usage}{' COMMAND ...' if self._node.names() else ''}\n\n{rest}\n{help.epilog(self._node)}"

    def error(self, message: str) -> NoReturn:
        hint = f"See `{self.prog} -h`."
        if unknown := re.match(r"unrecognized arguments: (-[\w-]+)", message):
            flags = ["--help", *(flag for one in self._arguments for flag in one.flags)]
            if unknown[1].startswith("--") and (close := suggestion(unknown[1], flags)):
                hint = f"Did you mean {close}?"
            elif any(one.spec.get("nargs") in ("+", "*") for one in self._arguments):
                hint = f"Put -- before words that are not its flags, or see `{self.prog} -h`."
        raise MoorageError("usage", f"{message}. {hint}")


def build() -> Parser:
    """Returns the parser for `moorage` without a command."""
    node = terminal_ui()
    return Parser(node, node.args_type())


def _not_empty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text
