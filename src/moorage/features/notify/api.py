"""The `[notify]` table, and the operation that keeps a list of sessions up to date."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Url, Variable
from moorage.config.table import ConfigTable
from moorage.protocol.accounts import Revision
from moorage.protocol.base import Id, Operation

WATCH_SECONDS = 25


class NotifySettings(Struct, frozen=True):
    url: Url
    format: Annotated[Literal["ntfy", "slack", "json"], Meta(description='"ntfy", "slack" or "json"')] | None = None
    token_env: Variable | None = None
    link: Url | None = None
    events: Annotated[
        tuple[Literal["needs_input", "finished"], ...], Meta(description='a list of "needs_input" and "finished"')
    ] = ("needs_input", "finished")
    after_seconds: Annotated[float, Meta(ge=0, le=3600, description="a number of seconds from 0 to 3600")] = 0


NOTIFY: ConfigTable[NotifySettings | None] = ConfigTable("notify", NotifySettings | None, None)


class SessionWatch(Operation[Revision], frozen=True, kw_only=True):
    """Answers once any session's status has changed since `revision`, or after 25 seconds. With none, at once."""

    operation = "session.watch"
    access = "read"
    revision: Id | None = None
