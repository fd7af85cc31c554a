"""The host as an operating-system process: its log file, its limits, its signals and its exit status."""

import asyncio
import contextlib
import faulthandler
import gc
import logging
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from logging.handlers import RotatingFileHandler

from moorage.core.errors import MoorageError
from moorage.host import heap
from moorage.host.server import Host
from moorage.protocol import HostStop
from moorage.root import Root

LOG_FILE_BYTES = 2 << 20
LOG_FILES_KEPT = 3
WANTED_DESCRIPTORS = 10_240
THREADS = 32
COLLECT_AFTER_ALLOCATIONS = 10_000
EXIT_REPLACE_ME = 75  # makes a service manager start the next host

log = logging.getLogger(__name__)


def run_host(root: Root, lock_fd: int, *, stay: bool, hold: bool) -> int:
    """Returns the exit status. Until the host is ready, errors go to stderr, where the starting client reads them."""
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_ALLOCATIONS)
    gc.enable()
    heap.tune()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        wanted = WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, WANTED_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    try:
        root.create()
        start_logging(root)
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            loop.set_default_executor(ThreadPoolExecutor(THREADS))
            return loop.run_until_complete(_serve(root, lock_fd, stay=stay, hold=hold))
    except (MoorageError, OSError) as error:
        log.error("the host cannot run: %s", error)
        print(error, file=sys.stderr, flush=True)
        return 1


def start_logging(root: Root) -> None:
    handler = RotatingFileHandler(
        root.logs / "host.log", maxBytes=LOG_FILE_BYTES, backupCount=LOG_FILES_KEPT, encoding="utf-8", delay=True
    )
    handler.errors = "backslashreplace"
    logging.raiseExceptions = False  # a full disk is reported by the store
    logging.basicConfig(handlers=[handler], level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.captureWarnings(capture=True)


async def _serve(root: Root, lock_fd: int, *, stay: bool, hold: bool) -> int:
    host = await Host.start(root, lock_fd, stay=stay, hold=hold)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    on_signal = HostStop(restart=not stay)  # under a service manager, a signal means that the work should wait
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, host.stop, "it was signalled", on_signal)
    _redirect_stderr(root)
    return EXIT_REPLACE_ME if await host.run() else 0


def _redirect_stderr(root: Root) -> None:
    """Closing stderr tells the client that the host is ready. A fatal signal's traceback goes to a file."""
    crashes = root.logs / "crash.log"
    try:
        is_large = crashes.exists() and crashes.stat().st_size > LOG_FILE_BYTES
        target = os.open(crashes, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if is_large else os.O_APPEND), 0o600)
    except OSError:
        target = os.open(os.devnull, os.O_WRONLY)
    os.dup2(target, sys.stderr.fileno())
    os.close(target)
    faulthandler.enable()
