"""Carries a sandbox's questions to the host, and its reports of what it blocked.

A question stays open while its command runs or anyone waits for it, because a tool that times out usually retries. It
is sent again to each host that attaches. If no host attaches for a while, the answer is no.
"""

import asyncio
import json
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from moorage.workspace.sandbox.policy import CLOSED, SandboxPolicy

POLL_SECONDS = 0.05
HOSTLESS_SECONDS = 20
MAX_OPEN_QUESTIONS = 64
MAX_UNSENT_REPORTS = 64
MAX_UNSENT_BYTES = 1 << 20  # beyond this, reports are dropped until the host has caught up
MAX_REPORT_CHARACTERS = 2000
MAX_KNOWN_COMMANDS = 256

Json = dict[str, Any]


class _Question:
    def __init__(self, message: Json) -> None:
        self.message = message
        self.waiters = 0
        self.answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()


class HostChannel:
    def __init__(self) -> None:
        self.policy: SandboxPolicy = CLOSED
        self.running: dict[str, str] = {}  # each command's text, by its key, the latest last
        self.host: asyncio.StreamWriter | None = None
        self._host_seen_at = time.monotonic()
        self._questions: dict[str, _Question] = {}
        self._unsent: deque[Json] = deque(maxlen=MAX_UNSENT_REPORTS)

    def attach(self, host: asyncio.StreamWriter) -> None:
        self.host = host
        while self._unsent:
            self.send(self._unsent.popleft())
        for question in self._questions.values():
            self.send(question.message)

    def send(self, message: Json) -> None:
        if self.host:
            self.host.write(json.dumps(message).encode() + b"\n")

    def enter(self, key: str, text: str) -> None:
        self.running[key] = text
        if len(self.running) > MAX_KNOWN_COMMANDS:
            del self.running[next(iter(self.running))]

    def leave(self, key: str) -> None:
        self.running.pop(key, None)
        self.tick()

    def key_or_latest(self, key: str) -> str:
        return key or next(reversed(self.running), "")

    async def ask(self, family: str, subject: str, key: str, is_waiting: Callable[[], bool]) -> bool:
        """Ask whether the command with this key may have the access that a rule of this family and subject grants."""
        key = self.key_or_latest(key)
        name = f"{family} {subject} {key}"
        if name not in self._questions:
            if len(self._questions) >= MAX_OPEN_QUESTIONS:
                return False
            about = {"family": family, "subject": subject, "key": key, "command": self.running.get(key, "")}
            self._questions[name] = _Question({"type": "ask", "id": name, **about})
            self.send(self._questions[name].message)
        question = self._questions[name]
        question.waiters += 1
        try:
            while not question.answer.done() and is_waiting():
                await asyncio.wait([question.answer], timeout=POLL_SECONDS)
        finally:
            question.waiters -= 1
        return question.answer.done() and question.answer.result()

    def answer(self, name: str, *, allow: bool) -> None:
        if question := self._questions.pop(name, None):
            question.answer.set_result(allow)

    def report(self, key: str, text: str) -> None:
        """Report something that was blocked. `text` completes "The sandbox …"."""
        message = {"type": "blocked", "key": self.key_or_latest(key), "text": text[:MAX_REPORT_CHARACTERS]}
        if self.host:
            if self.host.transport.get_write_buffer_size() < MAX_UNSENT_BYTES:
                self.send(message)
        elif message not in self._unsent:
            self._unsent.append(message)

    def tick(self) -> None:
        now = time.monotonic()
        self._host_seen_at = now if self.host else self._host_seen_at
        for name, question in list(self._questions.items()):
            is_wanted = question.waiters or question.message["key"] in self.running
            if not is_wanted or now - self._host_seen_at > HOSTLESS_SECONDS:
                self.send({"type": "withdrawn", "id": name})
                self.answer(name, allow=False)
