"""Imports modules once, and forks a program for each launcher.

Its arguments are `LISTENER_FD ADDRESSES MAIN_MODULE [MODULE...]`. It ends when its stdin does.
"""

import contextlib
import fcntl
import gc
import importlib
import json
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys

from tests.forking.routes import Routes

MAX_DESCRIPTORS = 16


def serve(listener):
    """Returns only in a child, with its connection to the launcher."""
    launchers = {}

    def report_exits():
        for pid in list(launchers):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(OSError), launchers.pop(pid) as connection:
                    connection.send(b"%d" % os.waitstatus_to_exitcode(status))

    exits, exit_writer = socket.socketpair()
    exit_writer.setblocking(False)
    signal.set_wakeup_fd(exit_writer.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while sys.stdin not in (ready := select.select([listener, exits, sys.stdin], [], [])[0]):
        if exits in ready:
            exits.recv(4096)
            report_exits()
        if listener in ready:
            connection = listener.accept()[0]
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for unused in (listener, exits, exit_writer, *launchers.values()):
                    unused.close()
                return connection
            launchers[pid] = connection
    for pid in launchers:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def take_the_place_of(launcher):
    """Takes its arguments, environment, folder and descriptors."""
    received = socket.recv_fds(launcher, 1, MAX_DESCRIPTORS)[1]
    with launcher, launcher.makefile("rb") as stream:
        sys.argv[:], environment, cwd, numbers, is_leader = marshal.load(stream)
    out_of_the_way = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in received]
    for descriptor in received:
        os.close(descriptor)
    for descriptor, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.environb.clear()
    os.environb.update(environment)
    os.chdir(cwd)
    if is_leader:
        os.setsid()


def fork_what_it_starts(routes):
    start = subprocess.Popen.__init__

    def start_or_fork(self, args, *more, **options):
        start(self, routes.command(args, options.get("env")), *more, **options)

    subprocess.Popen.__init__ = start_or_fork


def main(listener_fd, addresses, main_module, *modules):
    del sys.path[0]  # the repository, which the real program cannot import from
    fork_what_it_starts(Routes(json.loads(addresses), os.environ))
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    take_the_place_of(serve(socket.socket(fileno=int(listener_fd))))
    gc.enable()
    runpy.run_module(main_module, run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
