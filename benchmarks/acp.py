"""How soon `initialize` is answered, from launching each agent, in one run. It needs `.ci/install-acp`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from moorage.testing import ScriptedModel
from tests.frontends.acp import peers

ROUNDS = 7
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}


def seconds_to_answer(command, variables):
    began, pipes = time.monotonic(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | variables, text=True, start_new_session=True, **pipes) as agent:
        print(json.dumps(INITIALIZE), file=agent.stdin, flush=True)
        assert "result" in next(line for line in map(json.loads, agent.stdout) if "id" in line)
        took = time.monotonic() - began
        os.killpg(agent.pid, signal.SIGKILL)
    return took


def measure():
    peers.enter()
    with ScriptedModel() as model:
        agents = {
            "moorage": (["moorage", "acp"], {}),
            "codex": peers.codex(model.url),
            "opencode": peers.opencode(model.url),
        }
        subprocess.run(["moorage", "host", "start"], check=True, stdout=subprocess.DEVNULL)
        rounds = [[seconds_to_answer(*agent) for agent in agents.values()] for _ in range(1 + ROUNDS)][1:]
    times = dict(zip(agents, map(median, zip(*rounds, strict=True)), strict=True))
    for name, took in times.items():
        print(f"{name} answers initialize in {took * 1e3:.0f} ms: {took / times['moorage']:.1f}x")


if __name__ == "__main__":
    if sys.argv[1:] == ["inside"]:
        measure()
    elif reason := peers.missing():
        sys.exit(f"This {reason}.")
    else:
        with tempfile.TemporaryDirectory() as home:
            sys.exit(peers.isolate(Path(__file__).resolve(), "inside", home=home).returncode)
