"""The cache of a long log: it gives what the log gives, and is not used when that is in doubt."""

import asyncio
import contextlib
import importlib
import random
import sys
from collections import Counter

import apsw
import msgspec
import pytest

from moorage import protocol as p
from moorage.core import actions, fold
from moorage.core.codec import decode_event, encode_event
from moorage.core.errors import MoorageError
from moorage.core.saved_state import decode_state, encode_state
from moorage.core.state import Slice
from moorage.host import core as host_core
from moorage.host.build import build_of
from moorage.host.views import Views
from moorage.root import Root
from moorage.runtime import caching
from moorage.store import cache, log
from moorage.store.database import Database
from moorage.view.calls import CallStyle
from moorage.view.feature import FeatureView
from moorage.view.projector import Projector
from tests.fuzz.inputs import fuzz
from tests.fuzz.loop import Loop
from tests.rig import PATIENCE, bash, files_holding, steps, until

WORDS = "The tide turns at noon."


def logged(loop):
    return [decode_event(encode_event(event)) for event in (loop.created, *loop.events)]


@fuzz(20)
def test_a_saved_start_and_the_rest_give_what_the_whole_log_gives(rng):
    events = logged(Loop(rng).run(80))
    whole, resumed, state = Projector("s", (), {}), Projector("s", (), {}), None
    for event in events:
        whole.apply(event)
        resumed.apply(event)
        if state:
            fold.apply(state, event)
            assert state == whole._state
        assert resumed.summary() == whole.summary()
        if whole._state.turn is None and (state is None or rng.random() < 0.3):
            saved, resumed = resumed.save(), Projector("s", (), {})
            resumed.restore(*saved)
            state = decode_state(saved[0])
    assert state == log.fold_events("s", iter(events))
    assert resumed.transcript == whole.transcript
    for seq in rng.choices(range(len(events)), k=5):
        assert resumed.changes(seq) == whole.changes(seq)
        assert resumed.page(seq << 16, 7) == whole.page(seq << 16, 7)


def turn(name, text):
    ids = {"turn_id": name, "request_id": name}
    return [
        p.TurnStarted(turn_id=name, limits=p.Limits()),
        p.UserMessage(turn_id=name, message_id=name, text="Go."),
        p.AssistantMessage(**ids, model="m", text=text),
        p.TurnEnded(turn_id=name, outcome="completed"),
    ]


def test_what_the_undo_points_share_is_saved_once():
    loop = Loop(random.Random(0))
    loop.commit(p.ContextSet(system="Be brief.", tools=()), *turn("first", WORDS))
    for number in range(20):
        loop.commit(*turn(f"t{number}", "Yes."))
    saved = encode_state(loop.state)
    assert saved.count(b"Be brief.") == 3  # for the undo points, and as the state's two contexts
    assert saved.count(WORDS.encode()) == 2  # in the history, and as its turn's answer


def test_a_state_in_a_turn_is_not_saved():
    loop = Loop(random.Random(0))
    loop.commit(*actions.open_turn(loop.state, p.Message(id="t", text="Go.")))
    with pytest.raises(ValueError, match="a turn is open"):
        encode_state(loop.state)


@pytest.mark.parametrize("other", [([FeatureView()], {}), ((), {"Bash": CallStyle(label="Shell")})])
def test_a_view_that_other_features_made_is_not_restored(other):
    first, second = Projector("s", (), {}), Projector("s", *other)
    first.apply(Loop(random.Random(0)).created)
    second.restore(*first.save())
    assert second.seq == 0


