"""The event and operations for a client that runs work for someone else, as a fleet's worker does."""

from typing import Annotated

from msgspec import Meta

from moorage.core.host_commands import ErrandFinished
from moorage.core.values import Failure, FeatureEvent
from moorage.protocol.base import Done, Needs, SessionCommand

MAX_CHECK_CHARACTERS = 1_000_000
EXPIRY = Failure(code="lease_expired", message="The session's lease lapsed, so its work may go on elsewhere.")


class LeaseChanged(FeatureEvent, frozen=True, kw_only=True, tag="lease.changed"):
    """The session may work until this Unix time or, with none, for as long as it needs."""

    until: float | None


class SessionLease(SessionCommand[Done], frozen=True, kw_only=True):
    """Lets a session work `until` a Unix time or, with null, for as long as it needs.

    From then until it is renewed, every turn fails with `lease_expired`, work between turns ends, and child agents,
    background commands and checks are stopped.
    """

    operation = "session.lease"
    access = "drive"
    until: Annotated[float, Meta(ge=0, lt=2**33)] | None


class SessionCheck(SessionCommand[ErrandFinished], frozen=True, kw_only=True):
    """Runs a command in an idle session's workspace, under its mode, and answers when it has ended.

    The model is not told of it, and nobody is asked: one that would need approval is `forbidden`, unless it is
    `approved` and can run in the sandbox.
    """

    operation = "session.check"
    access = "drive"
    command: Annotated[str, Meta(min_length=1, max_length=MAX_CHECK_CHARACTERS)]
    approved: bool = False

    def needs(self) -> Needs:
        return Needs(session_id=self.session_id, runs_command=True)
