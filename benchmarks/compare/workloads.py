"""The work. Each workload is a generator: it yields samples at the end of a round, and the other agents take theirs.

A workload checks that the agent did the work, and raises `WorkError` if not.
"""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from benchmarks.compare import processes
from benchmarks.compare.rig import NAMESPACE_COMMAND, PROMPT, Job, Rig, in_thread, memory_until
from moorage.testing import Reply, Request

Samples = dict[str, list[float]]

STEPS_A_ROUND = 20
OUTPUT_BYTES = 1000
COMMANDS_A_SESSION = 5
FILES_A_FOLDER = 100
RECOVERY_SECONDS = 6


class Size(NamedTuple):
    runs: int
    repeats: int  # of the work that takes seconds
    steps: int
    chunks: int
    sessions: int
    files: int


FULL = Size(runs=11, repeats=3, steps=300, chunks=20_000, sessions=50, files=50_000)
SMALL = Size(runs=1, repeats=1, steps=22, chunks=200, sessions=2, files=200)


def start(job: Job, size: Size) -> Iterator[Samples]:
    """A turn with no command. For an agent that leaves no process between runs, cold and warm are the same."""
    with Rig(job) as rig:
        rig.run()
        for _ in range(size.runs):
            if rig.agent.stop:
                rig.stop()
                cold = rig.run()
                rig.run()  # a warm run must not overlap the end of the host's start-up
                yield {"cold": [cold], "warm": [rig.run()]}
            else:
                took = rig.run()
                yield {"cold": [took], "warm": [took]}


class _LongTurn:
    """A script of many commands. It holds its reply at the end of each round, while other agents take theirs."""

    def __init__(self, rig: Rig, steps: int, suffix: str = "") -> None:
        self._step_times: list[float] = []
        self._paused = threading.Event()
        self._resume = threading.Semaphore(0)
        self._completed = 0
        self._rig = rig
        self._steps = steps
        self._suffix = suffix
        self._replied_at = 0.0

    def __call__(self, request: Request) -> Reply:
        self._rig.model.requests.clear()  # each holds the whole history
        done = len(request.results)
        if done:
            self._step_times.append((request.arrived_at - self._replied_at) * 1000)
            self._completed += str(self._numbers(done - 1)[-1]) in request.results[-1]
        if done and (done % STEPS_A_ROUND == 0 or done == self._steps):
            self._paused.set()
            self._resume.acquire()
        if done == self._steps:
            return self._rig.answer(request)
        numbers = self._numbers(done)
        reply = self._rig.command(request, f"seq {numbers[0]} {numbers[-1]}{self._suffix}")
        self._replied_at = time.monotonic()
        return reply

    def rounds(self) -> Iterator[tuple[list[float], list[float]]]:
        """Runs the turn. Yields each round's step times and memory samples."""
        self._rig.script = self
        run = in_thread(self._rig.run, self._paused)
        while True:
            memory = memory_until(self._paused)
            self._paused.clear()
            if run.done():
                break
            times, self._step_times = self._step_times, []
            yield times, memory
            self._resume.release()
        run.result()
        self._rig.require(self._completed == self._steps, f"The model got the output of {self._completed} commands.")

    @staticmethod
    def _numbers(step: int) -> range:
        """Each step prints other lines, so that no agent can store its output once for all."""
        lines = OUTPUT_BYTES // len("5000000\n")
        return range(5_000_000 + step * lines, 5_000_000 + (step + 1) * lines)


def steps(job: Job, size: Size) -> Iterator[Samples]:
    """One long turn. A step lasts from the start of the model's reply to the end of the next request."""
    with Rig(job) as rig:
        rig.run()
        rig.stop()
        stored = rig.stored_bytes()
        for times, memory in _LongTurn(rig, size.steps).rounds():
            yield {"step": times, "memory": memory}
        rig.stop()
        disk = (rig.stored_bytes() - stored) / (size.steps * OUTPUT_BYTES)
    yield {"disk": [disk]}


def writes(job: Job, size: Size) -> Iterator[Samples]:
    """The same steps, with a command that also writes a file. Moorage prepares more for such a command."""
    with Rig(job) as rig:
        count = size.steps // 5
        for times, _ in _LongTurn(rig, count, " | tee -a numbers").rounds():
            yield {"writing_step": times}
        rig.require((rig.workspace / "numbers").stat().st_size == count * OUTPUT_BYTES, "The file is incomplete.")


def stream(job: Job, size: Size) -> Iterator[Samples]:
    """One long answer in paragraphs, sent as fast as the agent reads it."""
    words = [f"word{number}" + (" " if number % 50 else "\n\n") for number in range(1, size.chunks + 1)]
    with Rig(job) as rig:
        rig.run()
        reply = rig.answer(next(request for request in rig.model.requests if request.tools), words)
        rig.script = lambda _: reply
        for _ in range(size.repeats):
            yield {"stream": [rig.run()]}


def _repository(folder: Path, files: int) -> Path:
    """The first worker makes it, and the others share it."""
    if not folder.exists():
        for number in range(files):
            path = folder / f"part{number // FILES_A_FOLDER}/file{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"This is file {number}.\n" * 100)
        settings = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "gc.auto=0"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add the files"]):
            subprocess.run(["git", *settings, *words], cwd=folder, check=True)
        subprocess.run(["sync", "--file-system", folder], check=True)
    return folder