class Hosts:
    """Runs each step in a new host with no socket. `applied` lists the events that the last one's load folded."""

    def __init__(self, root, monkeypatch):
        self.root, self.applied = root, []
        self.file = root.log_cache / "s"
        root.create()
        monkeypatch.setattr(caching, "MIN_EVENTS", 1)
        monkeypatch.setattr(caching, "EVENTS_BEHIND", 8)
        monkeypatch.setattr(caching, "DELAY_SECONDS", 0)
        monkeypatch.setattr(log, "apply", self._apply)

    def _apply(self, state, event):
        self.applied.append(event.seq)
        fold.apply(state, event)

    def run(self, step):
        async def run():
            self.applied.clear()
            core = host_core.HostCore(self.root, Database(self.root.database, self.root.backups), None)
            try:
                async with asyncio.timeout(PATIENCE):
                    result = await step(core)
                    while tasks := core.services.activity._tasks:
                        await asyncio.wait(tasks)
                    return result
            finally:
                await core.close()

        return asyncio.run(run())

    def talk(self, *texts, name="s"):
        async def talk(core):
            created = p.SessionCreated(cwd=str(self.root.path), settings=p.Settings(model="a/b", mode="full"))
            try:
                session = await core.sessions.open(name)
            except MoorageError:
                session = await core.sessions.create(name, created, None)
            first = session.state.seq
            await session.commit(lambda _: [e for n, text in enumerate(texts) for e in turn(f"t{first}-{n}", text)])

        self.run(talk)

    def open(self):
        async def open_session(core):
            page = await Views(core).query(p.ViewQuery(session_id="s"))
            return (await core.sessions.open("s")).state, page

        return self.run(open_session)

    def change_log(self, statement):
        with contextlib.closing(apsw.Connection(str(self.root.database))) as db:
            db.execute(statement)


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    return Hosts(Root(tmp_path / "root"), monkeypatch)


def test_a_new_host_applies_only_the_events_after_the_cache(hosts, monkeypatch):
    hosts.talk("One.")
    assert not hosts.file.exists()
    hosts.talk("Two.", "Three.")
    hosts.talk("Four.")
    projected, apply = [], Projector.apply
    monkeypatch.setattr(Projector, "apply", lambda self, event: (projected.append(event.seq), apply(self, event)))
    cached = hosts.open()
    assert hosts.applied == projected == [14, 15, 16, 17]
    assert hosts.file.stat().st_mode & 0o077 == 0

    hosts.file.unlink()
    assert hosts.open() == cached
    assert len(hosts.applied) == 16
    assert hosts.open() == cached  # viewing it has made the file again
    assert hosts.applied == []


def test_a_run_of_quick_turns_writes_one_file(hosts, monkeypatch):
    hosts.talk("One.")
    written = []
    monkeypatch.setattr(cache.LogCache, "write", lambda self, db, name, folded: written.append(folded.seq))

    async def ask_twice(core):
        session = await core.sessions.open("s")
        feature = core.services.feature(caching.Caching)
        feature.refresh_soon(session, 1)
        await asyncio.sleep(0)  # its delay begins
        feature.refresh_soon(session, 5)

    monkeypatch.setattr(caching, "EVENTS_BEHIND", 1)
    hosts.run(ask_twice)
    assert written == [5]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: bytes(len(data)),
        lambda data: data.replace(b"noon", b"dusk", 1),
        lambda data: b"dusk".join(data.rsplit(b"noon", 1)),
        lambda data: data.replace(b'"seq":9', b'"seq":5', 1),
    ],
    ids=["empty", "cut", "zeros", "state", "view", "header"],
)
def test_a_damaged_file_is_replaced(hosts, damage):
    hosts.talk(WORDS, WORDS)
    right = hosts.open()
    whole = hosts.file.read_bytes()
    assert damage(whole) != whole
    hosts.file.write_bytes(damage(whole))
    assert hosts.open() == right
    assert hosts.file.read_bytes() == whole


def test_a_file_of_another_build_is_not_used(hosts, monkeypatch):
    hosts.talk("One.", "Two.")
    monkeypatch.setattr(host_core, "BUILD", "another")
    hosts.open()
    assert len(hosts.applied) == 8


def test_a_file_is_not_used_once_the_log_has_other_events(hosts):
    hosts.talk(WORDS, "Two.")
    hosts.change_log("UPDATE events SET body = CAST(replace(body, 'noon', 'dusk') AS BLOB) WHERE seq = 4")
    state, page = hosts.open()
    assert b"noon" not in msgspec.json.encode([state.history, page]) and state.history[1].message.text.endswith("dusk.")


def test_a_file_is_not_used_once_the_log_is_shorter(hosts):
    hosts.talk("One.", "Two.")
    hosts.change_log("DELETE FROM events WHERE seq > 5; UPDATE sessions SET last_seq = 5")
    state, page = hosts.open()
    assert (state.seq, page.seq, state.turns_ended) == (5, 5, 1)


