"""Checkpoints that were stored in format 1 still undo.

The sample's source session ran these turns, was forked after the third, and had the fourth undone:

1. It changed a mode, deleted a CRLF file, and swapped files, folders and links for each other.
2. It added to the ignored `run.log`, and made the ignored `new.log` and the file `made`.
3. It packed a 21 MiB file, which format 1 did not save, into `packed`.
4. It changed `edited`.

Another session has written `open`, and waits for an approval in that turn.
"""

import contextlib
import json
import os
import tarfile

import pytest

from moorage import protocol as p
from tests.features.undo.helpers import diff, redo, tree, undo
from tests.rig import Rig, steps
from tests.store.test_formats import FORMATS, HOME, sole_use_of_home


@pytest.fixture
def upgraded(model):
    with sole_use_of_home():
        with tarfile.open(FORMATS / "checkpoints-1.tar.gz") as archive:
            archive.extractall(HOME, filter="data")
        with contextlib.closing(Rig(HOME / "root", HOME / "ws", model, forks_hosts=True)) as rig:
            rig.sessions += json.loads((HOME / "sessions.json").read_text()).values()
            yield rig


def test_ended_turns_are_shown_undone_and_redone_by_their_session_and_its_fork(upgraded):
    rig = upgraded
    source, fork, _ = rig.sessions
    assert [turn.files for turn in diff(rig, source)][1:] == [("made", "new.log", "run.log"), ("huge", "packed")]
    assert (redo(rig, source).restored, rig.file("edited").read_text()) == (("edited",), "new\n")
    rig.client.call(p.SessionDelete(session_id=source))
    assert undo(rig, fork).reasons == {"huge": "unsaved", "packed": "only_copy"}
    done = undo(rig, fork)
    assert (done.deleted, done.unsaved) == (("made",), ("new.log", "run.log"))
    assert rig.file("run.log").stat().st_mode & 0o600 == 0o600
    changed = tree(rig.workspace)
    assert undo(rig, fork).is_complete
    assert [rig.file(name).read_text() for name in ("to-folder", "to-link", "to-file/in")] == ["old\n"] * 3
    assert (os.readlink(rig.file("link")), rig.file("crlf é").read_bytes()) == ("edited", b"a\r\n")  # noqa: PTH115
    assert rig.file("mode").stat().st_mode & 0o044 == 0o044
    assert (redo(rig, fork).is_complete, tree(rig.workspace)) == (True, changed)


def test_an_open_turn_goes_on_and_is_undone_whole_and_deleting_leaves_nothing(upgraded):
    rig = upgraded
    rig.file("mine", "saved while the host was down")
    rig.model.play(steps("Done."))
    rig.answer(rig.asked())
    rig.wait()
    assert undo(rig).restored == ("asked", "open")
    for session in rig.sessions:
        rig.client.call(p.SessionDelete(session_id=session))
    assert list(rig.root.checkpoints.iterdir()) == []
