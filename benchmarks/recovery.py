"""How long after a kill the model is asked again, against a cold start in the same run.

A cold start is `moorage run` with no host, from launching the command to its first request arriving.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from moorage.testing import Reply, ScriptedModel

ROUNDS = 11
MOORAGE = Path(sys.executable).with_name("moorage")


def one_round(model, root, environment):
    def moorage(*words):
        return subprocess.Popen(
            [MOORAGE, *words], cwd=root, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def seconds_to_request(action):
        number, began = len(model.requests) + 1, time.monotonic()
        action()
        model.wait_for_request(number)
        return time.monotonic() - began

    model.play([Reply(stall=threading.Event()), "Done."])
    cold = seconds_to_request(lambda: moorage("run", "--detach", "Go."))
    time.sleep(0.3)  # the client has left, so only the keeper can restart the host
    recovery = seconds_to_request(lambda: os.kill(int((root / "run/host.lock").read_text()), signal.SIGKILL))
    moorage("wait").wait()
    moorage("host", "stop").wait()
    return cold, recovery


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        (Path(folder) / "config.toml").write_text(model.config())
        environment = {"MOORAGE_HOME": folder, "HOME": folder, "PATH": os.defpath}
        rounds = [one_round(model, Path(folder), environment) for _ in range(ROUNDS)]
    cold, recovery = (median(column) for column in zip(*rounds, strict=True))
    print(f"cold start {cold * 1e3:.0f} ms, kill to next request {recovery * 1e3:.0f} ms: {recovery / cold:.2f}x")


main()
