import asyncio
import contextlib
import hashlib
import random
from itertools import pairwise

import apsw
import pytest

from moorage import protocol as p
from moorage.store.database import Database, StoreError
from moorage.store.log import session_key
from moorage.store.migrations import MIGRATIONS, migrate
from moorage.store.requests import get_request
from moorage.testing import Reply
from tests.rig import bash, refusal


def opened(path):
    return contextlib.closing(apsw.Connection(str(path)))


def test_requests_extend_each_other_across_a_restart_and_are_rebuilt_from_linear_space(own):
    def script(request):
        calls = [bash("echo é; head -c 3000 /dev/urandom | base64")] if len(request.results) < 20 else []
        return Reply("Hm.", calls, reasoning="Let me see.")

    own.turn(script)
    own.kill_host()
    own.turn(["Again."], session=own.sessions[-1])
    assert len(own.model.requests) == 22
    assert all(later.raw.startswith(earlier.raw[:-2]) for earlier, later in pairwise(own.model.requests))
    with opened(own.root.database) as db:
        key = session_key(db, own.sessions[-1])
        for logged, sent in zip(own.events(p.ModelRequested), own.model.requests, strict=True):
            assert get_request(db, key, logged.seq).body == sent.raw
            assert logged.sha256 == hashlib.sha256(sent.raw).hexdigest()
        assert db.execute("SELECT sum(length(rest)) FROM requests").get < len(own.model.requests[-1].raw)


def test_a_large_value_is_stored_once(rig):
    text = random.Random(1).randbytes(100_000).hex()
    for _ in range(3):
        rig.turn([text], text)
    with opened(rig.root.database) as db:
        theirs = f"WHERE session IN {tuple(session_key(db, session) for session in rig.sessions)}"
        assert db.execute(f"SELECT count(DISTINCT hash) FROM blob_uses {theirs}").get == 1
        assert db.execute(f"SELECT sum(length(body)) FROM events {theirs}").get < 20_000
    assert rig.events(p.AssistantMessage)[0].text == text


def test_writes_are_durable_share_commits_and_fail_alone(tmp_path):
    async def main():
        database = Database(tmp_path / "log.db", tmp_path)
        commits = []
        await database.write(lambda db: db.set_commit_hook(lambda: commits.append(1) or False), in_transaction=False)
        modes = await database.write(lambda db: (db.pragma("journal_mode"), db.pragma("synchronous")))

        def put(key):
            return database.write(lambda db: db.execute("INSERT INTO meta VALUES (?, 1)", (key,)).fetchall())

        await asyncio.gather(*(put(f"a{n}") for n in range(200)))
        shared = len(commits)
        outcomes = await asyncio.gather(put("b"), put("a0"), put("c"), return_exceptions=True)
        rows = await database.read(lambda db: db.execute("SELECT count(*) FROM meta WHERE key IN ('b', 'c')").get)
        database.close()
        return modes, shared, [type(outcome) for outcome in outcomes], rows

    modes, shared, outcomes, rows = asyncio.run(main())
    assert (modes, outcomes, rows) == (("wal", 2), [list, apsw.ConstraintError, list], 2)
    assert shared < 200


def test_a_full_disk_is_reported_even_where_sqlite_has_rolled_back_by_itself(tmp_path):
    async def main():
        with contextlib.closing(Database(tmp_path / "log.db", tmp_path)) as database:
            await database.write(lambda db: db.pragma("max_page_count", 1))
            with pytest.raises(StoreError, match="disk is full"):
                await database.write(lambda db: db.execute("INSERT INTO meta VALUES ('large', ?)", (bytes(1 << 20),)))

    asyncio.run(main())


def test_a_migration_takes_a_backup_first_and_applies_wholly_or_not_at_all(tmp_path):
    version = len(MIGRATIONS)
    with opened(tmp_path / "log.db") as db:
        migrate(db, tmp_path / "backups")
        assert not (tmp_path / "backups").exists()
        db.execute("INSERT INTO meta VALUES ('kept', 1)")
        with pytest.raises(apsw.SQLError):
            migrate(db, tmp_path / "backups", [*MIGRATIONS, "DELETE FROM meta", "nonsense"])
        assert (db.pragma("user_version"), db.execute("SELECT value FROM meta WHERE key = 'kept'").get) == (version, 1)
        migrate(db, tmp_path / "backups", [*MIGRATIONS, lambda db: db.execute("UPDATE meta SET value = 2")])
        assert db.pragma("user_version") == version + 1
        assert refusal(lambda: migrate(db, tmp_path / "backups")).code == "newer_format"
    with opened(tmp_path / "backups" / f"before-format-{version + 1}.db") as db:
        assert (db.pragma("user_version"), db.execute("SELECT value FROM meta WHERE key = 'kept'").get) == (version, 1)


def test_a_root_from_a_newer_release_is_refused_in_a_sentence(own):
    own.root.create()
    with opened(own.root.database) as db:
        db.pragma("user_version", 99)
    done = own.cli("sessions", "list")
    assert done.returncode == 1
    assert "is in format 99" in done.stderr
