"""The host's connection to one session's berth."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from moorage.workspace.sandbox.policy import MAX_MESSAGE_BYTES, SandboxPolicy

Json = dict[str, Any]


class SandboxGoneError(Exception):
    """It exited, as it does when it has been idle."""


class SandboxLink:
    """`pid` is the process whose namespaces commands enter, and `port` that of the proxy."""

    def __init__(self, hello: Json, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.pid: int = hello["pid"]
        self.port: int = hello["port"]
        self._reader, self._writer = reader, writer
        self._policy: SandboxPolicy | None = None
        self._replies: dict[int, asyncio.Future[str]] = {}
        self._numbers = itertools.count()

    @classmethod
    async def connect(cls, socket: Path) -> "SandboxLink | None":
        try:
            reader, writer = await asyncio.open_unix_connection(socket, limit=MAX_MESSAGE_BYTES)
        except OSError:
            return None
        with contextlib.suppress(OSError, ValueError):
            return cls(json.loads(await reader.readline()), reader, writer)
        writer.close()
        return None

    async def follow(self, on_message: Callable[[Json], None]) -> None:
        """Until the berth is gone."""
        try:
            with contextlib.suppress(OSError):
                while (line := await self._reader.readline()).endswith(b"\n"):
                    message = json.loads(line)
                    if message["type"] != "reply":
                        on_message(message)
                    elif (waiter := self._replies.get(message["id"])) and not waiter.done():
                        waiter.set_result(message["problem"])
        finally:
            self._writer.close()
            for waiter in self._replies.values():
                if not waiter.done():
                    waiter.set_exception(SandboxGoneError())

    def set_policy(self, policy: SandboxPolicy) -> None:
        if policy != self._policy:
            self._policy = policy
            self.send({"type": "policy", "policy": policy})

    def send(self, message: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def call(self, message: Json) -> str:
        """What went wrong, if anything."""
        if self._writer.is_closing():
            raise SandboxGoneError
        self._replies[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self.send(message | {"id": number})
        try:
            return await self._replies[number]
        finally:
            del self._replies[number]
