"""Which fork server starts which program. The servers import this file too, so it needs only the standard library."""

import itertools
import os
import re
import sys
from pathlib import Path

LAUNCHER = str(Path(__file__).with_name("launcher.py"))
READ_AT_START = re.compile(r"PYTHON[A-Z]+|LANG|LC_\w+|TZ")  # variables that a fork would be too late to see


def read_at_start(environment):
    return {name: value for name, value in environment.items() if READ_AT_START.fullmatch(name)}


class Routes:
    """`addresses` has the sockets of each main module's servers, which take turns."""

    def __init__(self, addresses, environment):
        self._addresses = {module: itertools.cycle(sockets) for module, sockets in addresses.items()}
        self._settings = read_at_start(environment)

    def launcher(self, module, environment=None):
        """The words to put before the program's name. There are none if it must start in the ordinary way."""
        settings = read_at_start(os.environ if environment is None else environment)
        if module not in self._addresses or settings != self._settings:
            return []
        return [sys.executable, "-IS", LAUNCHER, next(self._addresses[module])]

    def command(self, words, environment=None):
        """Replaces `python -P -m MODULE`, if the module has a server."""
        match words:
            case [sys.executable, "-P", "-m", module, *rest] if launcher := self.launcher(module, environment):
                return [*launcher, module, *rest]
        return words
