"""The tree of commands. A module is imported only when one of its commands is chosen, or for help."""

import importlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from moorage.core.errors import MoorageError
from moorage.frontends.common.commands import Args, Argument, CliCommand
from moorage.frontends.common.output import note
from moorage.registry import BUILT_INS

PLUGIN_GROUP = "moorage.commands"
PLUGIN_SECTION = "from plug-ins"

# Each section of the help, its modules under `frontends`, and their commands. The registry adds those of features.
# A module has a command under the command's name, with `_` for a space.
_KERNEL = {
    "run tasks": {
        "cli.run": ["run"],
        "tui.command": ["resume"],
        "gateway.command": ["app"],
        "cli.turns": ["send", "withdraw", "wait", "stop", "watch", "sessions compact"],
        "cli.interactions": ["pending", "answer"],
    },
    "review and undo": {
        "cli.sessions": ["sessions", "diff"],
        "cli.exports": ["sessions export"],
        "cli.usage": ["usage", "inspect"],
    },
    "long-running work": {"cli.jobs": ["jobs"]},
    "set up": {"cli.login": ["login", "logout", "models"], "cli.trust": ["trust"], "cli.completion": ["completion"]},
    "editors and other machines": {
        "acp.command": ["acp"],
        "gateway.command": ["serve", "connect", "mcp serve"],
        "cli.pairing": ["pair"],
        "fleet.command": ["fleet"],
    },
    "maintenance": {
        "cli.host": ["host", "doctor", "call"],
        "cli.service": ["host install", "host uninstall"],
        "cli.demo": ["demo"],
    },
}
_ALIASES = {"exec": "run"}


class CommandSource(NamedTuple):
    section: str
    module: str
    attribute: str


def _built_in_sources() -> Iterator[tuple[str, CommandSource]]:
    for section, modules in _KERNEL.items():
        rows = [(f"moorage.frontends.{module}", names) for module, names in modules.items()]
        rows += [(feature.cli, list(feature.commands)) for feature in BUILT_INS if feature.section == section]
        yield from (
            (name, CommandSource(section, module, name.replace(" ", "_"))) for module, names in rows for name in names
        )


SOURCES = dict(_built_in_sources())


def _plugin_sources() -> dict[str, CommandSource]:
    """Reading the installed packages is slow, so a built-in command never does. A plug-in cannot replace one."""
    from importlib.metadata import entry_points

    points = [point for point in entry_points(group=PLUGIN_GROUP) if point.name not in SOURCES | _ALIASES]
    return {
        point.name.lower(): CommandSource(PLUGIN_SECTION, point.module, point.attr or point.name) for point in points
    }


def _load(name: str, source: CommandSource) -> CliCommand:
    try:
        found = getattr(importlib.import_module(source.module), source.attribute)
        if not isinstance(found, CliCommand):
            raise TypeError(f"{source.attribute} is not a CliCommand")
    except Exception as error:
        if name in SOURCES:
            raise
        raise MoorageError("plugin_failed", f"The command {name} in {source.module} did not load: {error}") from None
    return found


class CommandNode(NamedTuple):
    """A command at its place in the tree. `path` is the words that lead to it."""

    path: tuple[str, ...]
    command: CliCommand
    section: str = ""

    @property
    def prog(self) -> str:
        return " ".join(("moorage", *self.path))

    def names(self, *, with_plugins: bool = True) -> list[str]:
        """The names of its subcommands, without loading them."""
        listed = [words[-1] for words in map(str.split, SOURCES) if tuple(words[:-1]) == self.path]
        plugins = _plugin_sources() if with_plugins and not self.path else ()
        return [*self.command.subcommands, *listed, *plugins]

    def child(self, name: str) -> "CommandNode | None":
        path = (*self.path, name if self.path else _ALIASES.get(name, name))
        if declared := self.command.subcommands.get(name):
            return CommandNode(path, declared, self.section)
        full_name = " ".join(path)
        source = SOURCES.get(full_name) or (None if self.path else _plugin_sources().get(name))
        return source and CommandNode(path, _load(full_name, source), source.section)

    def children(self, prefix: str = "") -> list["CommandNode"]:
        """Its subcommands whose names start with `prefix`, without aliases. One that does not load is reported."""
        found: dict[CliCommand, CommandNode] = {}
        for name in self.names():
            try:
                if name.startswith(prefix) and (child := self.child(name)):
                    found.setdefault(child.command, child)
            except MoorageError as error:
                note(f"moorage: {error.message}")
        return list(found.values())

    def walk(self) -> Iterator["CommandNode"]:
        for child in self.children():
            yield child
            yield from child.walk()

    @property
    def default(self) -> "CommandNode":
        """The command that runs when no subcommand is named."""
        return self._replace(command=self.command.subcommands.get(self.command.default or "", self.command))

    def args_type(self, *, with_features: bool = True) -> type[Args]:
        """For `run`, the flags of the features are added, which imports their modules."""
        if self.path != ("run",) or not with_features:
            return self.default.command.args_type
        added = [getattr(importlib.import_module(one.cli), one.run_args) for one in BUILT_INS if one.run_args]
        examples = [line for one in added for line in one.examples]
        return type("AllRunArgs", (*reversed(added), self.command.args_type), {"examples": examples})

    def arguments(self) -> list[Argument[Any]]:
        return list(self.args_type().declared.values())


TOP = CommandNode((), CliCommand("A durable host for AI coding agents"))


def terminal_ui() -> CommandNode:
    """What `moorage` runs when it is given no command."""
    return CommandNode((), importlib.import_module("moorage.frontends.tui.command").start)
