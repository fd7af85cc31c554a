"""A lease on a session's work. Whoever holds one renews it, and the host stops the work when it lapses."""

from moorage.core.values import BaseEvent, Failure

EXPIRY = Failure(code="lease_expired", message="The session's lease lapsed, so its work may go on elsewhere.")


class LeaseChanged(BaseEvent, frozen=True, kw_only=True, tag="lease.changed"):
    """The session may work until this Unix time or, with none, for as long as it needs."""

    until: float | None
