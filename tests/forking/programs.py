"""Hosts, keepers and command lines that are forked from a Python which has done their imports already.

Imports are most of what a short test costs. A forked program is still a process of its own, which runs the real entry
point with its own arguments, environment, folder and descriptors. What it starts is forked too, if that has a server.
The programs of `Rig.spawn`, the gateways and whatever those start begin in the ordinary way, which keeps that way under
test.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

from moorage.root import Root
from tests.forking.routes import Routes

REPOSITORY = Path(__file__).parents[2]

HOST = ["moorage.host", "moorage.host.process", "moorage.keeper.spawn", "ctypes", "tomllib", "tree_sitter_bash"]
HOST += ["argparse", "tree_sitter", "tests.forking.warm_host"]
# Each server's main module, and then its imports.
SERVERS = {
    # Of our own modules it has only those that every command loads, so a command that forgets an import still fails.
    "command": ["moorage", "moorage.frontends.cli.program", "moorage.client", "asyncio", "shutil", "tomllib"],
    "sandboxes": ["moorage.workspace.sandbox.process", "moorage.workspace.sandbox.session_sandbox"],
    "prices": [
        "moorage.providers.price_list",
        "genai_prices.data",
        "moorage.config.schema",
        "moorage.providers.prices",
    ],
    "keeper": ["moorage.keeper", "moorage.keeper.server"],
    # Forks share a hash seed. With two servers, what depends on the order of a set still changes in a restart.
    "first-host": HOST,
    "second-host": HOST,
}


class ForkServers:
    """Their processes start when one is first needed."""

    def __init__(self):
        self._environment = dict(os.environ)
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        self._processes = []

    def routes(self):
        addresses = self._addresses
        for process in self._processes:
            assert process.poll() is None, process.communicate()[1].decode()
        return Routes(addresses, self._environment)

    def close(self):
        with self._folder:
            outputs = [process.communicate() for process in self._processes]
        assert set(outputs) <= {(b"", b"")}

    @cached_property
    def _addresses(self):
        addresses = {}
        for name, (main_module, *_) in SERVERS.items():
            addresses.setdefault(main_module, []).append(f"{self._folder.name}/{name}")
        for_children = {module: sockets[::-1] for module, sockets in addresses.items()}  # the second host comes next
        for name, modules in SERVERS.items():
            self._start(f"{self._folder.name}/{name}", json.dumps(for_children), *modules)
        return addresses

    def _start(self, address, *words):
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(64)
            command = [sys.executable, "-m", "tests.forking.server", str(listener.fileno()), *words]
            options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            options["env"] = self._environment | {"SSL_CERT_FILE": os.devnull}  # as the host has it while it imports
            self._processes.append(subprocess.Popen(command, cwd=REPOSITORY, pass_fds=[listener.fileno()], **options))


class ForkingRoot(Root):
    """A client that is given this root forks the hosts that it starts."""

    def __init__(self, path, servers):
        super().__init__(path)
        self._servers = servers

    @cached_property
    def _routes(self):
        return self._servers.routes()

    def host_command(self):
        return self._routes.command(super().host_command())
