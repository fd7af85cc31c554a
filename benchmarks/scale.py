"""The host at scale. Name some of crowd, sandboxes, history, growth, idle and endurance to run only those.

It needs /proc.
"""

import asyncio
import contextlib
import fcntl
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median, quantiles

import apsw
from msgspec.structs import replace

from moorage import protocol as p
from moorage.client import BlockingClient, Client
from moorage.client.launch import wait_for_exit
from moorage.root import Root

STARTED_AT_ONCE = 4
SUBSCRIPTIONS_A_CONNECTION = 100


class Bench:
    def __init__(self, folder, port):
        self.root, self.cwd = Root(folder / "root"), str(folder / "ws")
        self.root.create()
        Path(self.cwd).mkdir()
        connection = f'[connections.fast]\nbase_url = "http://127.0.0.1:{port}/v1"'
        self.root.config.write_text(f'model = "fast/model"\n{connection}')
        self.client = BlockingClient(self.root)

    def create(self):
        return p.SessionCreate(cwd=self.cwd, environment={"PATH": os.defpath, "HOME": self.cwd})

    def turn(self, text, session=None):
        session = session or self.client.call(self.create()).id
        self.client.call(p.TurnStart(session_id=session, text=text))
        turn = self.client.call(p.TurnQuery(session_id=session, wait=True))
        assert turn.status == "completed", turn
        return session

    def stop(self, **how):
        epoch = self.client.call(p.HostStop(**how)).host_epoch
        self.client.close()
        wait_for_exit(self.root, epoch)

    def process(self):
        return Path(f"/proc/{self.client.call(p.HostStatus()).pid}")

    def megabytes(self, field="VmRSS"):
        return int((self.process() / "status").read_text().split(f"{field}:")[1].split()[0]) / 1024

    def cpu_seconds(self):
        return sum(int(task.read_text().split()[0]) for task in self.process().glob("task/*/schedstat")) / 1e9


