from types import SimpleNamespace

from moorage import protocol as p
from moorage.features.automations.state import RunCosts


def spent(cost):
    return SimpleNamespace(cost=cost)


def started(automation_id=None, kind="message"):
    return p.TurnStarted(turn_id="t", kind=kind, limits=p.Limits(automation_id=automation_id))


def test_a_run_is_charged_for_all_that_is_spent_until_the_next_prompt():
    costs = RunCosts().apply(started("a"), spent(1))
    costs = costs.apply(started(kind="compact"), spent(2))
    assert costs.cost_of("a", spent(3)) == 2
    costs = costs.apply(started(), spent(4)).apply(started("b"), spent(10)).apply(started("a"), spent(15))
    assert [costs.cost_of(key, spent(17)) for key in "abc"] == [5, 5, 0]
