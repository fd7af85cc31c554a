"""One turn of 2,000 steps in a window of 32,000 tokens, and how the log grows over it."""

import random
import tempfile
from pathlib import Path

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.testing import Call, Reply, ScriptedModel


def long_session(folder, steps, window):
    """The bytes that the log grew by in each half of the turn, and the bytes that the model read."""
    rng, sizes, made = random.Random(1), [], iter(range(steps + 1))
    content = (folder / "f").write_text("".join(f"{rng.randbytes(250).hex()}\n" for _ in range(steps)))

    def script(request):
        model.requests.clear()  # together they would fill the memory
        assert len(request.raw) <= 4 * window
        if (n := next(made)) % (steps // 2) == 0:
            sizes.append(onlooker.call(p.HostBackup()).size)
        return Reply("Next.", [Call("Read", {"path": "f", "offset": n + 1, "limit": 1})] * (n < steps))

    root = folder / "root"
    with ScriptedModel(script) as model, BlockingClient(root) as client, BlockingClient(root) as onlooker:
        root.mkdir()
        (root / "config.toml").write_text(f"{model.config()}models.model.context_window = {window}")
        session = client.call(p.SessionCreate(cwd=str(folder), environment={})).id
        client.call(p.TurnStart(session_id=session, text="Read it all."))
        turn = client.call(p.TurnQuery(session_id=session, wait=True))
        client.call(p.HostStop())
    assert (turn.status, turn.steps) == ("completed", steps + 1), turn
    return (sizes[1] - sizes[0], sizes[2] - sizes[1]), content


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        (first, second), read = long_session(Path(scratch), 2000, 32_000)
    print(f"2,000 steps: the second half took {second / first:.2f}x the space of the first,", end=" ")
    print(f"and the log {(first + second) / read:.1f}x the text that was read")
