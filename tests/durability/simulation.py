"""The real loop, store, tools, sandbox and keeper, under a host that dies at chosen moments.

    python -m tests.durability.simulation --crashes 10000 --seed 1 [--processes 2]

The seed decides everything: what the models and the users do, the order in which things complete, and when the host
dies, loses its keeper or finds its disk refusing writes. `lockstep.py` says how. The digest that a run prints covers
every event of every session, with its time, so two runs with one seed can be compared.
"""

import argparse
import asyncio
import contextlib
import gc
import hashlib
import itertools
import json
import logging
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from moorage import protocol as p
from moorage.checkpoints.folders import OpenFolders
from moorage.checkpoints.move import Move
from moorage.checkpoints.tracker import Tracker
from moorage.client import MoorageError
from moorage.client.connection import PageJoiner
from moorage.host.core import HostCore
from moorage.host.dispatch import Dispatcher
from moorage.root import Root, is_locked, try_lock, write_pid
from moorage.runtime.checkpointing import Checkpointing
from moorage.store.log import Log
from moorage.testing import ScriptedModel
from tests.durability.audit import audit, audit_lasting_work
from tests.durability.hosts import scratch_disk
from tests.durability.jobs import Job, configuration, reply_for, side_reply
from tests.durability.lockstep import Death, Lockstep, LockstepClock, LockstepDatabase, ModelLine

STUCK_SECONDS = 2 * 3600  # on the simulated clock
FULL_DISK_SECONDS = 3
PLAYS_IN_A_WORLD = 200  # each world has a seed of its own, so that a failure can be reached quickly

# What happens when a host's moments are used up.
CRASH, KEEPER_TOO, FULL_DISK, RESTART = "crashes", "crashes of the keeper too", "full disks", "planned restarts"

_UNSURE_CODES = ("store_failed", "files_failed", "worktree_failed")  # on a full disk, the command is sent again


