"""A real Temporal server, and workers on roots of their own."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess

from moorage.client import MoorageError
from moorage.root import is_locked
from tests.rig import BIN, FULL_MODE, PATIENCE, Rig, shut_down, until

PRICE = "[connections.scripted.models.model]\ncontext_window = 200000\nprice = { input = 100, output = 100 }\n"


def find_temporal():
    return shutil.which("temporal", path=f"{BIN}:{os.environ['PATH']}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def git(folder, *words, **options):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, words)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, **options).stdout.strip()


def commit(repo, **files):
    if not repo.exists():
        git(repo.parent, "init", "-q", "-b", "main", repo)
    for name, text in files.items():
        (repo / name).write_text(text)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Change")
    return git(repo, "rev-parse", "HEAD")


class Server:
    """Its state is in a file, so that it can be killed and started again."""

    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.start()

    def start(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", self.port, "--db-filename", self._folder / "state.db"]
        with (self._folder / "temporal.log").open("a") as log:
            command = [find_temporal(), "server", "start-dev", *map(str, options)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        until(lambda: self.cli("operator", "namespace", "describe", "-n", "default").returncode == 0, "Temporal")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def forget(self):
        for path in self._folder.glob("state.db*"):
            path.unlink()

    def cli(self, *words):
        return subprocess.run([find_temporal(), *words, "--address", self.address], capture_output=True, text=True)


class Machine(Rig):
    settings = FULL_MODE

    def start_worker(self, *words):
        self.log = self.workspace / f"worker-{len(self._children)}.log"
        with self.log.open("w") as log:
            self.worker = self.spawn("fleet", "worker", *words, stderr=log)
        return self

    def has_logged(self, text):
        return until(lambda: text in self.log.read_text(), f"{text!r} in {self.log}")

    def kill_worker(self):
        self.worker.kill()
        self.worker.wait()

    def lose(self):
        """The worker, its host and its keeper die together."""
        self.worker.send_signal(signal.SIGSTOP)
        self.kill_host(keeper_too=True)
        self.kill_worker()

    def close(self):
        super().close()
        if is_locked(self.root.host_lock) or is_locked(self.root.keeper_lock):
            with contextlib.suppress(MoorageError):
                shut_down(self.root)


class Fleet:
    """One queue on the server, with its store, a repository, and a desk from which batches are run."""

    def __init__(self, folder, server, model):
        self.folder, self.server, self.model = folder, server, model
        self.repo, self.out, self.store = folder / "repo", folder / "out", folder / "store"
        self.base = commit(self.repo, notes="first\n")
        self.queue = folder.name
        self.machines = []
        self.desk = self.machine()

    def close(self):
        for machine in self.machines:
            machine.close()

    def machine(self):
        number = len(self.machines)
        self.machines.append(made := Machine(self.folder / f"root{number}", self.folder / f"cwd{number}", self.model))
        made.configure(PRICE)
        made.environment["TEMPORAL_ADDRESS"] = self.server.address
        return made

    def worker(self, *words, on=None, slots=1, mode="full"):
        words = ["--queue", self.queue, "--slots", slots, *(["--mode", mode] if mode else []), *words]
        return (on or self.machine()).start_worker(*words)

    def write_jobs(self, *jobs):
        """A job that is given as a word has that for its id and its prompt."""
        jobs = [{"id": job} if isinstance(job, str) else job for job in jobs]
        lines = [json.dumps({"repo": str(self.repo), "prompt": job["id"], **job}) + "\n" for job in jobs]
        (self.folder / "jobs.jsonl").write_text("".join(lines))

    def words(self, *more):
        places = ["--out", self.out, "--store", self.store, "--queue", self.queue]
        return ["fleet", "run", self.folder / "jobs.jsonl", *places, *more]

    def run(self, *more):
        return self.desk.cli(*self.words(*more))

    def start(self, *more):
        return self.desk.spawn(*self.words(*more))

    def status(self):
        return self.desk.json("fleet", "status", self.out)

    def result(self, job):
        return json.loads((self.out / f"{job}.json").read_text())

    def results(self):
        return {path.stem: self.result(path.stem) for path in self.out.glob("*.json")}

    def published(self):
        """The job of each result that any ledger names."""
        entries = [json.loads(path.read_text()) for path in self.store.glob("*/ledger/*.json")]
        names = [outcome["result"] for entry in entries for outcome in entry["outcomes"]]
        return sorted(json.loads((self.store / name).read_text())["id"] for name in names)

    def checkpoints(self):
        return [path.read_text() for path in self.store.glob("*/work/*/*.patch")]

    def patched(self, job):
        """A new clone with the job's patch applied."""
        git(self.folder, "clone", "-q", self.repo, copy := self.folder / f"patched-{job}")
        git(copy, "checkout", "-q", self.result(job)["commit"])
        git(copy, "apply", self.out / f"{job}.patch")
        return copy

    def gate(self):
        """Shell that says that it has started, and waits for `open_gate`, on whichever machine."""
        return f"echo $$ >> {self.folder}/started; until [ -e {self.folder}/go ]; do sleep 0.1; done"

    def at_gate(self, number):
        """The pids of the commands that have come to it, once there are this many."""
        (started := self.folder / "started").touch()
        until(lambda: len(started.read_text().split()) >= number, "the gate to be reached")
        return [int(pid) for pid in started.read_text().split()]

    def open_gate(self):
        (self.folder / "go").touch()

    def asked(self, job):
        return [request for request in self.model.requests if request.is_main and job in request.prompts[0].split()]


def finish(run):
    stdout, stderr = run.communicate(timeout=6 * PATIENCE)
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(run.args, run.returncode, stdout, stderr)
