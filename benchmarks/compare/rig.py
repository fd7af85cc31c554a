"""One agent, with a new home folder and a scripted model of its own."""

import itertools
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.compare import agents, install, processes
from moorage.core.values import Usage
from moorage.testing import Call, Reply, Request, ScriptedModel
from moorage.testing.dialect import RenderedReply
from moorage.testing.server import DIALECTS

PROMPT = "Carry out the task."
ANSWER = "The task is complete."
SAMPLE_SECONDS = 0.2

_USAGE = Usage(input=20, output=10)  # small, so that no agent compacts


class WorkError(Exception):
    """The agent did not do the work, so its figures would mean nothing."""


@dataclass(frozen=True)
class Job:
    """What a worker is told. `scratch` is shared by all workers."""

    agent: str
    workload: str
    scratch: str
    peers: str
    baseline: str | None
    is_small: bool


class Rig:
    """`script` answers the agent's steps. A request with no tools, such as one for a title, is answered here."""

    def __init__(self, job: Job, workspace: Path | None = None) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=job.scratch))
        self._serials = itertools.count(1)
        self.script: Callable[[Request], Reply] = self.answer
        self.home = self._folder / "home"
        self.workspace = workspace or self._folder / "project"
        self.home.mkdir()
        self.workspace.mkdir(exist_ok=True)
        self.model = ScriptedModel(lambda request: self.script(request) if request.tools else "A title")
        self.agent = agents.SET_UP[job.agent](agents.Places(self.home, Path(job.peers), self.model.url, job.baseline))
        self._environment = {
            "HOME": str(self.home),
            "PWD": str(self.workspace),
            "PATH": f"{install.programs(Path(job.peers))}:/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "DO_NOT_TRACK": "1",
            **self.agent.variables,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        processes.end_all()
        self.model.close()

    def answer(self, request: Request, before: Iterable[str] = ()) -> Reply:
        """The reply that ends a turn."""
        return self._rendered(request, Reply([*before, ANSWER], usage=_USAGE))

    def command(self, request: Request, command: str) -> Reply:
        """A reply that calls the agent's shell tool."""
        call = Call(self.agent.shell_tool, {self.agent.shell_argument: command})
        return self._rendered(request, Reply("I will run a command.", [call], usage=_USAGE))

    def _rendered(self, request: Request, reply: Reply) -> Reply:
        """Encodes the reply ahead of time, so that the agent does not wait for the model while it is timed."""
        dialect = DIALECTS[request.api]
        rendered = RenderedReply(reply, next(self._serials), len(request.raw))
        return Reply(raw=[*dialect.opening(rendered), *dialect.closing(rendered)])

    def start(self, command: Sequence[str], *, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        with (self._folder / "stderr").open("w") as stderr:
            streams: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": stderr}
            return subprocess.Popen(command, cwd=self.workspace, env=self._environment, text=True, **streams)

    def run(self) -> float:
        """Runs one turn, and returns the milliseconds from launch to exit."""
        began = time.monotonic()
        process = self.start([*self.agent.run, PROMPT])
        output = process.communicate()[0]
        took = time.monotonic() - began
        self.require(ANSWER in output and process.returncode == 0, "The run did not end with the model's answer.")
        return took * 1000

    def stop(self) -> None:
        """Leaves nothing of the agent running, as after a restart of the machine."""
        if self.agent.stop:
            self.start(self.agent.stop).communicate()
        processes.end_all()

    def stored_bytes(self) -> int:
        return sum(path.lstat().st_size for path in self.home.rglob("*") if path.is_file())

    def require(self, condition: object, failure: str) -> None:
        if not condition:
            refusals = [request.refusal for request in self.model.requests if request.refusal]
            details = refusals[-1:] or (self._folder / "stderr").read_text(errors="replace").splitlines()[-3:]
            raise WorkError(" ".join([failure, *details]))

    def require_default_sandbox(self, result: str) -> None:
        """Takes the result of `NAMESPACE_COMMAND`. Both sandboxes give a command a mount namespace of its own."""
        self.require("mnt:[" in result, f"The command did not run: {result[:200]}")
        is_sandboxed = str(Path("/proc/self/ns/mnt").readlink()) not in result
        if is_sandboxed != self.agent.is_sandboxed:
            raise WorkError(f"The command ran {'in' if is_sandboxed else 'outside'} a sandbox, against the default.")


NAMESPACE_COMMAND = "readlink /proc/self/ns/mnt"


def in_thread(work: Callable[[], Any], done: threading.Event) -> Future[Any]:
    """Sets `done` when the work ends. The thread does not keep a worker that has failed from exiting."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        done.set()

    threading.Thread(target=run, daemon=True).start()
    return future


def memory_until(event: threading.Event) -> list[float]:
    samples = []
    while not event.wait(SAMPLE_SECONDS):
        samples.append(processes.megabytes())
    return [*samples, processes.megabytes()]
