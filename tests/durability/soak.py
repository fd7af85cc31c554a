"""Real hosts, keepers and clients, killed at random moments while sessions run commands that append to a ledger.

    python -m tests.durability.soak --kills 1000 --seed 1

It reads /proc, so it needs Linux.
"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient, MoorageError
from moorage.root import Root
from moorage.testing import Reply, ScriptedModel
from tests.durability.audit import audit
from tests.rig import bash, shut_down

SESSIONS_AT_ONCE = 6
STEPS = 8


def script(request):
    token = f"{request.prompts[0]}.{len(request.results)}.run"
    pause = random.Random(token).choice([0, 0.05, 0.3])
    if len(request.results) >= STEPS * len(request.prompts):
        return Reply("Done.")
    return Reply(calls=[bash(f"sleep {pause}; echo {token} >> ledger; sleep {pause}; echo did {token}")])


def work(root, workspace, worker, over):
    """Runs sessions one after another, each with a turn and a queued follow-up, and follows them."""
    finished, retried = [], 0
    with BlockingClient(root) as client:

        def insisting(action):
            nonlocal retried
            while True:
                try:
                    return action()
                except MoorageError as error:
                    if error.code == "session_set_aside":  # six kills in a row can fall between two steps
                        retried += 1
                        insisting(lambda: client.call(p.SessionRetry(session_id=session)))
                    elif error.code not in ("connection_closed", "host_failed"):
                        raise

        def call(operation):
            return insisting(lambda: client.call(operation))

        def follow():
            for item in client.follow(session, after=len(seen)):
                seen.extend([] if isinstance(item, p.Delta) else [item])
                if isinstance(item, p.TurnEnded) and item.turn_id == sent[1].command_id:
                    return

        while not over.is_set():
            name, seen = f"w{worker}-{len(finished)}", []
            session = call(p.SessionCreate(cwd=str(workspace), mode="full")).id
            sent = [p.TurnStart(session_id=session, text=name), p.MessageSend(session_id=session, text="More.")]
            for command in sent:
                call(command)
            insisting(follow)
            finished.append((session, sent, seen))
    return finished, retried


def kill(root, lock):
    """Kills the process that signed this lock, if it is still a process of this root."""
    with contextlib.suppress(OSError, ValueError):
        pid = int(lock.read_text())
        if bytes(root.path) in Path(f"/proc/{pid}/cmdline").read_bytes():
            os.kill(pid, signal.SIGKILL)
            return True
    return False


def soak(folder, kills, seed):
    rng, tally, over = random.Random(seed), Counter(), threading.Event()
    root, workspace = Root(folder / "root"), folder / "ws"
    root.create()
    workspace.mkdir()
    with ScriptedModel(script) as model, ThreadPoolExecutor(SESSIONS_AT_ONCE) as pool:
        root.config.write_text(model.config())
        workers = [pool.submit(work, root, workspace, n, over) for n in range(SESSIONS_AT_ONCE)]
        try:
            while tally["kills of the host"] + tally["kills of the keeper"] < kills:
                time.sleep(rng.uniform(0, 1.5))
                for victim in rng.choices([["host"], ["keeper"], ["keeper", "host"]], [7, 1, 2])[0]:
                    tally[f"kills of the {victim}"] += kill(root, root.run / f"{victim}.lock")
                assert not any(request.refusal for request in model.requests)
                model.requests.clear()
            over.set()
            results = [worker.result(timeout=300) for worker in workers]
            effects = Counter((workspace / "ledger").read_text().split())
            with BlockingClient(root) as client:
                for finished, retried in results:
                    tally["sessions set aside and retried"] += retried
                    for session, sent, seen in finished:
                        assert seen == list(client.transcript(session)), "a follower saw a gap or a duplicate"
                        tally += audit(seen, effects, sent, lost_keeper=tally["kills of the keeper"] > 0)
        finally:
            over.set()
            shut_down(root)
    return tally + Counter({"ledger lines": effects.total()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tally = soak(Path(folder), args.kills, args.seed)
    print("\n".join(f"{number:8,} {what}" for what, number in sorted(tally.items())))


if __name__ == "__main__":
    main()
