"""Takes the root's lock, and only then imports and runs the host."""

import argparse
import contextlib
import fcntl
import gc
import importlib
import os
import sys
from pathlib import Path

from moorage.keeper.spawn import start_keeper
from moorage.root import Root, write_pid


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m moorage.host")
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--config", type=Path)
    parser.add_argument("--vault", type=Path)
    parser.add_argument("--lock-fd", type=int, help="the root's lock, taken by the parent; else wait for it")
    parser.add_argument("--detach", action="store_true", help="leave the parent, whose child then exits at once")
    parser.add_argument("--stay", action="store_true", help="never exit for being idle")
    parser.add_argument("--hold", action="store_true", help="resume nothing until the first client has left")
    args = parser.parse_args()
    root = Root(args.root, args.config, args.vault)
    if args.lock_fd is None:
        root.create()
        lock = os.open(root.host_lock, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.set_inheritable(lock, True)
        # The wait may have outlasted an upgrade, so start afresh.
        os.execv(sys.executable, [*root.host_command(), "--lock-fd", str(lock), *["--stay"] * args.stay])
    if args.detach and os.fork():
        os._exit(0)
    os.set_inheritable(args.lock_fd, False)
    write_pid(args.lock_fd)
    os.chdir("/")
    gc.disable()  # importing makes no garbage
    with contextlib.suppress(OSError):  # the host tries again, and reports it
        start_keeper(root)
    _import_aiohttp()

    from moorage.host.process import run_host

    status = run_host(root, args.lock_fd, stay=args.stay, hold=args.hold)
    os._exit(status)  # a thread that is stuck on a dead mount must not keep the lock


def _import_aiohttp() -> None:
    """Keeps aiohttp from reading the system's certificates, a fifth of start-up. They are read on first use."""
    kept = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    os.environ.update({} if kept is None else {"SSL_CERT_FILE": kept})


main()
