import gzip
import json
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.store.migrations import MIGRATIONS

FORMATS = Path(__file__).parents[1] / "formats"


def contents(rig):
    """What a user can get out of a root. Reading a request checks its bytes against their hash."""
    sessions = {}
    for row in rig.client.call(p.SessionList(include_children=True)).sessions:
        events, snapshot = rig.events(session=row.id), rig.snapshot(row.id)
        requests = [p.RequestQuery(session_id=row.id, seq=e.seq) for e in events if isinstance(e, p.ModelRequested)]
        sessions[row.id] = {
            "row": [row.title, row.status, row.parent_id],
            "events": " ".join(f"{e.__struct_config__.tag}:{len(getattr(e, 'text', ''))}" for e in events),
            "requests": [len(rig.client.call(query).body) for query in requests],
            "work": [snapshot.goal and snapshot.goal.status, *(t.subject for t in snapshot.tasks)],
            "asks": [asked.title for asked in snapshot.interactions],
        }
    return {
        "sessions": sessions,
        "tokens": rig.client.call(p.UsageQuery()).total.input,
        "automations": [[a.prompt, a.cron] for a in rig.client.call(p.AutomationList()).automations],
        "memory": [row["text"] for row in rig.json("memory", "list")],
        "found": [hit.session.id for hit in rig.client.call(p.SessionSearch(query="yawl")).hits],
    }


@pytest.mark.parametrize("version", range(1, len(MIGRATIONS) + 1))
def test_a_root_in_every_format_opens_whole_and_goes_on(own, version):
    own.root.create()
    own.root.database.write_bytes(gzip.decompress((FORMATS / f"{version}.db.gz").read_bytes()))
    expected = json.loads((FORMATS / f"{version}.json").read_text())
    assert contents(own) == expected
    achieved = next(key for key, session in expected["sessions"].items() if session["work"][0])
    assert own.turn(["Still here."], session=achieved, environment=own.environment).answer == "Still here."
