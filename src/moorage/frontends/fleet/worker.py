"""`moorage fleet worker` runs slots, each of which takes a job from Temporal and runs one attempt at it.

A slot polls only while it is free, so a job never waits on a busy machine. The slots poll directly, not through the
SDK's worker, so that a restarted worker can resume the attempts that it held when it died.
"""

import asyncio
import contextlib
import signal
import time
from collections import deque
from datetime import timedelta

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import Client as Temporal
from temporalio.service import RPCError

from moorage import protocol as p
from moorage.client import Client, MoorageError
from moorage.core.text import count, duration, one_line
from moorage.frontends.fleet.args import WorkerArgs
from moorage.frontends.fleet.attempt import Attempt
from moorage.frontends.fleet.coordinator import coordinator, flush
from moorage.frontends.fleet.machine import AttemptRecord, Machine, log
from moorage.frontends.fleet.records import JobRef
from moorage.frontends.fleet.store import Store
from moorage.frontends.fleet.temporal import trail_in
from moorage.frontends.fleet.workflows import jobs_queue
from moorage.root import Root

MAX_POLLS_AT_ONCE = 4
POLL_TIME = timedelta(seconds=70)  # the server answers an empty poll after 60
RETRY_SECONDS = 1
BACKOFF_SECONDS = 10  # a slot's pause after this machine fails, so that jobs go elsewhere; it doubles
MAX_BACKOFF_SECONDS = 300
SWEEP_SECONDS = 3600


async def serve(temporal: Temporal, args: WorkerArgs) -> None:
    root = Root.from_environment()
    if args.store:
        Store(args.store)  # a bad address is refused now, and not at each job
    async with Client(root, surface="fleet") as host:
        await host.call(p.ConfigQuery())  # and so is a bad configuration
        machine = Machine(temporal, host, root.fleet, args.mode, args.store)
        await _log_setup(machine, root)
        async with coordinator(temporal, args.queue, args.store):
            await Worker(machine, args).run()


async def _log_setup(machine: Machine, root: Root) -> None:
    asked = p.SessionPreview(cwd=str(root.fleet), mode=machine.mode, environment=machine.environment)
    try:
        preview = await machine.host.call(asked)
    except MoorageError as error:
        log(f"Jobs that name no model or engine will fail here. {error}")
        return
    log(f"Model: {preview.model}")
    if preview.sandbox is None and machine.mode != "full":
        log(f"There is no sandbox, so jobs and checks can run only commands that change nothing. {preview.no_sandbox}")


class Worker:
    def __init__(self, machine: Machine, args: WorkerArgs) -> None:
        self._machine, self._args = machine, args
        self._inherited = deque(machine.abandoned_claims(args.queue))
        self._polling = asyncio.Semaphore(MAX_POLLS_AT_ONCE)
        self._polls: set[asyncio.Task[AttemptRecord]] = set()
        self._latest: deque[JobRef] = deque(maxlen=2 * args.slots)
        self._draining = asyncio.Event()
        self._is_disconnected = False

    async def run(self) -> None:
        args, temporal = self._args, self._machine.temporal
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        log(f"Worker {temporal.identity} is ready: {count(args.slots, 'slot')}, mode {args.mode}, queue {args.queue}.")
        sweeping = asyncio.create_task(self._sweep())
        try:
            await asyncio.gather(*(self._slot() for _ in range(args.slots)))
        finally:
            sweeping.cancel()
        await flush(temporal, self._latest)
        log("Drained.")

    def _on_signal(self) -> None:
        hand_over = self._machine.handing_over.set
        if self._draining.is_set():
            log("Handing the running jobs over. A third signal ends this process at once.")
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            hand_over()
            return
        log("Draining: the running jobs finish, and no more are taken. A second signal hands them over.")
        self._draining.set()
        for poll in self._polls:
            poll.cancel()
        if self._args.drain:
            asyncio.get_running_loop().call_later(self._args.drain, hand_over)

    async def _slot(self) -> None:
        backoff = 0
        while claim := await self._next():
            is_healthy = await Attempt(self._machine, claim).run()
            self._latest.append(claim.order)
            backoff = 0 if is_healthy else min(2 * backoff or BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
            if backoff:
                log(f"This slot rests for {duration(backoff)}.")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._draining.wait(), backoff)

    async def _next(self) -> AttemptRecord | None:
        if self._inherited:
            return self._inherited.popleft()
        if self._draining.is_set():
            return None
        self._polls.add(poll := asyncio.create_task(self._poll()))
        await asyncio.wait([poll])
        self._polls.remove(poll)
        return None if poll.cancelled() else poll.result()

    async def _poll(self) -> AttemptRecord:
        temporal = self._machine.temporal
        queue = TaskQueue(name=jobs_queue(self._args.queue))
        request = PollActivityTaskQueueRequest(
            namespace=temporal.namespace, task_queue=queue, identity=temporal.identity
        )
        async with self._polling:
            while True:
                try:
                    task = await temporal.workflow_service.poll_activity_task_queue(request, timeout=POLL_TIME)
                except RPCError as error:  # whatever it is, the running jobs must not be dropped for it
                    if not self._is_disconnected:
                        log(f"Temporal gives no jobs ({one_line(error.message, 200)}). Waiting for it.")
                    self._is_disconnected = True
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                self._is_disconnected = False
                if task.task_token:
                    (order,) = await temporal.data_converter.decode(task.input.payloads, [JobRef])
                    trail = trail_in(task.heartbeat_details)
                    return AttemptRecord(token=task.task_token, attempt=task.attempt, order=order, trail=trail)

    async def _sweep(self) -> None:
        while True:
            await self._machine.sweep(time.time())
            await asyncio.sleep(SWEEP_SECONDS)
