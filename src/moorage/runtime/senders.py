"""Who sent the operation that is being handled. Only a handler may read it: the tasks that it starts inherit it."""

from contextvars import ContextVar

from moorage.core.values import Limits, Sender

SENDER: ContextVar[Sender | None] = ContextVar("sender", default=None)  # None is the owner, on the host's machine


def with_sender(limits: Limits | None = None) -> Limits:
    """With the fields that are the host's to set."""
    return (limits or Limits()).sent_by(SENDER.get())


def is_owner() -> bool:
    sender = SENDER.get()
    return sender is None or sender.access == "full"
