"""The tables of automations and their runs."""

from collections.abc import Callable

import apsw
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.ids import only_match
from moorage.core.values import Limits, Mode, Settings
from moorage.features.automations.api import Automation, AutomationRun

MAX_AUTOMATIONS = 1000
KEPT_RUNS = 100
KEPT_DONE = 50
KEPT_COSTS = 5  # sessions whose cost is counted again, since a run's work may still go on in them
EARLIER = ""  # the key in `costs` for all other sessions together

MIGRATIONS = (
    """
    CREATE TABLE IF NOT EXISTS automations (id TEXT NOT NULL UNIQUE, next_at REAL, body BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS automations_by_time ON automations (next_at) WHERE next_at IS NOT NULL;
    CREATE TABLE IF NOT EXISTS automation_runs (
        id TEXT NOT NULL UNIQUE,
        automation TEXT NOT NULL REFERENCES automations (id) ON DELETE CASCADE,
        slot REAL NOT NULL,
        fired_at REAL NOT NULL,
        session_id TEXT,
        status TEXT NOT NULL,
        detail TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS runs_by_automation ON automation_runs (automation);
    CREATE INDEX IF NOT EXISTS open_runs ON automation_runs (automation) WHERE status = 'open';
    """,
)

_RUN_COLUMNS = "id, slot, fired_at, session_id, status, detail"


class AutomationRecord(Struct, frozen=True):
    """`settings` are for new sessions, and `limits` for each run. A run fails if its session is above `ceiling`.

    The cost limit covers all runs together. `costs` holds what they have cost, by session.
    """

    automation: Automation
    settings: Settings
    limits: Limits
    ceiling: Mode = "full"
    costs: dict[str, float] = {}

    @property
    def budget(self) -> float | None:
        """The part of the cost limit that is not spent yet."""
        return self.limits.max_cost and self.limits.max_cost - sum(self.costs.values())

    def with_budget_renewed(self) -> "AutomationRecord":
        return replace(self, costs=self.costs | {EARLIER: self.costs.get(EARLIER, 0) - sum(self.costs.values())})


def _records(db: apsw.Connection, clause: str, *values: str | float) -> list[AutomationRecord]:
    rows = db.execute(f"SELECT CAST(body AS BLOB) FROM automations {clause}", values)
    return [msgspec.json.decode(body, type=AutomationRecord) for (body,) in rows]


def list_all(db: apsw.Connection) -> list[Automation]:
    return [record.automation for record in _records(db, "ORDER BY rowid")]


def next_due(db: apsw.Connection) -> AutomationRecord | None:
    return next(iter(_records(db, "WHERE next_at IS NOT NULL ORDER BY next_at LIMIT 1")), None)


def old_finished_ids(db: apsw.Connection) -> list[str]:
    """Return the automations that are done, except for the latest `KEPT_DONE`."""
    query = (
        "SELECT id FROM automations WHERE next_at IS NULL AND CAST(body AS TEXT) ->> '$.automation.status' = 'done' "
        "ORDER BY rowid DESC LIMIT -1 OFFSET ?"
    )
    return [str(key) for (key,) in db.execute(query, (KEPT_DONE,))]


def is_due(db: apsw.Connection, automation_id: str, slot: float) -> bool:
    return bool(db.execute("SELECT 1 FROM automations WHERE (id, next_at) = (?, ?)", (automation_id, slot)).get)


def find(db: apsw.Connection, prefix: str) -> AutomationRecord:
    start = prefix.strip().lower()
    found = _records(db, "WHERE substr(id, 1, ?) = ? LIMIT 2", len(start), start) if start else []
    missing = f"There is no automation {prefix[:100]}. See `moorage automations`."
    return only_match(prefix, {record.automation.id: record for record in found}, missing)


def add(db: apsw.Connection, record: AutomationRecord) -> None:
    if db.execute("SELECT count(*) FROM automations").get >= MAX_AUTOMATIONS:
        raise MoorageError("queue_full", f"There are {MAX_AUTOMATIONS:,} automations already. Remove some.")
    db.execute("INSERT INTO automations VALUES (?, ?, ?)", (record.automation.id, *_to_row(record)))


def update(db: apsw.Connection, automation: Automation) -> Automation:
    put(db, replace(find(db, automation.id), automation=automation))
    return automation


def put(db: apsw.Connection, record: AutomationRecord) -> None:
    db.execute("UPDATE automations SET (next_at, body) = (?, ?) WHERE id = ?", (*_to_row(record), record.automation.id))


def set_cost(db: apsw.Connection, automation_id: str, session_id: str, cost: float) -> None:
    record = find(db, automation_id)
    costs = {EARLIER: 0.0} | record.costs | {session_id: cost}
    for key in [key for key in costs if key != EARLIER][:-KEPT_COSTS]:
        costs[EARLIER] += costs.pop(key)
    put(db, replace(record, costs=costs))


def pause_where(db: apsw.Connection, is_chosen: Callable[[AutomationRecord], bool], reason: str) -> None:
    for record in _records(db, ""):
        if record.automation.status == "active" and is_chosen(record):
            update(db, replace(record.automation, status="paused", reason=reason))


def _to_row(record: AutomationRecord) -> tuple[float | None, bytes]:
    return record.automation.next_at if record.automation.status == "active" else None, msgspec.json.encode(record)


def remove(db: apsw.Connection, automation_id: str) -> None:
    db.execute("DELETE FROM automations WHERE id = ?", (automation_id,))


def put_run(db: apsw.Connection, automation_id: str, run: AutomationRun) -> None:
    db.execute(
        f"INSERT INTO automation_runs (automation, {_RUN_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET (status, detail) = (excluded.status, excluded.detail)",
        (automation_id, *msgspec.structs.astuple(run)),
    )
    db.execute(
        "DELETE FROM automation_runs WHERE automation = ?1 AND status != 'open' AND rowid NOT IN "
        "(SELECT rowid FROM automation_runs WHERE automation = ?1 ORDER BY rowid DESC LIMIT ?2)",
        (automation_id, KEPT_RUNS),
    )


def runs(db: apsw.Connection, automation_id: str) -> list[AutomationRun]:
    query = f"SELECT {_RUN_COLUMNS} FROM automation_runs WHERE automation = ? ORDER BY rowid DESC"
    return [_run_from_row(*row) for row in db.execute(query, (automation_id,))]


def open_runs(db: apsw.Connection) -> list[tuple[str, AutomationRun]]:
    query = f"SELECT automation, {_RUN_COLUMNS} FROM automation_runs WHERE status = 'open' ORDER BY rowid"
    return [(str(key), _run_from_row(*row)) for key, *row in db.execute(query)]


def _run_from_row(*row: object) -> AutomationRun:
    return msgspec.convert(dict(zip(AutomationRun.__struct_encode_fields__, row, strict=True)), AutomationRun)
