"""The sender of the current operation. Only its handler may read it, since the tasks that it starts inherit it."""

from contextvars import ContextVar

from moorage.core.values import Limits, Sender

SENDER: ContextVar[Sender | None] = ContextVar("sender", default=None)  # None is the owner, on the host's machine


def with_sender(limits: Limits | None = None) -> Limits:
    """Return the limits with the fields that only the host may set."""
    return (limits or Limits()).sent_by(SENDER.get())


def is_owner() -> bool:
    sender = SENDER.get()
    return sender is None or sender.access == "full"
