"""Checkpoints and the trash keep to their limits, and go with their session."""

import os
import random
import time
import zlib

from moorage import protocol as p
from moorage.checkpoints import cleanup, trash
from moorage.checkpoints.contents import COMPRESSION_LEVEL, ContentWriter
from moorage.checkpoints.database import CheckpointDatabase
from moorage.checkpoints.tracker import Tracker, TrackerLimits
from moorage.checkpoints.versions import Version
from tests.features.undo.helpers import diff, undo, work
from tests.rig import files_holding, until


def test_deleting_a_session_deletes_what_only_it_held_though_another_uses_the_folder(own):
    own.file("small", "first-secret")
    own.file("large", "second-secret" * 50_000)
    other = own.session(mode="auto")
    work(own, "echo kept > others")
    session = own.session(mode="auto")
    work(own, "rm small large; printf 'third-%s' secret > undone")
    work(own, "printf 'fourth-%s' secret > undone")
    undo(own)
    own.file("undone").unlink()
    small = (f"{word}-secret".encode() for word in ("first", "third", "fourth"))
    secrets = ["second-secret", *(zlib.compress(content, COMPRESSION_LEVEL) for content in small)]
    until(lambda: all(files_holding(own.root.path, secret) for secret in secrets))  # tidying moves them between files
    own.client.call(p.SessionDelete(session_id=session))
    assert [files_holding(own.root.path, secret) for secret in secrets] == [[]] * 4
    assert undo(own, other).deleted == ("others",)
    own.client.call(p.SessionDelete(session_id=other))
    assert list(own.root.checkpoints.iterdir()) == []


def test_the_oldest_turns_give_way_to_the_budget(own):
    own.configure("[host]\ncheckpoint_mib = 1")
    for number in range(5):
        own.file("f", random.Random(number).randbytes(300_000))
        work(own, "rm f")
    until(lambda: diff(own)[0].patch is None)
    assert undo(own).is_complete and own.file("f").exists()
    done = own.cli("undo", "--turns", 4)
    assert done.returncode == 1 and "no checkpoint" in done.stdout


def test_the_trash_keeps_30_days_within_its_limit_and_always_what_came_last(tmp_path, monkeypatch):
    tracker = Tracker(CheckpointDatabase(tmp_path / "db", tmp_path), tmp_path / "checkpoints")
    now = time.time()

    def discard(name, size, days_ago):
        version = Version(0o100644, (saver := ContentWriter(tracker.contents)).add(name.encode() * size))
        saver.flush()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: now - days_ago * 86400)
            trash.add(tracker.contents, [trash.Discarded(f"/{name}", version)], "", "undo")
        cleanup.tidy(tracker, TrackerLimits(trash_bytes=100))
        return [item.path for item in trash.items(tracker.database)], len(tracker.contents.sizes())

    assert discard("a", 10, 31) == ([], 0)
    assert discard("b", 40, 29) == (["/b"], 1)
    assert discard("c", 40, 2) == (["/c", "/b"], 2)
    assert discard("d", 40, 1) == (["/d", "/c"], 2)
    assert discard("e", 500, 0.5) == (["/e", "/d", "/c"], 3)
    assert discard("f", 1, 0) == (["/f", "/d", "/c"], 3)


def test_tidying_falls_due_though_each_host_adds_little_and_lives_briefly(tmp_path, monkeypatch):
    def is_due_for_a_new_host(added):
        tracker = Tracker(CheckpointDatabase(tmp_path / "db", tmp_path), tmp_path / "checkpoints")
        tracker.limits = TrackerLimits(checkpoint_bytes=100 * cleanup.TIDY_SHARE)
        saver = ContentWriter(tracker.contents)
        saver.add(bytes(added))
        saver.flush()
        if is_due := cleanup.is_due(tracker):
            cleanup.tidy(tracker, tracker.limits)
        tracker.shut_down()
        return is_due

    assert [is_due_for_a_new_host(added) for added in (60, 61, 1)] == [False, True, False]
    tomorrow = time.time() + cleanup.TIDY_EVERY_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert [is_due_for_a_new_host(0) for _ in range(2)] == [True, False]


def test_the_user_is_told_that_a_deleted_huge_file_still_takes_space_and_can_free_it(own):
    os.truncate(own.file("model.bin", ""), 1 << 30)
    work(own, "rm model.bin; touch made")
    assert "1,024 MiB of deleted files" in own.events(p.HostWarning)[0].text
    assert own.cli("trash", "empty").stdout == "Emptied the trash, which freed 1,024 MiB.\n"
    assert undo(own).unsaved == ("model.bin",)
