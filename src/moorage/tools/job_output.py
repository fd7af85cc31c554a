"""Waits for a job's output, and renders it as text for the model."""

import asyncio
import time

from moorage.core.screen import last_frames, plain_text, screen_text
from moorage.core.text import head_and_tail
from moorage.keeper.link import KeeperLink
from moorage.keeper.messages import RecentOutput

POLL_SECONDS = 0.04
PROMPT_QUIET_SECONDS = 0.3
QUIET_SECONDS = 2.0
MAX_WAIT_SECONDS = 10.0
MAX_SHOWN_CHARACTERS = 20_000
MAX_REPLAYED_BYTES = 48 << 10  # of output that was read before, and may still be on the screen


async def wait_for_output(
    keeper: KeeperLink, key: str, epoch: str, offset: int, seconds: float | None = None
) -> RecentOutput:
    """Wait until the job exits, or for `seconds`, or by default until its output after `offset` pauses.

    A pause within a line is probably a prompt, and a pause after a complete line is probably work in progress.
    """
    began = changed = time.monotonic()
    quiet = QUIET_SECONDS
    while True:
        recent, now = await keeper.peek(key, epoch, offset), time.monotonic()
        if recent.end > offset:
            offset, changed = recent.end, now
            if text := plain_text(recent.data[-500:].decode(errors="replace")).strip("\r"):
                quiet = QUIET_SECONDS if text.endswith("\n") and recent.size else PROMPT_QUIET_SECONDS
        until = min(changed + quiet, began + MAX_WAIT_SECONDS) if seconds is None else began + seconds
        if recent.exit or recent.status or now >= until:
            return await keeper.peek(key, epoch)
        await asyncio.sleep(POLL_SECONDS)


async def unread_output(recent: RecentOutput, offset: int, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    """Return the output after `offset`. For a terminal, return the screen and the lines that scrolled off since."""
    new = recent.since(offset)
    if recent.size:
        old = recent.data[: len(recent.data) - len(new)][-MAX_REPLAYED_BYTES:]
        text = await asyncio.to_thread(screen_text, old, new, recent.size)
    else:
        text = last_frames(plain_text(new.decode(errors="replace"))).rstrip("\n")
    lost = recent.end - offset - len(new)
    return head_and_tail(f"[… {lost:,} bytes left out …]\n{text}" if lost > 0 else text, limit)
