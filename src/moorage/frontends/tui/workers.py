"""Background work that ends with the screen or widget that owns it."""

from collections.abc import Awaitable, Callable

from textual.dom import DOMNode
from textual.worker import Worker


def spawn(owner: DOMNode, work: Callable[[], Awaitable[object]], group: str = "default") -> Worker[None]:
    """Takes a function and not a coroutine, since one that is cancelled before it begins prints a warning."""

    async def run() -> None:
        await work()

    return owner.run_worker(run, group=group, description="")
