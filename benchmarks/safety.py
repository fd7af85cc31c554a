"""What safety costs: the sandbox's CPU for each command, and a checkpoint against `git status`.

The CPU is the whole machine's, from /proc/stat, so run this on a quiet Linux machine.
"""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.testing import Call, Reply, ScriptedModel
from moorage.workspace.checkpoints import Checkpoints

COMMANDS = 200
FILES = 20_000


def busy_seconds():
    user, nice, system, *_ = map(int, Path("/proc/stat").read_text().split()[1:5])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def sandbox(folder):
    (workspace := folder / "ws").mkdir()
    subprocess.run(["git", "init", "-q", workspace], check=True)
    calls = [Call("Bash", {"command": ": > f"})] * COMMANDS
    with ScriptedModel() as model, BlockingClient(folder / "root") as client:
        client.call(p.HostStatus())
        (folder / "root/config.toml").write_text(model.config())
        environment = {"HOME": str(folder), "PATH": os.defpath}
        session = client.call(p.SessionCreate(cwd=str(workspace), environment=environment)).id

        def cpu_ms(mode):
            model.play([Reply(calls=calls), "Done."])
            began = busy_seconds()
            client.call(p.TurnStart(session_id=session, text="Go.", mode=mode))
            assert client.call(p.TurnQuery(session_id=session, wait=True)).status == "completed"
            return (busy_seconds() - began) / COMMANDS * 1e3

        bare, boxed = map(median, zip(*[(cpu_ms("full"), cpu_ms("auto")) for _ in range(3)], strict=True))
        assert {event.status for event in client.transcript(session) if isinstance(event, p.ToolFinished)} == {"ok"}
        client.call(p.HostStop(end_work=True))
    print(f"CPU for a command: {bare:.1f} ms bare, {boxed:.1f} ms in the sandbox: {boxed - bare:+.1f} ms")


def checkpoint(folder):
    for number in range(FILES):
        (file := folder / f"repo/{number % 20}/{number % 500}/{number}.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n")
    time.sleep(1)  # git reads again any file that is as new as its index
    script = "git init -q; git add -A; git -c user.name=n -c user.email=n@example.com -c gc.auto=0 commit -qm all"
    subprocess.run(["sh", "-ec", script], cwd=folder / "repo", check=True)
    checkpoints = Checkpoints(shutil.which("git"), folder / "checkpoints", folder / "repo")

    def seconds(action):
        began = time.monotonic()
        action()
        return time.monotonic() - began

    def take():
        checkpoints.save_history(1 << 31)
        checkpoints.take(["bench"], (), 1 << 30)

    def status():
        subprocess.run(["git", "status"], cwd=folder / "repo", check=True, capture_output=True)

    first = seconds(take)
    ours, theirs = map(median, zip(*[(seconds(take), seconds(status)) for _ in range(15)], strict=True))
    print(
        f"checkpoint {ours * 1e3:.0f} ms, git status {theirs * 1e3:.0f} ms: {ours / theirs:.2f}x; first {first:.1f} s"
    )


for benchmark in (sandbox, checkpoint):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        benchmark(Path(scratch))
