"""Writes a root in today's format to tests/formats, for every later release to open. Run it once for each format."""

import contextlib
import gzip
import json
import os
import shutil
from pathlib import Path

import apsw

from moorage import protocol as p
from moorage.store.migrations import MIGRATIONS
from moorage.testing import Call, Reply, ScriptedModel
from tests.pictures import picture
from tests.rig import Rig, bash, shut_down, steps
from tests.store.test_formats import FORMATS, contents

SCRATCH = Path("/tmp/moorage-sample")  # it is stored in the sample, so it names no machine


def fill(rig):
    work = [
        Call("load_tools", {"group": "agents"}),
        Call("task_create", {"subject": "Count the boats"}),
        Call("Write", {"path": "boats.txt", "content": "ketch\n"}),
        bash("seq 9000"),
        bash("true", run_in_background=True),
        Call("Automation", {"action": "create", "prompt": "Count again.", "cron": "0 0 29 2 *", "time_zone": "UTC"}),
        Call("agent_spawn", {"prompt": "Name one.", "name": "namer"}),
        Call("agent_wait"),
    ]
    rig.model.play(lambda request: "Yawl." if request.prompts[0] == "Name one." else steps(*work, "Ünë.")(request))
    session = rig.session()
    rig.client.call(
        p.GoalSet(
            session_id=session, condition="Boats are listed.", check="test -s boats.txt", images=(picture((8, 8)),)
        )
    )
    assert rig.idle().goal.status == "achieved"
    rig.model.play(["Noted."])
    rig.client.call(p.SessionCompact(session_id=session))
    rig.idle()
    rig.cli("memory", "add", "--user", "The harbour is tidal.")
    assert rig.turn([Reply(calls=[Call("Write", {"path": "asked", "content": "x"})])], mode="ask").status == "waiting"


def main():
    shutil.rmtree(SCRATCH, ignore_errors=True)
    SCRATCH.mkdir()
    os.environ.clear()
    os.environ.update(PATH=os.defpath, HOME=str(SCRATCH))
    with ScriptedModel() as model, contextlib.closing(Rig(SCRATCH / "root", SCRATCH / "ws", model)) as rig:
        fill(rig)
        expected, backup = contents(rig), rig.client.call(p.HostBackup()).path
        shut_down(rig.root)
    with contextlib.closing(apsw.Connection(backup)) as db:
        db.execute("UPDATE meta SET value = 0 WHERE key IN ('is_backup', 'running'); VACUUM")
    FORMATS.mkdir(exist_ok=True)
    (FORMATS / f"{len(MIGRATIONS)}.db.gz").write_bytes(gzip.compress(Path(backup).read_bytes(), mtime=0))
    (FORMATS / f"{len(MIGRATIONS)}.json").write_text(json.dumps(expected, indent=1) + "\n")
    shutil.rmtree(SCRATCH)


main()
