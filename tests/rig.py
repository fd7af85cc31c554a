"""A real host on a scratch root, with a scripted model and a workspace."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient, MoorageError
from moorage.root import Root, is_locked
from moorage.testing import Call, Reply
from tests.forking.programs import ForkingRoot

BIN = Path(sys.executable).parent
PATIENCE = 30
FULL_MODE = 'mode = "full"'


def until(find, what="a condition"):
    """For facts outside the log, such as files and processes, which announce nothing."""
    deadline = time.monotonic() + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return found


def is_alive(pid):
    assert pid, "the process was never found"
    if sys.platform == "linux":  # `ps` reads every process, which is too slow for a loop that polls
        try:
            return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] not in (b"Z", b"X")
        except (FileNotFoundError, ProcessLookupError):
            return False
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def outer_pid(pid, folder):
    """The machine's pid of a process that works in this folder, from its pid in a sandbox. None if it has ended."""
    if sys.platform != "linux":
        return pid
    for name in filter(str.isdigit, reversed(os.listdir("/proc"))):  # noqa: PTH208
        with contextlib.suppress(OSError):
            is_there = os.readlink(f"/proc/{name}/cwd") == str(folder)  # noqa: PTH115
            if is_there and re.search(rf"(?m)^NSpid:.*\t{pid}$", Path(f"/proc/{name}/status").read_text()):
                return int(name)
    return None


def files_holding(folder, text):
    """Files and folders may come and go meanwhile, which `rglob` would raise for."""
    found, wanted = [], text.encode() if isinstance(text, str) else text
    for path in (Path(parent, name) for parent, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(OSError):
            found += [path] if path.is_file() and wanted in path.read_bytes() else []
    return found


def bash(command, **arguments):
    return Call("Bash", {"command": command, **arguments})


def gated(name="go"):
    """Shell that says that it has started, and then waits for a file."""
    return f"echo $$ >> started; until [ -e {name} ]; do sleep 0.02; done"


def steps(*replies):
    """A script that goes by the history, so that a request that is made again gets the same reply."""

    def script(request):
        reply = replies[min(len(request.results), len(replies) - 1)]
        return Reply(calls=[reply]) if isinstance(reply, Call) else reply

    return script


def of_type(events, kind):
    return [event for event in events if isinstance(event, kind)]


def refusal(action):
    try:
        action()
    except MoorageError as error:
        return error
    raise AssertionError("it was not refused")


def fill(rig, leaving=0):
    """Fills the disk that holds the workspace."""
    filler = rig.workspace.parent / "filler"
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 16))
    os.truncate(filler, filler.stat().st_size - leaving)
    return filler


def end_sandboxes(root):
    """A sandbox ends with its folder. Otherwise it would be polled for 30 idle seconds."""
    for folder in root.sandbox_folder("any").parent.glob("*"):
        shutil.rmtree(folder, ignore_errors=True)


def bind_as(listener, root, name):
    """A long root's sockets lie outside it, where one may be left from an earlier run."""
    root.socket(name).unlink(missing_ok=True)
    listener.bind(str(root.socket(name)))


def sharing_scope(fixture_name, config):
    """Quick tests share a host for the whole run. Each e2e file has its own, since its screens list every session."""
    return "session" if config.option.markexpr == "not e2e" else "module"


def shut_down(root):
    with contextlib.suppress(MoorageError), BlockingClient(root, start=is_locked(root.keeper_lock)) as client:
        client.call(p.HostStop(end_work=True))


