"""How soon the terminal UI takes typing, how a long session opens, and how keys fare under a fast stream.

Run it as `python -m benchmarks.terminal`. Everything is timed from outside, on an emulated terminal's screen.
"""

import argparse
import itertools
import os
import shlex
import tempfile
import threading
import time
from pathlib import Path
from statistics import median, quantiles

from moorage.testing import Reply, ScriptedModel
from tests.frontends.tui.console import Console
from tests.rig import BIN, Rig, shut_down

SIZE = (100, 30)
MARKER = "zq"
CHUNKS_A_SECOND = 1000
KEYS = 150
LAST = "That was the last."
ANSWER = """## Step {n}

The `height` function was **off by one**, so the slice now ends an hour sooner, and the test of half tide passes.

```python
def height(low, high, hours):
    return low + (high - low) * sum(TWELFTHS[:hours]) / 12
```

- one change
- one test

"""


def ready(rig, command, showing=""):
    """Seconds from the start until the program itself has drawn what is typed, and `showing`."""
    with Console(command, rig.workspace, rig.environment, SIZE) as console:
        typed_at = 0

        def is_ready():
            nonlocal typed_at
            if MARKER in (text := console.text):
                return showing in text
            if not console.echoes and time.monotonic() - typed_at > 0.02:  # some programs drop what comes early
                typed_at = time.monotonic()
                console.type(MARKER)
            return False

        console.until(is_ready)
        return time.monotonic() - console.began


def starts(rig, others, rounds):
    commands = {"moorage": [BIN / "moorage"], "moorage, no host yet": [BIN / "moorage"]}
    commands |= {name: shlex.split(command) for name, _, command in (other.partition("=") for other in others)}
    times = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            rig.stop_host() if "no host" in name else rig.status()
            times[name].append(ready(rig, command))
    for name, seconds in times.items():
        print(f"Ready for typing, {name}: {median(seconds[1:]) * 1e3:.0f} ms")


def opens(rig, messages, rounds):
    def script(_):
        rig.model.requests.clear()  # together they would fill the memory
        return ANSWER.format(n=n) + LAST * (n == messages // 2)

    rig.configure("models.model.context_window = 16000")
    rig.model.play(script)
    empty, long = rig.session(), rig.session()
    for n in range(1, messages // 2 + 1):
        assert rig.turn(text=f"Do step {n}.", session=long).status == "completed"
    for is_fresh in (False, True):
        times = {empty: [], long: []}
        for session in [empty, long] * rounds:
            if is_fresh:
                rig.stop_host()
                rig.snapshot(empty)
            times[session].append(ready(rig, [BIN / "moorage", "resume", session], LAST * (session == long)))
        short, slow = (median(seconds) for seconds in times.values())
        host = "a host that has not loaded it" if is_fresh else "a host that holds it"
        print(f"{messages:,} messages, on {host}: {slow * 1e3:.0f} ms, {slow / short:.2f}x an empty session")


def key_delays(console):
    """Milliseconds from each key to its showing."""
    delays = []
    for letter in itertools.islice(itertools.cycle("abcdefghij"), KEYS):
        began = time.monotonic()
        console.type(letter)
        console.until(lambda letter=letter: console.screen.buffer[SIZE[1] - 3][3].data == letter)
        delays.append((time.monotonic() - began) * 1e3)
        console.type("\x7f")
        while (left := began + 0.07 - time.monotonic()) > 0:
            console.read(left)
    return f"median {median(delays):.0f} ms, 95th percentile {quantiles(delays, n=20)[-1]:.0f} ms"


def typing(rig):
    is_over, sent = threading.Event(), []

    def chunks():
        began, text = time.monotonic(), (ANSWER.format(n=n) for n in itertools.count())
        for chunk in (part[at : at + 4] for part in text for at in range(0, len(part), 4)):
            if is_over.wait(max(0, began + len(sent) / CHUNKS_A_SECOND - time.monotonic())):
                return
            sent.append(time.monotonic())
            yield chunk

    rig.configure()
    rig.model.play([Reply(chunks())])
    with Console([BIN / "moorage", "resume", rig.session()], rig.workspace, rig.environment, SIZE) as console:
        console.until("auto · ")
        print(f"A key, at rest: {key_delays(console)}")
        console.type("Go.\r")
        console.until("Step 5")
        delays = key_delays(console)
        is_over.set()
        print(f"A key, under {len(sent) / (sent[-1] - sent[0]):,.0f} chunks a second: {delays}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="NAME=COMMAND", action="append", default=[], help="time this start too")
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ScriptedModel() as model:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path, LANG="C.UTF-8")
        made = Rig(Path(scratch, "root"), Path(scratch, "project"), model)
        try:
            starts(made, args.against, args.rounds)
            typing(made)
            opens(made, args.messages, args.rounds)
        finally:
            shut_down(made.root)
