import contextlib
import sys

import pytest

from moorage import protocol as p
from moorage.store.log import Log
from tests.durability.simulation import Job, World, at_random
from tests.durability.soak import soak

pytestmark = pytest.mark.e2e


def sweep(world, kinds, mode, interjections, *, with_keeper=False):
    """Plays one job again and again, dying once at each moment in turn. Returns the number of moments."""
    moment = 0
    while world.play([Job(world.name(), kinds, mode, interjections)], [(moment, with_keeper)]):
        moment += 1
    return moment


@pytest.fixture
def world(tmp_path):
    with contextlib.closing(World(tmp_path)) as made:
        yield made


def test_a_crash_before_or_after_every_commit_of_a_turn(world):
    assert sweep(world, ["bash+edit", "question", "answer"], "ask", [(6, "steer"), (9, "follow-up")]) > 50


def test_a_crash_before_or_after_every_commit_of_a_stop(world):
    assert sweep(world, ["bash+edit"], "full", [(5, "withdrawn"), (8, "stop")]) > 16


def test_a_crash_of_host_and_keeper_before_or_after_every_commit(world):
    sweep(world, ["bash"], "full", [], with_keeper=True)
    assert world.tally["calls unknown"] >= 2


@pytest.mark.parametrize("kind", ["checked goal", "judged goal", "timer", "child", "awaited child"])
def test_a_crash_before_or_after_every_commit_of_work_that_outlasts_a_turn(world, kind):
    assert sweep(world, ["load", kind, "answer"], "full", []) > 30


def test_crashes_at_random_and_during_recovery(world):
    at_random(world, seed=7, crashes=120)
    assert world.tally["calls ok"] > 20
    assert all(world.tally[name] for name in ("verdicts", "automation runs", "children")), world.tally


class LogWithoutTheDispatchCommit(Log):
    """Says that a command's dispatch is stored, but stores it only with the next commit."""

    _owed = None

    async def commit(self, commit):
        if owed := self._owed:
            self._owed = None
            await super().commit(owed)
        if any(isinstance(event, p.ToolDispatched) for event in commit.events):
            self._owed = commit
        else:
            await super().commit(commit)


def test_the_simulation_fails_without_the_dispatch_commit(tmp_path):
    world = World(tmp_path, LogWithoutTheDispatchCommit)
    with contextlib.closing(world), pytest.raises(AssertionError, match="an effect happened twice"):
        sweep(world, ["bash"], "full", [], with_keeper=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_short_soak_with_real_processes(tmp_path):
    assert soak(tmp_path, kills=5, seed=3)["ledger lines"] > 50
