"""Runs one turn beside Arize Phoenix, an OTLP receiver, and prints the spans that it shows. It needs a namespace."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

from moorage.testing import Call, ScriptedModel
from tests.frontends.acp import peers
from tests.rig import BIN, FULL_MODE, Rig, steps, until

ADDRESS = "http://127.0.0.1:6006"
START_SECONDS = 240


def get(path):
    with contextlib.suppress(OSError), urlopen(f"{ADDRESS}{path}") as response:
        return response.read()
    return None


def spans():
    found = json.loads(get("/v1/projects/default/spans") or '{"data": []}')["data"]
    return found if len(found) >= 4 else None


if __name__ == "__main__":
    peers.enter()  # the namespace also ends every process that is started here
    settings = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_TELEMETRY_ENABLED": "false"}
    program = BIN.parent / "otlp-receiver/bin/phoenix"
    receiver = subprocess.Popen([program, "serve"], env=os.environ | settings, stdout=sys.stderr)
    deadline = time.monotonic() + START_SECONDS
    while get("/healthz") is None:
        assert receiver.poll() is None and time.monotonic() < deadline
        time.sleep(0.2)
    with ScriptedModel(steps(Call("Glob", {"pattern": "*"}), "Done.")) as model:
        rig = Rig(Path.home() / "root", Path.home() / "ws", model, settings=FULL_MODE)
        rig.configure(f'[telemetry]\nendpoint = "{ADDRESS}"')
        assert rig.cli("run", "--mode", "read-only", "Look.").returncode == 0
        print(json.dumps(until(spans, "the receiver to show the turn")))