class Rig:
    fork_servers = None  # the test suite has them; benchmarks and scripts start every program in the ordinary way
    settings = ""  # the start of every configuration, which a test's `settings` mark gives

    def __init__(self, root, workspace, model, *, forks_hosts=False, settings=None):
        self.settings = self.settings if settings is None else settings
        self.root = ForkingRoot(root, self.fork_servers) if forks_hosts else Root(root)
        self.workspace, self.model = workspace, model
        self.root.path.mkdir(parents=True, exist_ok=True)
        self.workspace.mkdir(exist_ok=True)
        self.environment = {**os.environ, "MOORAGE_HOME": str(self.root.path)}
        self.client = BlockingClient(self.root)
        self.sessions = []
        self._children = []
        self._pids = {}
        self.configure()

    def close(self):
        for child in self._children:
            child.kill()
            child.communicate()
        self.client.close()

    def configure(self, extra="", *, top="", api="openai-chat"):
        self.root.config.write_text(f"{self.settings}\n{top}\n{self.model.config(api)}{extra}\n")

    def open_to_callers(self):
        """For a remote caller, whose first session here comes before any of the owner's."""
        self.configure(f'[gateway]\nfolders = ["{self.workspace}"]')

    def without_a_sandbox(self):
        """As on a machine whose kernel refuses bubblewrap."""
        (folder := self.workspace.parent / "broken").mkdir()
        (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
        (folder / "bwrap").chmod(0o755)
        self.environment["PATH"] = f"{folder}:{self.environment['PATH']}"

    def session(self, **options):
        options = {"cwd": str(self.workspace), "environment": self.environment, **options}
        self.sessions.append(self.client.call(p.SessionCreate(**options)).id)
        return self.sessions[-1]

    def outcome(self, call, mode, **options):
        """Either ask, or the status of the call's result."""
        turn = self.turn(steps(call, "Done."), mode=mode, **options)
        return "ask" if turn.status == "waiting" else self.events(p.ToolFinished)[-1].status

    def start(self, script=None, text="Do it.", *, session=None, mode=None, **options):
        """Starts a turn, and returns its session."""
        if script is not None:
            self.model.play(script)
        session = session or self.session(mode=mode)
        self.client.call(p.TurnStart(session_id=session, text=text, mode=mode, **options))
        return session

    def wait(self, session=None, turn=None):
        return self.client.call(p.TurnQuery(session_id=session or self.sessions[-1], turn_id=turn, wait=True))

    def idle(self, session=None):
        """The snapshot once all work has ended, a goal and child agents included, or a person is needed."""
        return self.once(lambda snapshot: snapshot.session.status in ("idle", "waiting"), session)

    def once(self, holds, session=None):
        snapshot = self.snapshot(session)
        with contextlib.closing(self.client.follow(snapshot.session.id, after=snapshot.session.last_seq)) as items:
            while not holds(snapshot):
                next(items)
                snapshot = self.snapshot(session)
        return snapshot

    def turn(self, script=None, text="Do it.", **options):
        return self.wait(self.start(script, text, **options))

    def use(self, name, arguments, **options):
        """The result of one call, made in a turn of its own."""
        turn = self.turn([Reply(calls=[Call(name, arguments)]), "Done."], **options)
        assert turn.status == "completed", turn
        return self.events(p.ToolFinished, options.get("session"))[-1]

    def events(self, kind=object, session=None):
        return of_type(self.client.transcript(session or self.sessions[-1]), kind)

    def next_event(self, kind, session=None, *, after=0):
        with contextlib.closing(self.client.follow(session or self.sessions[-1], after=after)) as items:
            return next(item for item in items if isinstance(item, kind))

    def snapshot(self, session=None):
        return self.client.call(p.SessionQuery(session_id=session or self.sessions[-1]))

    def send(self, text, **options):
        return self.client.call(p.MessageSend(session_id=self.sessions[-1], text=text, **options)).message_id

    def stop(self, **options):
        self.client.call(p.TurnStop(session_id=self.sessions[-1], **options))
        return self.wait()

    def asked(self):
        assert (turn := self.wait()).status == "waiting", turn
        return self.snapshot().interactions[0]

    def answer(self, interaction, allow=True, **fields):
        self.client.call(p.InteractionAnswer(interaction_id=interaction.id, answer=p.Answer(allow=allow, **fields)))

    def file(self, name, content=None):
        path = self.workspace / name
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def started(self):
        """The machine's pid of a `gated` command, once it runs. It fails if the command has started twice."""
        file = self.file("started")
        pid = int(until(lambda: file.exists() and file.read_text(), "the command"))
        if (start := (pid, file.stat().st_mtime_ns)) not in self._pids:  # a test may ask again after it has ended
            self._pids[start] = outer_pid(pid, self.workspace)
        return self._pids[start]

    def spawn(self, *words, program=BIN / "moorage", launcher=(), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.workspace, "env": self.environment, "text": True, **pipes, **options}
        self._children.append(subprocess.Popen([*launcher, program, *map(str, words)], **options))
        return self._children[-1]

    def cli(self, *words, input=None, **options):
        if self.fork_servers and options.keys() <= {"cwd", "env"}:
            options["launcher"] = self.fork_servers.routes().launcher("moorage", options.get("env", self.environment))
        child = self.spawn(*words, **({"stdin": subprocess.PIPE} if input else {}), **options)
        stdout, stderr = child.communicate(input, timeout=2 * PATIENCE)
        self._children.remove(child)
        assert "Traceback" not in stderr
        return subprocess.CompletedProcess(words, child.returncode, stdout, stderr)

    def json(self, *words):
        done = self.cli(*words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def status(self):
        return self.client.call(p.HostStatus())

    def registration(self):
        with contextlib.suppress(FileNotFoundError):
            return json.loads(self.root.registration.read_text())
        return {}

    def kill_host(self, *, keeper_too=False):
        """Leaves no client attached."""
        status = self.status()
        self.client.close()
        victims = [status.pid, status.keeper_pid] if keeper_too else [status.pid]
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither sees the other go
            for pid in victims:
                os.kill(pid, number)
        until(lambda: not any(map(is_alive, victims)), "them to die")
        return status

    def stop_host(self):
        self.client.call(p.HostStop())
        self.client.close()
        until(lambda: not is_locked(self.root.host_lock), "the host to exit")

    def wire(self, *, hello=True):
        self.status()
        return Wire(self.registration()["endpoint"], hello)


class Wire:
    """A client with nothing between the test and the socket."""

    def __init__(self, endpoint, hello):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE)
        self.socket.connect(endpoint)
        self._lines = self.socket.makefile("rb")
        if hello:
            self.accepted = self.exchange({"kind": "hello", "protocolMin": 1, "protocolMax": 1, "surface": "test"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def send(self, frame):
        self.socket.sendall((frame if isinstance(frame, bytes) else json.dumps(frame).encode()) + b"\n")

    def read(self):
        return json.loads(self._lines.readline())

    def exchange(self, frame):
        self.send(frame)
        return self.read()

    def call(self, operation, **given):
        return self.exchange({"requestId": "r", "operation": operation, "input": given})
