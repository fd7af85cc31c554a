"""Clients of the host: `Client` for asyncio, and `BlockingClient` for scripts, and `run` for a single prompt."""

from importlib import import_module
from typing import TYPE_CHECKING

from moorage.client.blocking import BlockingClient
from moorage.client.launch import local_environment
from moorage.client.view import SessionView
from moorage.core.errors import MoorageError

if TYPE_CHECKING:
    from moorage.client.asynchronous import Client, Subscription
    from moorage.client.results import RunResult
    from moorage.client.running import run

__all__ = [
    "BlockingClient",
    "Client",
    "MoorageError",
    "RunResult",
    "SessionView",
    "Subscription",
    "local_environment",
    "run",
]
_LAZY = {"Client": "asynchronous", "Subscription": "asynchronous", "run": "running", "RunResult": "results"}


def __getattr__(name: str) -> object:
    """Importing asyncio would double the start-up time of a command that has no use for it."""
    if name in _LAZY:
        return getattr(import_module(f"moorage.client.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