def test_a_file_does_not_hide_damage_at_the_end_of_a_compressed_row(hosts):
    hosts.talk("\0" + random.Random(0).randbytes(2000).hex(), "Two.")
    hosts.change_log(
        "UPDATE events SET body = CAST(substr(body, 1, length(body) - 4) || 'oops' AS BLOB)"
        " WHERE seq = 4 AND instr(body, x'00')"
    )
    with pytest.raises(MoorageError, match="event 4 cannot be read"):
        hosts.run(lambda core: core.sessions.open("s"))


def test_deleting_a_session_leaves_no_file_even_if_one_is_about_to_be_written(hosts):
    hosts.talk(WORDS, "Two.")
    assert WORDS.encode() in hosts.file.read_bytes()

    async def delete(core):
        await core.sessions.delete("s", None)
        assert not hosts.file.exists()
        with contextlib.closing(core.database.open_reader()) as db:
            core.services.cache.write(db, "s", cache.Folded(9, WORDS.encode(), b""))

    hosts.run(delete)
    assert not files_holding(hosts.root.path, WORDS)


def test_the_oldest_files_make_room_and_a_full_disk_gets_none(hosts, monkeypatch):
    hosts.talk("One.", "Two.")
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", hosts.file.stat().st_size * 3 // 2)
    hosts.talk("One.", "Two.", name="later")
    assert [path.name for path in hosts.root.log_cache.iterdir()] == ["later"]
    monkeypatch.setattr(cache, "LEFT_FREE_BYTES", 1 << 62)
    hosts.open()
    assert not hosts.file.exists()


class Holder(Slice, frozen=True):
    reads = (p.TurnEnded,)
    value: object = None


@pytest.mark.parametrize(
    ("value", "is_cached"), [({"a": [1]}, True), ((1, 2), False), (Counter("a"), False), (print, False)]
)
def test_a_slice_is_cached_only_if_json_holds_it_exactly(hosts, monkeypatch, value, is_cached):
    monkeypatch.setitem(fold._READERS, p.TurnEnded, [Holder])
    monkeypatch.setattr(Holder, "apply", lambda *_: Holder(value))
    hosts.talk("One.", "Two.")
    assert hosts.file.exists() == is_cached
    state, _ = hosts.open()
    assert repr(state.slice(Holder)) == repr(Holder(value))


def test_the_build_changes_with_the_features_their_source_and_the_libraries(tmp_path, monkeypatch):
    (package := tmp_path / "tide_plugin").mkdir()
    (package / "__init__.py").write_text("class Tides: ...\nclass Moons: ...")
    (package / "wording.py").write_text("HIGH = 'high'")
    monkeypatch.syspath_prepend(tmp_path)
    plugin = importlib.import_module("tide_plugin")
    monkeypatch.setitem(sys.modules, "tide_plugin", sys.modules.pop("tide_plugin"))  # so that it is removed again
    builds = [build_of([plugin.Tides]), build_of([plugin.Tides, plugin.Moons])]
    assert build_of([plugin.Tides]) == builds[0]
    (package / "wording.py").write_text("HIGH = 'higher'")
    builds.append(build_of([plugin.Tides]))
    (tmp_path / "tables-2.0.dist-info").mkdir()
    builds.append(build_of([plugin.Tides]))
    assert len(set(builds)) == 4


@pytest.mark.e2e
def test_a_long_session_goes_on_from_its_cache_after_a_crash(own):
    own.turn(steps(bash("echo high > tide.txt"), "Done."), mode="auto")
    session = own.sessions[-1]
    own.model.play(lambda _: "Yes.")
    while own.snapshot().session.last_seq < 20 + caching.MIN_EVENTS:
        own.turn(session=session)
    until((own.root.log_cache / session).exists, "the cache")
    before = own.client.call(p.ViewQuery(session_id=session, after=0))
    own.kill_host()
    assert own.client.call(p.ViewQuery(session_id=session, after=0)) == before
    assert own.turn(session=session).status == "completed"
    earlier, later = own.model.requests[-2:]
    assert later.raw.startswith(earlier.raw[:-2])
