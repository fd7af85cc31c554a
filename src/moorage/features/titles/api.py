"""The `[titles]` table, and the operation that has a model write a session's title."""

from msgspec import Struct

from moorage.config.kinds import ModelName, Switch
from moorage.config.table import ConfigTable
from moorage.core.values import SessionInfo
from moorage.protocol.base import SessionCommand


class TitleSettings(Struct, frozen=True):
    generate: Switch = True
    model: ModelName | None = None


TITLES = ConfigTable("titles", TitleSettings, TitleSettings())


class TitleGenerate(SessionCommand[SessionInfo], frozen=True, kw_only=True):
    """Has a model write a short title. An interface sends this once a person has started the session's first turn.

    It does nothing if the session has been given a title, if its prompt is short, or if the request is not known to be
    cheap. With `force` it always asks, and replaces any title.
    """

    operation = "session.generateTitle"
    access = "drive"
    force: bool = False
