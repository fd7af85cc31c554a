"""A lease on a session's work."""

from moorage.core.values import BaseEvent


class LeaseChanged(BaseEvent, frozen=True, kw_only=True, tag="lease.changed"):
    """The session may work until this Unix time or, with none, for as long as it needs."""

    until: float | None
