"""Stores each session's environment variables. They hold keys, so they are kept with the secrets, never in the log."""

import asyncio
import os
from pathlib import Path

from moorage.store.document import read_json, write_json


class Environments:
    def __init__(self, secrets: Path) -> None:
        self._folder = secrets / "environments"

    async def save(self, session_id: str, environment: dict[str, str]) -> None:
        await asyncio.to_thread(write_json, self._path(session_id), environment)

    async def load(self, session_id: str) -> dict[str, str]:
        """Return the host's own environment if the session was given none."""
        remedy = f"It is the environment of {session_id}, which `moorage run --session {session_id}` sets anew."
        stored = await asyncio.to_thread(read_json, self._path(session_id), dict[str, str], remedy)
        return dict(os.environ) if stored is None else stored

    def delete(self, session_id: str) -> None:
        self._path(session_id).unlink(missing_ok=True)

    def _path(self, session_id: str) -> Path:
        return self._folder / f"{session_id}.json"