class World:
    def __init__(self, folder, seed=0, log=Log):
        self.root, self.folder = Root(folder / "root"), folder
        self.tally, self.digest = Counter(), hashlib.sha256()
        self._jobs, self._logs, self._log = {}, {}, log
        self._rng, self._loop, self._now = random.Random(seed), None, 0.0
        self._names = (f"job{n}" for n in itertools.count())
        self._keeper, self._working_sandboxes, self._held_open = None, {}, []
        self._environment = {"PATH": os.defpath, "HOME": str(folder / "home")}
        verdicts = itertools.cycle(["wait", "achieved", "continue", "achieved"])
        self._model = ScriptedModel(lambda r: reply_for(self._jobs, r), side=lambda r: side_reply(r, verdicts))
        self._line = ModelLine(self._model.url)
        self.root.create()
        self.root.config.write_text(configuration(self._model))
        self._held = contextlib.ExitStack()
        write_pid(lock := try_lock(self.root.host_lock))  # a sandbox lasts only while there is a host
        self._held.callback(os.close, lock)
        self._take_over_chance(random.Random(seed))

    def close(self):
        self._hang_up(keeping=[])
        self._held.close()
        self._line.close()
        self._model.close()
        self._kill_keeper(signal.SIGTERM)

    def name(self):
        return next(self._names)

    def play(self, jobs, fates):
        """Runs the jobs to their end. Each fate is a host's number of moments, and what then happens to it.

        Returns how many hosts met their fate.
        """
        self._jobs, self._logs, met = {job.name: job for job in jobs}, {}, Counter()
        self._model.requests.clear()
        for job in jobs:
            job.set_up(self.folder)
        for moments, fate in itertools.chain(fates, [(float("inf"), None)]):
            if self._run_host(jobs, moments, fate, met):
                break
            if fate == KEEPER_TOO:
                self._kill_keeper(signal.SIGKILL)
        self._hang_up(keeping=[line for line in self._held_open if line.is_to_the_process][-1:])
        self.tally += met
        self._check(jobs, met)
        gc.collect()
        return met.total()

    def _take_over_chance(self, rng):
        """Ids, jitter, the passing of time and the collection of garbage all follow from the seed."""

        scratch_numbers = itertools.count()

        def with_moments(function):
            def call(*arguments, **options):
                self._loop.moment()
                result = function(*arguments, **options)
                self._loop.moment()
                return result

            return call

        def roll_back(move, real=Move.roll_back):
            if self._loop.died.done():
                raise Death
            real(move)

        for each in (
            patch("os.urandom", random.Random(rng.random()).randbytes),
            # How often a file is saved depends on the real time, so the names of scratch files take no seeded bytes.
            patch("moorage.store.disk.new_id", lambda digits: f"{next(scratch_numbers):0{digits}}"),
            patch("random.uniform", rng.uniform),
            patch("random.randrange", rng.randrange),
            patch("time.monotonic", lambda: self._loop.now if self._loop else 0),
            patch("asyncio.open_unix_connection", lambda path, limit: self._loop.open_unix_connection(path, limit)),
            patch.object(OpenFolders, "rename", with_moments(OpenFolders.rename)),
            patch.object(Move, "roll_back", roll_back),
            *(patch.object(Tracker, name, with_moments(getattr(Tracker, name))) for name in ("open", "record")),
        ):
            self._held.enter_context(each)
        gc.freeze()
        gc.disable()
        self._held.callback(gc.enable)

    def _hang_up(self, keeping):
        """A sandbox ends once it has no connection, and so does the process that holds them all."""
        for line in self._held_open:
            if line not in keeping:
                line.hang_up()
        self._held_open = keeping

    def _kill_keeper(self, number):
        with contextlib.suppress(ProcessLookupError, TypeError):
            os.kill(self._keeper, number)
        self._keeper = None
        while is_locked(self.root.keeper_lock):
            time.sleep(0.001)

    def _run_host(self, jobs, moments, fate, met):
        """True if the work is done."""
        loop = self._loop = Lockstep(self._rng, self._now, moments)
        host = Host(self, loop)

        def meet_fate():
            met[fate] += 1
            {FULL_DISK: host.fill_disk, RESTART: host.restart}.get(fate, loop.die)()

        loop.at_last_moment = meet_fate
        try:
            living = loop.create_task(host.live(jobs))
            ends = asyncio.wait([living, loop.died], timeout=STUCK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            assert loop.run_until_complete(ends)[0], f"accepted work did not finish: {host.plight()}"
            return not loop.died.done() and living.result()
        finally:
            _refuse_writes(False)
            self._keeper, self._now = host.keeper_pid() or self._keeper, loop.now
            loop.bury()
            host.close_files()
            self._held_open += loop.held_open

    def _check(self, jobs, met):
        logs = {name: log for name, log in self._logs.items() if log[0]}  # a child that was set aside has failed
        recorded = {e.sha256 for log, _ in logs.values() for e in log if isinstance(e, p.ModelRequested)}
        for request in self._model.requests:
            assert request.refusal is None, request.refusal
            is_recorded = hashlib.sha256(request.raw).hexdigest() in recorded
            assert is_recorded or len(logs) < len(self._logs), "a request was not recorded"
        faults = {"lost_keeper": met[KEEPER_TOO] > 0, "had_full_disk": met[FULL_DISK] > 0}
        for job in jobs:
            for name in (name for name in (job.name, *job.children) if name in logs):
                log, runs = logs[name]
                acknowledged = job.acknowledged.values() if name == job.name else ()
                checks = job.checks_run() if name == job.name else 0
                try:
                    self.tally += audit(log, job.effects(name), acknowledged, **faults)
                    self.tally += audit_lasting_work(log, checks, runs, had_full_disk=faults["had_full_disk"])
                except AssertionError as error:
                    error.add_note("\n".join([f"After {met}, the log of {name}:", *(repr(e)[:240] for e in log)]))
                    raise
                for event in log:
                    outcome = [getattr(event, key, None) for key in ("call_id", "request_id", "status", "outcome")]
                    self.digest.update(repr((name, event.seq, event.at, type(event).__name__, outcome)).encode())
            shutil.rmtree(job.folder)


def _refuse_writes(refuse):
    resource.setrlimit(resource.RLIMIT_FSIZE, (0 if refuse else resource.RLIM_INFINITY, resource.RLIM_INFINITY))


class Host:
    """One host's life, with the users who act as clients do: what they have no answer to, they send again."""

    def __init__(self, world, loop):
        self._world, self._loop, self._core = world, loop, None
        self._has_had_full_disk = False
        self._leaving = loop.create_future()

    def keeper_pid(self):
        return self._core and self._core.services.keeper.pid

    def close_files(self):
        if self._core:
            self._core.database.close()
            if tracker := self._core.services.feature(Checkpointing)._tracker:
                tracker.shut_down()

    def plight(self):
        """What each task is waiting in."""

        def waits(awaited):
            while frame := getattr(awaited, "cr_frame", None):
                yield f"{frame.f_code.co_name}:{frame.f_lineno}"
                awaited = awaited.cr_await

        return "".join(f"\n  {' > '.join(waits(task.get_coro()))}" for task in asyncio.all_tasks(self._loop))

    def fill_disk(self):
        """The real host drains at the first refusal, and hands over once there is room."""
        _refuse_writes(True)
        self._has_had_full_disk = True
        self._core.database.on_failure = self._drain
        self._loop.call_later(FULL_DISK_SECONDS, lambda: (_refuse_writes(False), self.restart()))

    def _drain(self, error):
        self._dispatcher.refusal = error
        self._core.drain()

    def restart(self):
        self._loop.call_soon(self._leaving.set_result, None)

    async def live(self, jobs):
        world, loop = self._world, self._loop
        database = LockstepDatabase(world.root.database, world.root.backups)
        core = self._core = HostCore(world.root, database, None, LockstepClock(loop), world._log)
        core.services.transport._request = world._line.request
        core.services.sandboxes._working = world._working_sandboxes  # it is tried once, and not by each host
        self._dispatcher = Dispatcher(core)
        self._perform = self._dispatcher.perform
        await core.start()
        using = asyncio.gather(*map(self._use, jobs))
        await asyncio.wait([using, self._leaving], return_when=asyncio.FIRST_COMPLETED)
        is_done = using.done() and bool(using.result())
        using.cancel()
        core.drain()
        await core.wait_for_loops(10)
        _refuse_writes(False)
        await core.services.activity.cancel_all()
        with contextlib.suppress(MoorageError):
            await core.services.index.set_meta("running", 0)
        await core.close()
        self._core, world._keeper = None, core.services.keeper.pid
        return is_done

    async def _use(self, job):
        is_set_aside = False
        while True:
            try:
                if is_set_aside:
                    await self._perform(p.SessionRetry(session_id=job.session))
                    self._world.tally["sessions set aside and retried"] += 1
                return await self._go_on(job)
            except MoorageError as error:
                if error.code in _UNSURE_CODES and self._has_had_full_disk:
                    await asyncio.Future()  # the next host is given it again
                assert error.code == "session_set_aside", error
                is_set_aside = True

    async def _go_on(self, job):
        if job.name not in self._world._logs:
            await self._create(job)
            for seq, command in job.commands():
                if command.command_id not in job.acknowledged:
                    await self._attend(job, seq)
                    await self._send(job, command)
            await self._until_idle(job)
            await self._end(job)
            await self._collect_logs(job)
        await self._send(job, p.SessionDelete(command_id=f"{job.name}-delete", session_id=job.session))
        if job.worktree:
            await self._send(job, p.WorktreeRemove(command_id=f"{job.name}-remove", worktree_id=job.worktree.id))

    async def _create(self, job):
        if job.ending == "apply" and job.worktree is None:
            job.worktree = await self._perform(p.WorktreeCreate(command_id=f"{job.name}-tree", cwd=str(job.folder)))
        create = p.SessionCreate(
            command_id=job.name,
            cwd=job.worktree.cwd if job.worktree else str(job.folder),
            mode=job.mode,
            engine="outsider" if job.is_engine else None,
            environment=self._world._environment,
        )
        created = (await self._perform(create)).id
        assert job.session in (None, created), "a repeated command made a second session"
        job.session = created

    async def _send(self, job, command):
        """None if it was acknowledged before."""
        if command.command_id in job.acknowledged:
            return None
        try:
            result = await self._perform(command)
        except MoorageError as error:
            if error.code != "not_found" or not isinstance(command, p.MessageWithdraw | p.WorktreeRemove):
                raise
            job.acknowledged[command.command_id] = None
            return None
        job.acknowledged[command.command_id] = command
        return result

    async def _attend(self, job, seq):
        session = await self._core.sessions.open(job.session)
        while session.state.status != "idle" and session.state.seq < seq:
            if session.fault:
                raise session.fault
            if not (waiting := session.state.open_interactions):
                await session.changed()
                continue
            answer = p.Answer(allow=True, answers=("Yes.",) * len((asked := waiting[0]).questions))
            command = p.InteractionAnswer(command_id=asked.id, interaction_id=asked.id, answer=answer)
            try:
                await self._perform(command)
                job.acknowledged |= {} if asked.agent else {asked.id: command}
                if asked.id in session.state.relayed:  # it was a repeat, and recovery has yet to tell the parent
                    await asyncio.sleep(0.01)
            except MoorageError as error:
                if error.code != "already_answered" and not (asked.agent and error.code not in _UNSURE_CODES):
                    raise
                await asyncio.sleep(0.01)  # it has been closed meanwhile, or its parent is about to hear of that

    async def _until_idle(self, job):
        while True:
            await self._attend(job, float("inf"))
            timers = (await self._perform(p.AutomationList(session_id=job.session))).automations
            runs = [(await self._perform(p.AutomationHistory(automation_id=t.id))).runs for t in timers]
            state = (await self._core.sessions.open(job.session)).state
            is_due = any(t.status == "active" for t in timers) or any(r.status == "open" for each in runs for r in each)
            if not (is_due or state.has_work or state.status != "idle"):
                return runs
            await asyncio.sleep(5)  # a timer announces nothing until it fires

    async def _end(self, job):
        key, tally = f"{job.name}-end", self._world.tally
        if job.ending == "compact":
            await self._send(job, p.SessionCompact(command_id=key, session_id=job.session))
        elif job.ending == "apply":
            if applied := await self._send(job, p.WorktreeApply(command_id=key, worktree_id=job.worktree.id)):
                tally["files applied"] += len(applied.files)
        elif job.ending == "undo":
            turns = (await self._core.sessions.open(job.session)).state.turns_ended
            if undone := await self._send(job, p.SessionUndo(command_id=key, session_id=job.session, turns=turns)):
                left = {Path(name).stem for name in (*undone.kept, *undone.unsaved)}
                for name in {job.name, *job.children} - left if undone.has_checkpoint and not job.is_engine else ():
                    assert not job.effects(name), f"undo left {job.effects(name)}: {undone}"
                tally["files undone"] += len(undone.restored)
            await self._send(job, p.SessionRedo(command_id=f"{key}-redo", session_id=job.session, turns=turns))

    async def _collect_logs(self, job):
        runs = await self._until_idle(job)
        logs = {job.name: (await self._transcript(job.session), runs)}
        for child in await self._core.services.index.children(job.session):
            logs[job.name + child.title] = (None if child.reason else await self._transcript(child.id), [])
        self._world._logs |= logs

    async def _transcript(self, session):
        page = await self._perform(p.TranscriptQuery(session_id=session))
        assert page.cursor is None
        return PageJoiner().events(page)


def at_random(world, rng, crashes, plays=PLAYS_IN_A_WORLD):
    for _ in range(plays):
        if world.tally[CRASH] + world.tally[KEEPER_TOO] >= crashes:
            return
        jobs = [Job.random(world.name(), rng) for _ in range(rng.randint(1, 3))]
        kinds = [CRASH, KEEPER_TOO, FULL_DISK, RESTART]
        weights = [90, rng.choice([0, 12]), rng.choice([0, 0, 4]), 3]
        # A short life ends during recovery, whose commits are a host's first.
        lives = (rng.randrange(rng.choice([8, 20, 40])) for _ in range(80))
        world.play(jobs, list(zip(lives, rng.choices(kinds, weights, k=80), strict=True)))


def run_worlds(seeds, crashes):
    tally, digest = Counter(), hashlib.sha256()
    for seed in seeds:
        if (left := crashes - tally[CRASH] - tally[KEEPER_TOO]) <= 0:
            break
        with (
            tempfile.TemporaryDirectory() as folder,
            scratch_disk(folder, "2g"),  # only processes die here, so nothing is gained by waiting for a disk
            contextlib.closing(World(Path(folder), seed)) as world,
        ):
            try:
                at_random(world, random.Random(seed), left)
            except BaseException as error:
                error.add_note(f"To see this again, run with --seed {seed}. It was the play of {[*world._jobs]}.")
                raise
            tally += world.tally
            digest.update(world.digest.digest())
    return tally, digest.hexdigest()[:16]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--crashes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--share", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.share is not None:
        logging.disable(logging.CRITICAL)
        seeds = itertools.count(args.seed + int(args.share), args.processes)
        return print(json.dumps(run_worlds(seeds, args.crashes / args.processes)))
    began, tally, digests = time.perf_counter(), Counter(), []
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--share"]
    clean = {"PYTHONHASHSEED": "0", "PATH": os.defpath}
    shares = [subprocess.Popen([*command, str(n)], env=clean, stdout=subprocess.PIPE) for n in range(args.processes)]
    for output in [share.communicate()[0] for share in shares]:
        counts, digest = json.loads(output or sys.exit(1))
        tally += counts
        digests.append(digest)
    print("\n".join(f"{number:8,} {what}" for what, number in sorted(tally.items())))
    print("digest", *digests)
    return print(f"in {time.perf_counter() - began:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
