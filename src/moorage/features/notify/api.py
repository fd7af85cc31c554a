"""The `[notify]` and `[push]` tables, the operations on Web Push, and `session.watch`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Url, Variable
from moorage.config.table import ConfigTable
from moorage.core.values import Value
from moorage.protocol.accounts import Revision
from moorage.protocol.base import Done, Id, Operation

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


class PushSettings(Struct, frozen=True):
    services: Annotated[tuple[Url, ...], Meta(description='a list of addresses, such as ["https://push.example"]')] = ()


PUSH = ConfigTable("push", PushSettings, PushSettings())


class PushInfo(Value, frozen=True, kw_only=True):
    """`key` is the `applicationServerKey` to subscribe with. `endpoint` is that of the caller's subscription."""

    key: str
    endpoint: str | None


class PushQuery(Operation[PushInfo], frozen=True):
    """What a browser needs to subscribe to Web Push."""

    operation = "push.query"
    access = "read"


class PushSubscribe(Operation[Done], frozen=True, kw_only=True):
    """Has the caller's browser told when a session needs a person or has finished. A pairing has one subscription."""

    operation = "push.subscribe"
    access = "read"
    endpoint: Annotated[str, Meta(max_length=4000)]
    p256dh: Id
    auth: Id


class PushUnsubscribe(Operation[Done], frozen=True):
    """Ends the caller's subscription."""

    operation = "push.unsubscribe"
    access = "read"


class SessionWatch(Operation[Revision], frozen=True, kw_only=True):
    """Answers once any session's status has changed since `revision`, or after 25 seconds. With none, at once."""

    operation = "session.watch"
    access = "read"
    revision: Id | None = None
