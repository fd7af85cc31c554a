"""The operation by which a list of sessions stays fresh."""

from moorage.protocol.accounts import Revision
from moorage.protocol.base import Id, Operation

WATCH_SECONDS = 25


class SessionWatch(Operation[Revision], frozen=True, kw_only=True):
    """Answers once any session's status has changed since `revision`, or after 25 seconds. With none, at once."""

    operation = "session.watch"
    access = "read"
    revision: Id | None = None
