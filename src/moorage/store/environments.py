"""Each session's environment variables. They hold keys, so they lie with the secrets and never in the log."""

import asyncio
import os
from pathlib import Path

import msgspec

from moorage.core.errors import MoorageError
from moorage.store.database import StoreError
from moorage.store.disk import replace_file


class Environments:
    def __init__(self, secrets: Path) -> None:
        self._folder = secrets / "environments"

    async def save(self, session_id: str, environment: dict[str, str]) -> None:
        def save() -> None:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            replace_file(self._path(session_id), msgspec.json.encode(environment))

        try:
            await asyncio.to_thread(save)
        except OSError as error:
            raise StoreError(self._folder, error) from None

    async def load(self, session_id: str) -> dict[str, str]:
        """The host's own environment, if the session was given none."""
        try:
            return msgspec.json.decode(await asyncio.to_thread(self._path(session_id).read_bytes), type=dict[str, str])
        except FileNotFoundError:
            return dict(os.environ)
        except (OSError, msgspec.DecodeError):
            message = (
                f"The environment of {session_id} cannot be read. `moorage run --session {session_id}` sets it anew."
            )
            raise MoorageError("damaged", message) from None

    def delete(self, session_id: str) -> None:
        self._path(session_id).unlink(missing_ok=True)

    def _path(self, session_id: str) -> Path:
        return self._folder / f"{session_id}.json"
