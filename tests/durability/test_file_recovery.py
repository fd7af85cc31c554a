"""A host dies between a write's dispatch and its result, and leaves the file in one state or another."""

import asyncio

import pytest

from moorage import protocol as p
from moorage.store.log import Log
from moorage.testing import Call
from tests.durability.hosts import finish, host, start_turn
from tests.rig import steps
from tests.workspace.test_patches import patch

pytestmark = pytest.mark.e2e

BEFORE, AFTER = "old line\n" * 500, "the new line\n" * 200


async def die_after_the_dispatch(rig):
    dispatched = asyncio.Event()

    class DyingLog(Log):
        async def commit(self, commit):
            await super().commit(commit)
            if any(isinstance(event, p.ToolDispatched) and event.name != "Read" for event in commit.events):
                dispatched.set()
                await asyncio.Future()

    async with host(rig, DyingLog) as (_, perform):
        session = await start_turn(rig, perform)
        await dispatched.wait()
        return session


@pytest.mark.parametrize(
    ("before", "left", "status"),
    [
        (BEFORE, BEFORE, "ok"),
        (BEFORE, AFTER, "ok"),
        (BEFORE, AFTER[:1000] + BEFORE[1000:], "ok"),
        (BEFORE, AFTER + BEFORE[len(AFTER) :], "ok"),
        (None, "", "ok"),
        (None, AFTER[:700], "ok"),
        (None, AFTER[:512] + "\0" * (len(AFTER) - 512), "ok"),
        (BEFORE, BEFORE + "a person's line\n", "error"),
        (BEFORE, "", "error"),
        (None, "a person's file\n", "error"),
    ],
    ids=["untouched", "written", "torn", "not truncated", "made", "part", "unsynced", "edited", "emptied", "taken"],
)
def test_the_write_is_finished_confirmed_or_reported_as_a_conflict(own, before, left, status):
    file = own.file("f", before)
    own.model.play(steps(Call("Read", {"path": "f"}), Call("Write", {"path": "f", "content": AFTER}), "Done."))
    session = asyncio.run(die_after_the_dispatch(own))
    file.write_text(left)
    [_, result] = finish(own, session)
    assert (result.status, file.read_text()) == (status, AFTER if status == "ok" else left)
    assert status == "ok" or "conflict" in result.text


def test_a_torn_write_of_an_ignored_file_is_finished(own):
    own.file(".gitignore", "f\n")
    file = own.file("f", BEFORE)
    own.model.play(steps(Call("Read", {"path": "f"}), Call("Write", {"path": "f", "content": AFTER}), "Done."))
    session = asyncio.run(die_after_the_dispatch(own))
    file.write_text(AFTER[:1000] + BEFORE[1000:])
    [_, result] = finish(own, session)
    assert (result.status, file.read_text(), "old line" in result.diff) == ("ok", AFTER, False)


@pytest.mark.parametrize(
    ("left", "status", "end"),
    [
        ({"a": "x\n", "b": "b\n"}, "ok", {"a": "x\n", "c": "y\n"}),
        ({"a": "x\n", "b": "b\n", "c": "y\n"}, "ok", {"a": "x\n", "c": "y\n"}),
        ({"a": "x\n", "b": "a person's\n", "c": "y"}, "error", {"a": "a\n", "b": "a person's\n"}),
    ],
    ids=["begun", "all but the deletion", "edited"],
)
def test_a_patch_is_finished_or_taken_back_whole(own, left, status, end):
    own.file("a", "a\n")
    own.file("b", "b\n")
    text = patch("*** Update File: a", "-a\n+x", "*** Update File: b", "*** Move to: c", "-b\n+y")
    own.model.play(steps(Call("apply_patch", {"input": text}), "Done."))
    session = asyncio.run(die_after_the_dispatch(own))
    for name, content in left.items():
        own.file(name, content)
    [result] = finish(own, session)
    assert (result.status, {file.name: file.read_text() for file in own.workspace.iterdir()}) == (status, end)
