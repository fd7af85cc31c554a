import contextlib
import fcntl
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.root import Root
from moorage.store.migrations import MIGRATIONS
from tests.rig import Rig, bash, shut_down, steps

FORMATS = Path(__file__).parents[1] / "formats"
HOME = Path("/tmp/moorage-sample")  # a root stores absolute paths, so a sample opens where it was made
TOKEN = "the-token-of-the-sample-s-one-pairing"


@contextlib.contextmanager
def sole_use_of_home():
    lock = os.open(HOME.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o444)
    fcntl.flock(lock, fcntl.LOCK_EX)
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(mode=0o700)
    try:
        yield
    finally:
        shut_down(Root(HOME / "root"))
        shutil.rmtree(HOME, ignore_errors=True)
        os.close(lock)


def session_contents(rig, row):
    """Reading a request checks its bytes against their hash."""
    events, snapshot = rig.events(session=row.id), rig.snapshot(row.id)
    requests = [p.RequestQuery(session_id=row.id, seq=e.seq) for e in events if isinstance(e, p.ModelRequested)]
    return {
        "row": [row.title, row.status, row.parent_id],
        "events": " ".join(f"{e.__struct_config__.tag}:{len(getattr(e, 'text', ''))}" for e in events),
        "requests": [len(rig.client.call(query).body) for query in requests],
        "work": [snapshot.goal and snapshot.goal.status, *(t.subject for t in snapshot.tasks)],
        "asks": [asked.title for asked in snapshot.interactions],
        "changed": [file for turn in rig.client.call(p.SessionDiff(session_id=row.id)).turns for file in turn.files],
    }


def contents(rig):
    """What a user can get out of a root."""
    call = rig.client.call
    project = call(p.ProjectQuery(cwd=str(rig.workspace)))
    return {
        "sessions": {row.id: session_contents(rig, row) for row in call(p.SessionList(include_children=True)).sessions},
        "tokens": call(p.UsageQuery()).total.input,
        "automations": [[a.prompt, a.cron] for a in call(p.AutomationList()).automations],
        "memory": [row["text"] for row in rig.json("memory", "list")],
        "found": [hit.session.id for hit in call(p.SessionSearch(query="yawl")).hits],
        "project": [project.is_trusted, *project.allow],
        "worktrees": [[tree.branch, tree.status, tree.files] for tree in call(p.WorktreeList()).worktrees],
        "keys": [found.name for found in call(p.ConnectionList()).connections if found.key_source == "vault"],
        "paired": call(p.PairingCheck(token=TOKEN)).label,
        "machine": call(p.MachineQuery()).id,
        "links": [[link.id, link.label, link.access] for link in call(p.LinkList()).links],
    }


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_root_in_every_format_opens_whole_and_goes_on(model, version):
    expected = json.loads((FORMATS / f"{version}.json").read_text())
    titled = {session["row"][0]: key for key, session in expected["sessions"].items()}
    with sole_use_of_home():
        with tarfile.open(FORMATS / f"{version}.tar.gz") as archive:
            archive.extractall(HOME, filter="data")
        with contextlib.closing(Rig(HOME / "root", HOME / "ws", model, forks_hosts=True)) as rig:
            assert contents(rig) == expected
            assert rig.client.call(p.SessionUndo(session_id=titled["Work apart."])).restored == ("fleet.txt",)
            rig.sessions.append(titled["Keep a secret."])
            rig.turn(steps(*[bash('echo "$MOORAGE_SECRET_LOCK" > told')] * 3, "Done."), session=rig.sessions[-1])
            assert rig.file("told").read_text() == "open-sesame\n"


def test_sessions_of_format_1_are_given_their_project_and_outcome(model):
    with sole_use_of_home():
        with tarfile.open(FORMATS / "1.tar.gz") as archive:
            archive.extractall(HOME, filter="data")
        with contextlib.closing(Rig(HOME / "root", HOME / "ws", model, forks_hosts=True)) as rig:
            rows = {row.title: row for row in rig.client.call(p.SessionList(project=str(HOME / "ws"))).sessions}
            assert {title: (row.outcome, row.is_unread, bool(row.worktree)) for title, row in rows.items()} == {
                "Boats are listed.": ("completed", False, False),
                "Work apart.": ("completed", False, True),
                "Keep a secret.": ("completed", False, False),
                "Ask me.": (None, False, False),
            }
            assert (rig.root.backups / "before-format-2.db").exists()
