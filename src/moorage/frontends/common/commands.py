"""Declares a command once. Its parser, help, completion, reference page and typed arguments all follow from this.

For example:

    class StopArgs(SessionArgs, JsonArgs):
        force = flag("do not wait")

    @command("moorage stop 3f2a --force")
    def stop(args: StopArgs) -> None:
        "Stop all of a session's work."
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_type_hints, overload

from moorage.core.values import MODES
from moorage.frontends.common.output import print_json, print_table, say
from moorage.frontends.common.values import choice_name

T = TypeVar("T")
V = TypeVar("V")
S = TypeVar("S", bound=str)
H = TypeVar("H", bound=Callable[[Any], int | None])


class Argument(Generic[T]):
    """One flag or positional argument. On an instance of `Args`, the attribute reads as the parsed value."""

    def __init__(self, help: str, metavar: str | None, *, short: str = "", is_flag: bool = True, **spec: Any) -> None:
        self.help = help
        self.metavar = metavar
        self.spec = spec  # further keywords for argparse's add_argument
        self.is_flag = is_flag
        self.takes_value = spec.get("action") != "store_true"
        self.suggest: Callable[[], Mapping[str, str]] | None = None
        self._short = short

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        long = "--" + name.rstrip("_").replace("_", "-")
        self.flags = tuple(filter(None, (self._short, long))) if self.is_flag else ()

    def __get__(self, args: "Args", owner: type) -> T:
        value: T = args.values[self.name]
        return value

    def default(self: "Argument[V | None]", value: V) -> "Argument[V]":
        return self._with(default=value)

    def required(self: "Argument[V | None]") -> "Argument[V]":
        return self._with(required=True)

    def optional(self) -> "Argument[T | None]":
        return self._with(nargs="?")

    def suggesting(self, suggest: Callable[[], Mapping[str, str]]) -> "Argument[T]":
        """Has the shell complete it with the values that `suggest` returns, each with its description."""
        self.suggest = suggest
        return self

    def _with(self, **spec: object) -> "Argument[Any]":
        self.spec |= spec
        return self


def flag(help: str, *, short: str = "") -> Argument[bool]:
    return Argument(help, None, short=short, action="store_true", default=False)


@overload
def option(metavar: str, help: str, *, short: str = "") -> Argument[str | None]: ...
@overload
def option(metavar: str, help: str, parse: Callable[[str], T]) -> Argument[T | None]: ...
def option(metavar: str, help: str, parse: Callable[[str], Any] | None = None, *, short: str = "") -> Argument[Any]:
    return Argument(help, metavar, short=short, type=parse)


def choice(choices: Sequence[S], help: str) -> Argument[S | None]:
    return Argument(help, None, type=choice_name, choices=choices)


def repeated(metavar: str, help: str, *, short: str = "") -> Argument[list[str]]:
    return Argument(help, metavar, short=short, action="append", default=[])


def positional(metavar: str, help: str) -> Argument[str]:
    return Argument(help, metavar, is_flag=False)


def positional_choice(metavar: str, choices: Sequence[S]) -> Argument[S]:
    return Argument(", ".join(choices), metavar, is_flag=False, type=choice_name, choices=choices)


def words(metavar: str, help: str, nargs: Literal["+", "*"] = "+") -> Argument[list[str]]:
    return Argument(help, metavar, is_flag=False, nargs=nargs, default=[])


class Args:
    """The parsed arguments of a command. A subclass declares them as attributes, after those of its bases."""

    declared: ClassVar[dict[str, Argument[Any]]] = {}
    examples: ClassVar[Sequence[str]] = ()  # for flags that a feature adds to another module's command

    def __init_subclass__(cls) -> None:
        inherited = {name: one for base in cls.__bases__ for name, one in getattr(base, "declared", {}).items()}
        own = {name: one for name, one in vars(cls).items() if isinstance(one, Argument)}
        cls.declared = dict(sorted((inherited | own).items(), key=lambda pair: pair[0] == "json"))

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def given_flags(self) -> set[str]:
        """The long names of the flags whose values differ from their defaults."""
        flags = (one for one in self.declared.values() if one.flags)
        return {one.flags[-1] for one in flags if self.values[one.name] != one.spec.get("default")}


class CliCommand:
    """A command, or a group of commands. Without a subcommand, a group runs its `default` or shows its help."""

    def __init__(self, summary: str, *, default: str | None = None) -> None:
        self.summary = summary
        self.default = default
        self.handler: Callable[[Any], int | None] | None = None
        self.examples: Sequence[str] = ()
        self.epilog = ""
        self.subcommands: dict[str, CliCommand] = {}

    @property
    def args_type(self) -> type[Args]:
        """The annotation of the handler's parameter."""
        return next(iter(get_type_hints(self.handler).values())) if self.handler else Args

    def command(self, name: str, *examples: str, alias: str | None = None, epilog: str = "") -> Callable[[H], H]:
        """Declares the decorated function as a subcommand."""

        def declare(handler: H) -> H:
            self.subcommands |= dict.fromkeys((name, alias or name), command(*examples, epilog=epilog)(handler))
            return handler

        return declare


def command(*examples: str, epilog: str = "") -> Callable[[Callable[[Any], int | None]], CliCommand]:
    """Makes a command of a function. The first line of its docstring is the summary, and it returns the exit status."""

    def declare(handler: Callable[[Any], int | None]) -> CliCommand:
        declared = CliCommand((handler.__doc__ or "").partition("\n")[0].removesuffix("."))
        declared.handler, declared.examples, declared.epilog = handler, examples, epilog
        return declared

    return declare


class JsonArgs(Args):
    json = flag("print JSON")

    def report(self, value: object, *lines: str) -> None:
        """Prints `value` with --json, and otherwise the lines that are not empty."""
        if self.json:
            print_json(value)
        elif any(lines):
            say("\n".join(filter(None, lines)))

    def report_table(self, value: object, header: Sequence[str], rows: Sequence[Sequence[str]], empty: str) -> None:
        """Prints `value` with --json, and otherwise the rows, or `empty` if there are none."""
        if rows and not self.json:
            print_table(header, rows)
        else:
            self.report(value, empty)


class SessionArgs(Args):
    session = positional(
        "SESSION", "a session's id, or a prefix of it (default: this folder's latest session)"
    ).optional()


class SessionJsonArgs(SessionArgs, JsonArgs):
    pass


class ModelArgs(Args):
    model = option("CONNECTION/MODEL", "the model to use (default: the configured one)", short="-m")
    engine = option("NAME", "let another agent from the [engines] table run the session")
    mode = choice(MODES, "the permission mode: what the agent may do without asking")


class WorkspaceArgs(Args):
    cwd = option("DIR", "the workspace (default: this folder)", short="-C")
    add_dir = repeated("DIR", "another folder that the agent may work in; can be repeated")


class AccessArgs(Args):
    access = choice(MODES, "the highest permission mode that the client may use (default: auto)").default("auto")
