"""Tells the model of a turn's limits, and reminds it when they run low."""

from moorage.core.state import SessionState
from moorage.core.text import count, dollars, duration
from moorage.core.values import Limits

LOW_SHARE = 0.2

_FINISH = "Finish what matters most, and report."


def describe_limits(limits: Limits) -> str:
    bounds = [
        limits.timeout_seconds and duration(limits.timeout_seconds),
        limits.max_steps and count(limits.max_steps, "step"),
        limits.max_cost and dollars(limits.max_cost),
    ]
    listed = " or ".join(bound for bound in bounds if bound)
    return f"Your turn is ended after {listed}." if listed else ""


def reminders(state: SessionState, now: float) -> dict[str, str]:
    """Return the due reminders by topic. Each comes once a turn: with a fifth of a limit left, or at the last step."""
    turn, limits = state.open_turn, state.open_turn.limits
    if not turn.steps:
        return {}
    left = {}
    if limits.max_steps and (steps := limits.max_steps - turn.steps) <= max(1, limits.max_steps * LOW_SHARE):
        if steps == 1:
            left["last step"] = "This is your last step. Report now."
        else:
            left["steps"] = f"You have {steps} steps left. {_FINISH}"
    timeout = limits.timeout_seconds
    if turn.deadline and timeout and (seconds := turn.deadline - now) <= timeout * LOW_SHARE:
        left["time"] = f"You have {duration(round(max(0, seconds)))} left. {_FINISH}"
    if limits.max_cost and (money := limits.max_cost - state.allowance.cost) <= limits.max_cost * LOW_SHARE:
        left["cost"] = f"You have {dollars(money)} left. {_FINISH}"
    topics = {f"limit {name} {turn.id}": text for name, text in left.items()}
    return {topic: text for topic, text in topics.items() if not state.last_notices.get(topic)}
