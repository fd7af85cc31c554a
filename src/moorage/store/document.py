"""A small JSON file in the root, which the host caches. A change reaches the disk before it reaches the cache."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from moorage.core.errors import MoorageError
from moorage.store.database import StoreError
from moorage.store.disk import replace_file

T = TypeVar("T")
D = TypeVar("D")
S = TypeVar("S", bound=Struct)


class Document(Generic[S]):
    def __init__(self, file: Path, kind: type[S], remedy: str) -> None:
        """A missing file reads as `kind()`. `remedy` tells the user what to do about a damaged one."""
        self._file, self._kind, self._remedy = file, kind, remedy
        self._value: S | None = None
        self._writing = asyncio.Lock()

    async def read(self) -> S:
        if self._value is None:
            loaded = await asyncio.to_thread(read_json, self._file, self._kind, self._remedy)
            self._value = self._value or loaded or self._kind()
        return self._value

    @contextlib.asynccontextmanager
    async def editing(self) -> AsyncIterator[S]:
        """Yield a shallow copy, and save it unless the block raises. Assign to its fields, and never mutate them."""
        async with self._writing:
            yield (draft := copy.copy(await self.read()))
            if draft != self._value:
                saving = asyncio.ensure_future(self._save(draft))
                try:
                    await asyncio.shield(saving)
                finally:  # a cancelled caller must hold the lock until the write ends
                    await asyncio.wait([saving])

    async def _save(self, value: S) -> None:
        await asyncio.to_thread(write_json, self._file, value)
        self._value = value


def read_json(file: Path, kind: type[T], remedy: str) -> T | None:
    """Return None if there is no such file."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError):
        raise MoorageError("damaged", f"{file} cannot be read. {remedy}") from None


def read_json_or(file: Path, kind: type[T], default: D) -> T | D:
    """Return `default` if the file is missing or damaged."""
    with contextlib.suppress(MoorageError):
        return read_json(file, kind, "") or default
    return default


def write_json(file: Path, value: object) -> None:
    try:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(file, msgspec.json.encode(value))
    except OSError as error:
        raise StoreError(file, error) from None
