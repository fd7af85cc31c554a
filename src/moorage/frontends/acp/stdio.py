"""The connection to the editor, from the first line to the end of input. Stdout carries nothing but the protocol."""

import asyncio
import contextlib
import logging
import os
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from moorage import protocol as p
from moorage.acp.rpc import RpcConnection
from moorage.client import Client
from moorage.frontends.acp.agent import AcpAgent, SessionDefaults
from moorage.frontends.acp.args import AcpArgs
from moorage.frontends.acp.editor import Editor
from moorage.frontends.common.output import note

READ_BYTES = 1 << 18
LEAVE_SECONDS = 10


class _Stdio:
    """Threads do the waiting, since the event loop cannot watch a file, and must not make a terminal non-blocking."""

    def __init__(self) -> None:
        self._out = os.dup(sys.stdout.fileno())
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print goes to the editor's log
        self._threads = ThreadPoolExecutor(2)

    async def read(self) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._read)

    async def write(self, data: bytes) -> None:
        if len(data) <= select.PIPE_BUF and select.select([], [self._out], [], 0)[1]:
            self._write(memoryview(data))  # this much fits at once, and a thread would cost more than the write
        else:
            await asyncio.get_running_loop().run_in_executor(self._threads, self._write, memoryview(data))

    def _read(self) -> bytes:
        while True:
            try:
                return os.read(0, READ_BYTES)
            except BlockingIOError:
                select.select([0], [], [])

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._out, data) :]
            except BlockingIOError:
                select.select([], [self._out], [])


def serve_stdio(args: AcpArgs) -> None:
    if os.isatty(0):
        note("This speaks the Agent Client Protocol on stdin and stdout, for an editor to run. Ctrl-D leaves.")
    logging.basicConfig(format="moorage: %(message)s")
    asyncio.new_event_loop().run_until_complete(_serve(args))  # `asyncio.run` would wait for what we leave behind


async def _serve(args: AcpArgs) -> None:
    stdio = _Stdio()
    peer = RpcConnection(stdio.read, stdio.write)
    editor = Editor(peer, Client(surface="acp"), keep_running=args.keep_running)
    limits = p.Limits(max_steps=args.max_steps)
    agent = AcpAgent(editor, SessionDefaults(model=args.model, engine=args.engine, mode=args.mode, limits=limits))
    serving = asyncio.create_task(peer.serve(agent.on_request, agent.on_notification))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    await asyncio.wait([serving])
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LEAVE_SECONDS):
            await agent.leave()
            await peer.finish()
