import pytest

from moorage import protocol as p
from tests.rig import bash, gated, steps, until
from tests.runtime.agents.test_agents import LOAD, cast, requests_of, spawn


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_result_that_comes_as_the_turn_is_cut_short_is_heard_in_the_next(rig, is_stopped):
    script = cast(Do=steps(LOAD, spawn("a"), bash(gated()), "Over."), a=steps(bash(gated("a")), "Found it."))
    session = rig.start(script, limits=p.Limits(max_steps=3))
    until(lambda: rig.file("started").exists() and len(rig.file("started").read_text().split()) == 2, "both")
    rig.file("a", "")
    rig.once(lambda snapshot: snapshot.queue)
    rig.stop() if is_stopped else rig.file("go", "")
    assert (rig.idle().turn.status, len(rig.events(p.TurnStarted))) == ("cancelled" if is_stopped else "failed", 1)
    rig.turn(session=session)
    assert requests_of(rig, "Do")[-1].raw.count(b"Found it.") == 1
