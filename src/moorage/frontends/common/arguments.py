"""The parser, and the kinds of argument that commands share."""

import argparse
import contextlib
import importlib
import math
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import MAX_TIMEOUT_SECONDS, MODES

Handler = str | Callable[[argparse.Namespace], int | None] | None

_NEVER_EMPTY = ("SESSION", "ID", "MESSAGE", "JOB", "TURN", "KEY", "DIR", "FILE", "COMMAND")


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Left to find the width itself, argparse imports shutil and three compressors for every command."""

    def __init__(self, prog: str, **options: Any) -> None:
        columns = os.get_terminal_size(1).columns if os.isatty(1) else 0
        super().__init__(prog, **{"width": (columns or 100) - 2, **options})


class Parser(argparse.ArgumentParser):
    def __init__(self, declared_by: str | None = None, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **options)
        self.commands: dict[str, Parser] = {}
        self._group: Any = None
        self._declared_by = declared_by

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        if options.get("metavar") in _NEVER_EMPTY:
            options.setdefault("type", _filled)
        return super().add_argument(*names, **options)

    def command(self, name: str, handler: Handler, summary: str, **options: Any) -> "Parser":
        if self._group is None:
            self._group = self.add_subparsers(prog=self.prog, metavar="COMMAND", title="commands", parser_class=Parser)
        parser: Parser = self._group.add_parser(name, help=summary, description=summary, **options)
        parser.set_defaults(handler=handler)
        self.commands |= dict.fromkeys([name, *options.get("aliases", ())], parser)
        return parser

    def later(self, name: str, declared_by: str, summary: str) -> None:
        """A command whose arguments are added, once it is chosen, by `module:function` under `frontends`."""
        self.command(name, None, summary, declared_by=declared_by)

    def complete(self) -> "Parser":
        """Adds the arguments of a command that was left for `later`."""
        if self._declared_by:
            module, _, function = self._declared_by.partition(":")
            self._declared_by = None
            getattr(importlib.import_module(f"moorage.frontends.{module}"), function)(self)
        return self

    @property
    def flags(self) -> list[argparse.Action]:
        return self._get_optional_actions()

    @property
    def positionals(self) -> list[argparse.Action]:
        return self._get_positional_actions()

    def format_help(self) -> str:
        from moorage.frontends.cli.help import epilog

        return f"{super().format_help()}\n{epilog(self)}"

    def format_options(self) -> str:
        formatter = self._get_formatter()
        formatter.add_arguments(self.flags)
        return formatter.format_help()

    def new_session(self) -> "Parser":
        add = self.add_argument
        add("-m", "--model", metavar="CONNECTION/MODEL", help="the model, in place of the configured one")
        add("--engine", metavar="NAME", help="an outside agent from [engines], in place of a model")
        add("--mode", type=mode_name, choices=MODES, help="what may run unasked")
        return self

    def workspace(self) -> "Parser":
        add = self.add_argument
        add("-C", "--cwd", metavar="DIR", help="the workspace (default: this folder)")
        add("--add-dir", metavar="DIR", action="append", default=[], help="one more folder that it may use")
        return self.flag("--worktree", help="work in a new git worktree, and leave this one alone")

    def flag(self, *names: str, help: str) -> "Parser":
        self.add_argument(*names, action="store_true", help=help)
        return self

    def json(self, what: str = "print JSON") -> "Parser":
        # With a default of its own, a subcommand would undo the flag that came before its name.
        self.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help=what)
        return self

    def session(self, *, required: bool = False) -> "Parser":
        about = "a session's id or its start" + ("" if required else " (default: this folder's latest)")
        self.add_argument("session", metavar="SESSION", nargs=None if required else "?", help=about)
        return self

    def on_approval(self, *choices: str) -> "Parser":
        about = "what to do when a person is needed (default: ask on the terminal, or else exit with 3)"
        self.add_argument("--on-approval", type=str.lower, choices=choices, help=about)
        return self

    def error(self, message: str) -> NoReturn:
        hint = f"See `{self.prog} -h`."
        if unknown := re.match(r"unrecognized arguments: (-[\w-]+)", message):
            if unknown[1].startswith("--") and (close := suggestion(unknown[1], self._option_string_actions)):
                hint = f"Did you mean {close}?"
            elif any(action.nargs in ("+", "*") for action in self._actions):
                hint = f"Put -- before words that are not its flags, or see `{self.prog} -h`."
        raise MoorageError("usage", f"{message}. {hint}")


def _filled(text: str) -> str:
    """Or `moorage trust "$DIR"`, with the variable unset, would trust this folder."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def whole_number(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"\d{1,15}", text.strip()) or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        return int(text)

    return convert


def mode_name(text: str) -> str:
    return text.lower().replace("_", "-")


def dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d{1,9}\.?\d*|\.\d+)", text.strip()) or not (amount := float(text.strip(" $"))):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of dollars above 0, such as 2.50")
    return amount


def seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([smhd]?)", text.strip().lower())
    length = float(found[1]) * {"m": 60, "h": 3600, "d": 86400}.get(found[2], 1) if found else math.nan
    if not 0 < length <= MAX_TIMEOUT_SECONDS:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 15m or 2h, of at most a year")
    return length


def moment(text: str) -> float | None:
    """A time to come, as a length of time from now, a time of day or a date. None is now."""
    from datetime import datetime, time, timedelta

    written, now = text.strip().lower(), datetime.now()
    if written in ("now", "off"):
        return None
    with contextlib.suppress(argparse.ArgumentTypeError):
        return now.timestamp() + seconds(written)
    with contextlib.suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d\d?:\d\d", written):
            today = datetime.combine(now, time.fromisoformat(written.zfill(5)))
            return (today + timedelta(days=today <= now)).timestamp()
        midnight = datetime.combine(now + timedelta(days=1), time())
        when = (midnight if written == "tomorrow" else datetime.fromisoformat(written.upper())).timestamp()
        if now.timestamp() < when < 2**33:
            return when
    raise MoorageError("usage", f"{text[:60]!r} is not a time to come. Try 2h, 3d, 14:30, tomorrow or 2031-01-05.")
