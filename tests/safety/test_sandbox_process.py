"""The process that many sessions' sandboxes share: what keeps them apart, and what its limits and its death do."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from moorage import processes
from moorage import protocol as p
from moorage.root import GATEWAY_PORT
from moorage.tools.sandbox_processes import SandboxLink
from moorage.workspace.sandbox import namespace, placeholders, process, session_sandbox
from moorage.workspace.sandbox.bubblewrap import Bubblewrap
from moorage.workspace.sandbox.descriptors import Descriptors
from moorage.workspace.sandbox.listeners import Listeners
from moorage.workspace.sandbox.namespace import Holder, Namespace
from moorage.workspace.sandbox.placeholders import Placeholders
from moorage.workspace.sandbox.policy import FULL
from moorage.workspace.sandbox.ports import MachinePorts, Ports
from moorage.workspace.sandbox.session_sandbox import IDLE_SECONDS, SessionSandbox
from moorage.workspace.sandbox.socket_source import SocketSource
from tests.rig import bash, gated, steps, until
from tests.safety.servers import serving

pytestmark = pytest.mark.e2e

BACKEND = Bubblewrap(shutil.which("bwrap"), shutil.which("nsenter"))
HOLDER = Holder(BACKEND.holder(), BACKEND.join_network())

CROWDING = """
import os, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
proxy = ("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2]))
held = []
for n in range(1200):
    held.append(socket.create_connection(proxy))
    if n % 50 == 0:
        time.sleep(0.01)
print("closed" if held[-1].recv(1) == b"" else "answered")
open("crowded", "w").close()
while not os.path.exists("go"):
    time.sleep(0.02)
"""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def first_process(rig, session):
    return processes.recorded(rig.root.sandbox_folder(session) / "holder")


def sandbox_process(rig, session):
    return parent_of(parent_of(first_process(rig, session)))


def run(rig, command, session=None):
    return rig.use("Bash", {"command": command}, session=session, mode="auto").text


def test_sessions_share_a_process_and_not_their_processes_sockets_or_approvals(rig):
    with serving(rig.workspace) as server:
        fetch = bash(f"curl -s {server.url}")
        first = rig.start(steps(fetch, "Done."), mode="auto")
        rig.answer(rig.asked())
        rig.wait()
        listen = "s = socket.socket(socket.AF_UNIX); s.bind(chr(0) + 'first'); s.listen(); time.sleep(300)"
        look = "grep -c @first /proc/net/unix; pgrep -cf 'time.slee[p]'"
        run(rig, f'{sys.executable} -c "import socket, time; {listen}" > /dev/null 2>&1 &', first)
        until(lambda: run(rig, look, first) == "1\n1\n")
        assert run(rig, look).startswith("0\n0\n")
        assert sandbox_process(rig, rig.sessions[-1]) == sandbox_process(rig, first)
        assert rig.outcome(fetch, "auto") == "ask" and server.hits == 1
        rig.stop()
    rig.client.call(p.TurnStop(session_id=first, withdraw_queued=True))


def test_a_session_that_opens_too_many_connections_is_told_and_the_others_keep_their_network(rig):
    rig.file("crowd.py", CROWDING)
    with serving(rig.workspace) as server:
        rig.configure(f"[sandbox]\nallow_ports = [{server.server_port}]")
        crowded = rig.start(steps(bash(f"{sys.executable} crowd.py"), "Done."), mode="auto")
        until(rig.file("crowded").exists)
        assert "Directory listing" in run(rig, f"curl -s {server.url}")
    rig.file("go", "")
    rig.client.call(p.TurnQuery(session_id=crowded, wait=True))
    [result] = [event.text for event in rig.client.transcript(crowded) if isinstance(event, p.ToolFinished)]
    assert result.startswith("closed\n") and "the session had too many open" in result


def test_the_death_of_the_process_ends_every_command_says_so_and_the_next_command_works(own):
    run(own, "setsid sleep 300 > /dev/null 2>&1 &")
    other = own.sessions[-1]
    first = first_process(own, other)
    session = own.start(steps(bash(gated()), bash("touch m; echo again"), "Done."), mode="auto")
    own.started()
    os.kill(sandbox_process(own, session), signal.SIGKILL)
    assert own.wait().status == "completed"
    killed, again = own.events(p.ToolFinished)
    assert killed.status == "error" and "The sandbox died, which ended every process in it" in killed.text
    assert again.text == "again\n"
    until(lambda: not Path(f"/proc/{first}/root").exists(), "the other sandbox to end")
    assert run(own, "pgrep -c sleep; true", other) == "0\n"
    assert any("The sandbox died" in getattr(event, "text", "") for event in own.client.transcript(other))


def test_the_end_of_one_sandbox_leaves_the_others_running(rig):
    run(rig, "sleep 300 > /dev/null 2>&1 &")
    kept = rig.sessions[-1]
    run(rig, "touch m")
    os.kill(first_process(rig, rig.sessions[-1]), signal.SIGKILL)
    until(lambda: not first_process(rig, rig.sessions[-1]))
    assert run(rig, "touch m; echo again", rig.sessions[-1]).startswith("again\n")
    assert run(rig, "pgrep -c sleep", kept) == "1\n"
    rig.client.call(p.TurnStop(session_id=kept, withdraw_queued=True))


def test_a_process_with_no_room_says_so_and_has_room_again_once_a_sandbox_ends(tmp_path):
    async def scenario():
        ready = asyncio.Event()
        server = process.SandboxProcess(tmp_path / "all", descriptors=2 * process.RESERVED_DESCRIPTORS)
        serving = asyncio.create_task(server.serve(ready.set))
        await ready.wait()
        link = await SandboxLink.connect(tmp_path / "all")
        following = asyncio.create_task(link.follow(lambda _: None))

        async def open_sandbox(name):
            (folder := tmp_path / "run/sandboxes" / name).mkdir(parents=True, exist_ok=True)
            places = {"folder": str(folder), "socket": str(tmp_path / name)}
            return await link.call({"type": "open", "holder": HOLDER.command, "joinNetwork": [], **places})

        async def visit(name):
            """An empty sandbox ends when its host leaves."""
            reader, writer = await asyncio.open_unix_connection(tmp_path / name)
            await reader.readline()
            writer.close()

        assert [await open_sandbox(name) for name in "aab"] == ["", "", FULL]
        await visit("a")
        while await open_sandbox("b") == FULL:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await visit("b")
        following.cancel()
        await serving

    asyncio.run(asyncio.wait_for(scenario(), 30))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run"]


def test_a_sandbox_s_idle_time_counts_from_the_end_of_its_last_process(tmp_path, monkeypatch):
    """If it ended together with a long command, the host could take that for its death."""
    now = [0.0]
    monkeypatch.setattr(session_sandbox, "time", SimpleNamespace(monotonic=lambda: now[0]))
    (folder := tmp_path / "run/sandboxes/a").mkdir(parents=True)
    (record := tmp_path / "run/commands/a-1").parent.mkdir()
    record.touch()

    async def scenario():
        outside = Namespace(Holder([], []), SocketSource())
        sandbox = SessionSandbox(folder, tmp_path / "a", outside, MachinePorts(), Descriptors(800).reserve(100))
        now[0] += 10 * IDLE_SECONDS
        assert await sandbox._is_needed()
        record.unlink()
        assert await sandbox._is_needed()
        now[0] += IDLE_SECONDS
        assert not await sandbox._is_needed()

    asyncio.run(scenario())


@pytest.mark.parametrize("is_bare", [False, True], ids=["usual", "with an old env and no ctypes"])
def test_the_namespaces_reap_orphans_and_give_sockets_of_their_own_network(monkeypatch, is_bare):
    source = SocketSource()
    if is_bare:
        monkeypatch.setattr(namespace, "FIRST_PROCESSES", [("/usr/bin/env", "--unknown"), namespace.FIRST_PROCESSES[1]])
        monkeypatch.setattr(source, "_can_join", False)

    async def scenario():
        await (inside := Namespace(HOLDER, source)).start()
        with socket.create_server(("127.0.0.1", 0)) as outside, (await inside.new_sockets(1))[0] as made:
            made.bind(outside.getsockname())
            made.listen()
            assert f":{made.getsockname()[1]:04X} " in Path(f"/proc/{inside.pid}/net/tcp").read_text()  # noqa: ASYNC240
        enter = [BACKEND.nsenter, "--preserve-credentials", f"--target={inside.pid}", "--user", "--pid"]
        assert await (await asyncio.create_subprocess_exec(*enter, "sh", "-c", "sleep 0.1 &")).wait() == 0
        while inside.processes():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await inside.end()
        assert not inside.is_whole()

    with contextlib.closing(source):
        asyncio.run(asyncio.wait_for(scenario(), 30))


def test_a_port_that_the_machine_s_server_has_left_is_not_taken_for_a_server_inside():
    """The sandbox would publish it, and the user's server could not start again."""
    source = SocketSource()
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        left, taken = one.getsockname()[1], other.getsockname()[1]

    async def scenario():
        await (inside := Namespace(HOLDER, source)).start()
        listeners = Listeners(Descriptors(800).reserve(100), lambda: None)
        ports = Ports(inside, listeners, SimpleNamespace(serve=None, serve_mirror=print))
        await ports.open()
        enter = [BACKEND.nsenter, "--preserve-credentials", f"--target={inside.pid}", "--user", "--pid"]
        await (await asyncio.create_subprocess_exec(*enter, "sh", "-c", "sleep 300 &")).wait()
        with (await inside.new_sockets(1))[0] as server:
            server.bind(("127.0.0.1", GATEWAY_PORT))  # which is never published
            server.listen()
            for port in (left, taken, taken):
                await ports.follow([port], list)
            has_published = ports.has_published
        await listeners.close()
        await inside.end()
        return has_published

    with contextlib.closing(source):
        assert not asyncio.run(asyncio.wait_for(scenario(), 30))


def test_a_sandbox_that_finds_git_s_placeholder_just_removed_spares_the_one_that_replaced_it(tmp_path, monkeypatch):
    leaving, slow, quick = Placeholders(), Placeholders(), Placeholders()
    leaving.hold([tmp_path])

    def read_late(descriptor, size):
        monkeypatch.undo()
        leaving.release()
        quick.hold([tmp_path])
        return os.read(descriptor, size)

    monkeypatch.setattr(placeholders, "os", SimpleNamespace(**vars(os) | {"read": read_late}))
    slow.hold([tmp_path])
    slow.release()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["commondir", "moorage"]
    quick.release()
    assert not any(tmp_path.iterdir())


def test_namespaces_that_cannot_be_made_give_the_reason():
    async def start():
        await Namespace(Holder([BACKEND.bwrap, "--no-such-option"], []), SocketSource()).start()

    with pytest.raises(OSError, match="no-such-option"):
        asyncio.run(start())


def test_a_sandbox_keeps_its_reserve_when_others_have_borrowed_all_the_rest():
    descriptors = Descriptors(800)
    first, second, third, _ = (descriptors.reserve(100) for _ in range(4))
    assert descriptors.reserve(100) is None
    assert first.take(250) and not first.take(1) and second.take(250)
    assert third.take(100) and not third.take(1)
    first.release()
    assert third.take(150) and descriptors.reserve(100)