def repository(job: Job, size: Size) -> Iterator[Samples]:
    """A turn whose one command changes a file in a large repository. The first turn is the agent's first run ever."""
    folder = _repository(Path(job.scratch, "repository"), size.files)
    changed = folder / "part0/file0.txt"
    yield {}
    for _ in range(size.repeats):
        with Rig(job, folder) as rig:
            rig.script = _commands(rig, [f"echo changed >> {changed.relative_to(folder)}"])
            before = changed.read_text()
            first, *later = (rig.run() for _ in range(3))
            rig.require(changed.read_text() == before + "changed\n" * 3, "The file was not changed once a turn.")
        yield {"first_turn": [first], "later_turn": later}


def _commands(rig: Rig, commands: Sequence[str]) -> Callable[[Request], Reply]:
    def script(request: Request) -> Reply:
        done = len(request.results)
        return rig.command(request, commands[done]) if done < len(commands) else rig.answer(request)

    return script


class _AcpClient:
    def __init__(self, rig: Rig, command: Sequence[str]) -> None:
        self._rig = rig
        self._process = rig.start(command, stdin=subprocess.PIPE)
        self._sent = 0
        self.call("initialize", {"protocolVersion": 1, "clientCapabilities": {}})

    def call(self, method: str, *parameters: dict[str, Any]) -> list[dict[str, Any]]:
        """Sends one request for each set of parameters, all at once, and waits for their results."""
        assert self._process.stdin and self._process.stdout
        for one in parameters:
            self._sent += 1
            request = {"jsonrpc": "2.0", "id": self._sent, "method": method, "params": one}
            print(json.dumps(request), file=self._process.stdin, flush=True)
        results: list[dict[str, Any]] = []
        while len(results) < len(parameters):
            line = self._process.stdout.readline()
            self._rig.require(line, f"The agent exited during {method}.")
            message = json.loads(line)
            if "id" in message:
                self._rig.require("result" in message, f"{method} led to {line[:300]}")
                results.append(message["result"])
        return results

    def prompt_new_sessions(self, count: int) -> float:
        """Opens the sessions one by one, prompts them all at once, and returns the seconds that both took."""
        began = time.monotonic()
        new = {"cwd": str(self._rig.workspace), "mcpServers": []}
        sessions = [self.call("session/new", new)[0]["sessionId"] for _ in range(count)]
        prompt = [{"type": "text", "text": PROMPT}]
        ends = self.call("session/prompt", *({"sessionId": session, "prompt": prompt} for session in sessions))
        self._rig.require(all(end["stopReason"] == "end_turn" for end in ends), "A turn ended early.")
        return time.monotonic() - began


def sessions(job: Job, size: Size) -> Iterator[Samples]:
    """Many sessions that run a few commands each, over one connection of the Agent Client Protocol."""
    commands = [*(f"echo command {number}" for number in range(1, COMMANDS_A_SESSION)), NAMESPACE_COMMAND]
    with Rig(job) as rig:
        if not rig.agent.acp:
            return
        rig.script = _commands(rig, commands)
        client, ended = _AcpClient(rig, rig.agent.acp), threading.Event()
        seconds = in_thread(lambda: client.prompt_new_sessions(size.sessions), ended)
        samples = {"sessions_memory": memory_until(ended), "sessions_time": [seconds.result()]}
        last_results = [r.results[-1] for r in rig.model.requests if len(r.results) == COMMANDS_A_SESSION]
        rig.require(len(last_results) >= size.sessions, f"Only {len(last_results)} sessions ran all their commands.")
        for result in last_results:
            rig.require_default_sandbox(result)
    yield samples


def crash(job: Job, size: Size) -> Iterator[Samples]:
    """During a command, kills the program that was launched and the process that talks to the model."""
    talkers: set[int] = set()
    got_output = threading.Event()

    def script(request: Request) -> Reply:
        if not talkers:
            talkers.update(processes.connected_to(urlsplit(rig.model.url).port or 0))
            return rig.command(request, "echo once >> started; sleep 1; echo $((1000 + 234))")
        if any("1234" in result for result in request.results):
            got_output.set()
        return rig.answer(request)

    with Rig(job) as rig:
        rig.script = script
        started = rig.workspace / "started"
        launched = rig.start([*rig.agent.run, PROMPT])
        while not started.exists():
            rig.require(launched.poll() is None, "The run ended before its command began.")
            time.sleep(0.01)
        rig.require(talkers, "No process was connected to the model.")
        for pid in {launched.pid, *talkers}:
            processes.kill(pid)
        recovered = got_output.wait(RECOVERY_SECONDS) and started.read_text() == "once\n"
    yield {"recovers": [recovered]}


def check(job: Job, size: Size) -> Iterator[Samples]:
    """Comes before all else. It checks the agent's sandbox, and brings its files into the page cache."""
    with Rig(job) as rig:
        rig.script = _commands(rig, [NAMESPACE_COMMAND])
        rig.run()
        rig.require_default_sandbox(next(r.results[0] for r in rig.model.requests if r.results))
    yield {}


MEASURED = {work.__name__: work for work in (start, steps, writes, stream, repository, sessions, crash)}
WORKLOADS = {"check": check, **MEASURED}