@contextlib.contextmanager
def bench(streams_at_once=1):
    command = [sys.executable, Path(__file__).with_name("fast_model.py"), str(streams_at_once)]
    model = subprocess.Popen(command, stdout=subprocess.PIPE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        made = Bench(Path(folder), int(model.stdout.readline()))
        try:
            yield made
        finally:
            made.stop(end_work=True)
            model.kill()
            model.communicate()


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


async def heard(session, subscription):
    """The characters of live text in one turn. Any gap raises."""
    characters = seq = 0
    async for item in subscription:
        if isinstance(item, p.Delta):
            assert item.channel != "text" or item.start_offset == characters, f"{session} lost live text"
            characters += len(item.text) * (item.channel == "text")
            continue
        assert item.seq == (seq := seq + 1), f"{session} lost an event"
        if isinstance(item, p.TurnEnded):
            assert item.outcome == "completed", item
            return characters
    raise AssertionError("the subscription ended")


async def listen(rig, sessions, text, *, copies=1):
    async with contextlib.AsyncExitStack() as clients:
        listeners = []
        for number, session in enumerate(sessions * copies):
            if number % SUBSCRIPTIONS_A_CONNECTION == 0:
                client = await clients.enter_async_context(Client(rig.root))
            listeners.append(asyncio.create_task(heard(session, await client.subscribe(session, after=0))))
        for first in range(0, len(sessions), STARTED_AT_ONCE):
            starts = [p.TurnStart(session_id=session, text=text) for session in sessions[first:][:STARTED_AT_ONCE]]
            await asyncio.gather(*map(client.call, starts))
        return await asyncio.gather(*listeners)


def crowd(sessions=1000, seconds=40):
    with bench(streams_at_once=sessions) as rig:
        ids = [rig.client.call(rig.create()).id for _ in range(sessions)]
        waits, over = [], threading.Event()

        def probe():
            while not over.wait(0.02):
                began = time.perf_counter()
                running = rig.client.call(p.HostStatus()).running_sessions
                waits.append((running, time.perf_counter() - began))

        prober = threading.Thread(target=probe)
        prober.start()
        try:
            lengths = asyncio.run(listen(rig, ids, f"stream {20 * seconds}"))
        finally:
            over.set()
            prober.join()
        assert lengths == [len("word ") * 20 * seconds] * sessions
        full = [wait for running, wait in waits if running == sessions]
        assert len(full) > 100, "the sessions never all streamed at once"
        slow, overall = (quantiles(some, n=100)[-1] * 1e3 for some in (full, [wait for _, wait in waits]))
        print(
            f"{sessions:,} sessions at 20 chunks a second: nothing lost, peak {rig.megabytes('VmHWM'):.0f} MB,", end=" "
        )
        print(f"host.status p99 {slow:.0f} ms while all stream, {overall:.0f} ms with their start and end")


def all_processes(rig):
    """The host, the keeper and the sandbox processes, with all that they have started."""
    status, parents = rig.client.call(p.HostStatus()), {}
    found, own_sockets = {status.pid, status.keeper_pid}, bytes(rig.root.socket("sandboxes")).removesuffix(b".sock")
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parents[int(entry.name)] = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
            if own_sockets in (entry / "cmdline").read_bytes():
                found.add(int(entry.name))
    while children := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= children
    return found


def kilobytes(path, *fields):
    with contextlib.suppress(OSError):
        rows = (line.split() for line in Path(path).read_text().splitlines())
        return sum(int(row[1]) for row in rows if row[0].removesuffix(":") in fields)
    return 0


def sandboxes(sessions=1000, seconds=1800):
    """Every session has a sandboxed command running at the same moment, and then runs another."""

    def kernel_kilobytes():
        return kilobytes("/proc/meminfo", "SUnreclaim", "KernelStack", "PageTables", "Percpu")

    with bench() as rig, Path(rig.cwd, "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        folders, ids = [Path(rig.cwd, str(number)) for number in range(sessions)], []
        kernel_before, began = kernel_kilobytes(), time.monotonic()
        for folder in folders:
            folder.mkdir()
            steps = f"echo {folder.name} $(readlink /proc/self/ns/net) >> log; exec flock -s {gate.name} echo passed"
            (folder / "script").write_text(f"#!/bin/sh\n{steps}\n")
            (folder / "script").chmod(0o755)
            ids.append(rig.client.call(replace(rig.create(), cwd=str(folder))).id)
            rig.client.call(p.TurnStart(session_id=ids[-1], text="script 2"))
        for folder in folders:
            while not (folder / "log").exists():
                assert time.monotonic() < began + seconds, f"the command in {folder} never began"
                time.sleep(0.1)
        running = all_processes(rig)
        memory = sum(kilobytes(f"/proc/{pid}/smaps_rollup", "Pss") for pid in running) / 1024
        kernel = (kernel_kilobytes() - kernel_before) / 1024
        fcntl.flock(gate, fcntl.LOCK_UN)
        networks = set()
        for session, folder in zip(ids, folders, strict=True):
            assert rig.client.call(p.TurnQuery(session_id=session, wait=True)).status == "completed"
            results = [event.text for event in rig.client.transcript(session) if isinstance(event, p.ToolFinished)]
            name, network = (log := (folder / "log").read_text()).split()
            assert results == ["passed\n", log] and name == folder.name, results
            networks.add(network)
        assert len(networks - {str(Path("/proc/self/ns/net").readlink())}) == sessions, "sessions shared a network"
        print(
            f"{sessions:,} sandboxed sessions, each with a command running: nothing lost, {memory:.0f} MB in",
            f"{len(running):,} processes, and about {kernel:.0f} MB in the kernel, in {time.monotonic() - began:.0f} s",
        )


def fill(rig, template, sessions):
    """Stores copies of one session. Only the count of rows matters here."""
    with contextlib.closing(apsw.Connection(str(rig.root.database))) as db, db:
        source = db.execute("SELECT key FROM sessions WHERE id = ?", (template,)).get
        others = [row[1] for row in db.execute("PRAGMA table_info(sessions)") if row[1] not in ("key", "id")]
        values = ", ".join("updated_at - ?3" if name == "updated_at" else name for name in others)
        for number in range(1, sessions):
            copy = f"INSERT INTO sessions (id, {', '.join(others)}) SELECT ?1, {values} FROM sessions WHERE key = ?2"
            db.execute(copy, (os.urandom(8).hex(), source, number))
            db.execute(
                "INSERT INTO events SELECT ?, seq, body FROM events WHERE session = ?", (db.last_insert_rowid(), source)
            )
        return db.execute("SELECT count(*) FROM events").get


def history(sessions=10_000, rounds=9):
    with bench() as small, bench() as large:
        kept = {rig: rig.turn("steps 19") for rig in (small, large)}
        large.stop()
        events = fill(large, kept[large], sessions)
        times = {(rig, what): [] for rig in kept for what in ("start-up", "listing", "resuming")}
        for rig in [small, large] * rounds:
            rig.stop()
            times[rig, "start-up"].append(timed(lambda rig=rig: rig.client.call(p.HostStatus())))
            times[rig, "resuming"].append(
                timed(lambda rig=rig: list(rig.client.transcript(rig.turn("again", kept[rig]))))
            )
            command = [Path(sys.executable).with_name("moorage"), "sessions"]
            options = {"env": {"MOORAGE_HOME": str(rig.root.path)}, "capture_output": True, "check": True}
            times[rig, "listing"].append(
                timed(lambda command=command, options=options: subprocess.run(command, **options))
            )
        ratios = [
            f"{what} {median(times[large, what]) / median(taken):.2f}x"
            for (rig, what), taken in times.items()
            if rig is small
        ]
        print(f"{sessions:,} sessions and {events:,} events, against one session: {', '.join(ratios)}")


def tenfold(work, number):
    """The small runs stand on both sides of the large one, so that the machine's changes of pace reach both."""
    before, large, after = (timed(lambda n=n: work(n)) for n in (number, 10 * number, number))
    return 2 * large / (before + after)


def growth(rounds=5):
    with bench() as rig:

        def subscribers(number):
            asyncio.run(listen(rig, [rig.client.call(rig.create()).id], "steps 20", copies=number))

        cases = {
            "steps": (lambda number: rig.turn(f"steps {number}"), 100),
            "output": (lambda number: rig.turn(f"chunks {number}"), 20_000),
            "subscribers": (subscribers, 100),
        }
        for name, (work, number) in cases.items():
            work(number)
            ratio = median(tenfold(work, number) for _ in range(rounds))
            print(f"{10 * number:,} {name} against {number:,}: {ratio:.1f}x the time")


def idle(seconds=10):
    with bench() as rig:
        rig.turn("steps 3")
        before = rig.cpu_seconds()
        time.sleep(seconds)
        print(f"an idle host: {(rig.cpu_seconds() - before) / seconds:.3%} of a core")


def endurance(turns=10_000):
    for turns_each in (10, turns):
        with bench() as rig:
            with rig.root.config.open("a") as config:
                config.write("\nmodels.model.context_window = 32000")
            marks, session = [], None
            for number in range(1, turns + 1):
                session = rig.turn("steps 1", session if number % turns_each != 1 else None)
                if number in (turns // 10, turns):
                    descriptors = len(list((rig.process() / "fd").iterdir()))
                    marks.append(f"after {number:,} turns {rig.megabytes():.0f} MB and {descriptors} descriptors")
            print(f"sessions of {turns_each:,} turns: {', '.join(marks)}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("crowd", "sandboxes", "history", "growth", "idle", "endurance"):
        globals()[name]()
