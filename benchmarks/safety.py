"""The sandbox's CPU for each command: that of the host, the keeper and the sandbox process, with their children."""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.testing import Call, Reply, ScriptedModel

COMMANDS = 200


def cpu_ms_of(pids):
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(ticks) for row in fields for ticks in row[11:15]) * 1e3 / os.sysconf("SC_CLK_TCK")


def sandbox(folder):
    (workspace := folder / "ws").mkdir()
    subprocess.run(["git", "init", "-q", workspace], check=True)
    with ScriptedModel() as model, BlockingClient(folder / "root") as client:
        client.call(p.HostStatus())
        (folder / "root/config.toml").write_text(model.config())
        environment = {"HOME": str(folder), "PATH": os.defpath}
        session = client.call(p.SessionCreate(cwd=str(workspace), environment=environment)).id

        def run(mode, command, times):
            model.play([Reply(calls=[Call("Bash", {"command": command})] * times), "Done."])
            client.call(p.TurnStart(session_id=session, text="Go.", mode=mode))
            assert client.call(p.TurnQuery(session_id=session, wait=True)).status == "completed"

        def cpu_ms(mode, command):
            run(mode, command, 1)  # so that a sandbox process is there if one is needed
            status, pattern = client.call(p.HostStatus()), f"sandbox.process {folder}"
            sandboxes = subprocess.run(["pgrep", "-f", pattern], capture_output=True, text=True).stdout.split()
            pids = [status.pid, status.keeper_pid, *(sandboxes if mode == "auto" else ())]
            began = cpu_ms_of(pids)
            run(mode, command, COMMANDS)
            return (cpu_ms_of(pids) - began) / COMMANDS

        for command in ("ls", ": > f"):
            rounds = [(cpu_ms("full", command), cpu_ms("auto", command)) for _ in range(3)]
            bare, boxed = map(median, zip(*rounds, strict=True))
            print(f"CPU for `{command}`: {bare:.1f} ms bare, {boxed:.1f} ms in the sandbox: {boxed - bare:+.1f} ms")
        assert {event.status for event in client.transcript(session) if isinstance(event, p.ToolFinished)} == {"ok"}
        client.call(p.HostStop(end_work=True))


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    sandbox(Path(scratch))
