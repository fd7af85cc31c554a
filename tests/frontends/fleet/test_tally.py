import pytest

from moorage import protocol as p
from moorage.frontends.fleet.tally import Tally


@pytest.mark.parametrize(("status", "is_cut_short"), [("paused", True), ("stalled", False), ("achieved", False)])
def test_work_that_is_put_on_hold_between_turns_is_cut_short(status, is_cut_short):
    tally = Tally()
    tally.add(p.TurnStarted(seq=1, turn_id="t", limits=p.Limits()))
    tally.add(p.TurnEnded(seq=2, turn_id="t", outcome="completed"))
    tally.add(p.GoalChanged(seq=3, goal=p.Goal(id="g", condition="Done.", status=status)))
    assert tally.is_cut_short == is_cut_short
