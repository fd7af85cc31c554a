"""A feature's own table in `config.toml`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class ConfigTable(Generic[T]):
    """`kind` is a struct or a dict of structs, or either `| None`. `default` stands for a table that is left out.

    `key_variables` finds the variables that the table names as holding keys. They are masked, and kept from commands.
    """

    name: str
    kind: Any
    default: T
    key_variables: Callable[[T], Iterable[str]] = lambda _: ()

    def of(self, config: object) -> T:
        return getattr(config, self.name, self.default)


FEATURE_TABLES: list[ConfigTable[Any]] = []  # the host adds those of each feature, before it reads any file
