"""Waiting for what a job has to say, and putting it into words for the model."""

import asyncio
import time

from moorage.core.screen import last_frames, plain_text, screen_text
from moorage.core.text import head_and_tail
from moorage.keeper.link import KeeperLink
from moorage.keeper.messages import RecentOutput

POLL_SECONDS = 0.04
PROMPT_QUIET_SECONDS = 0.3
QUIET_SECONDS = 2.0
PATIENCE_SECONDS = 10.0
MAX_SHOWN_CHARACTERS = 20_000
MAX_REPLAYED_BYTES = 48 << 10  # of output that was read before, and may still be on the screen


async def wait_for_output(
    keeper: KeeperLink, key: str, epoch: str, offset: int, seconds: float | None = None
) -> RecentOutput:
    """Waits for the job's end, or for those seconds, or with none until its output after `offset` has paused.

    A pause within a line is likely a prompt, and a pause after a whole one is likely work.
    """
    began = changed = time.monotonic()
    quiet = QUIET_SECONDS
    while True:
        recent, now = await keeper.peek(key, epoch, offset), time.monotonic()
        if recent.end > offset:
            offset, changed = recent.end, now
            if text := plain_text(recent.data[-500:].decode(errors="replace")).strip("\r"):
                quiet = QUIET_SECONDS if text.endswith("\n") and recent.size else PROMPT_QUIET_SECONDS
        until = min(changed + quiet, began + PATIENCE_SECONDS) if seconds is None else began + seconds
        if recent.exit or recent.status or now >= until:
            return await keeper.peek(key, epoch)
        await asyncio.sleep(POLL_SECONDS)


async def unread_output(recent: RecentOutput, offset: int, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    """The output after `offset`. Of a terminal, the whole screen, and the lines that have left it since."""
    new = recent.since(offset)
    if recent.size:
        old = recent.data[: len(recent.data) - len(new)][-MAX_REPLAYED_BYTES:]
        text = await asyncio.to_thread(screen_text, old, new, recent.size)
    else:
        text = last_frames(plain_text(new.decode(errors="replace"))).rstrip("\n")
    lost = recent.end - offset - len(new)
    return head_and_tail(f"[… {lost:,} bytes left out …]\n{text}" if lost > 0 else text, limit)
