from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.fold import apply
from moorage.core.prompt import refresh_context
from moorage.core.state import SessionState
from moorage.core.values import Limits, Settings

NOON, DAY = 1_800_014_400, 86400


def test_a_new_day_is_appended_once_and_the_prompt_is_left_as_it_is():
    state = SessionState.begin("s", ev.SessionCreated(at=NOON, cwd="/ws", settings=Settings(model="a/b", mode="ask")))
    apply(state, ev.TurnStarted(seq=2, turn_id="t", limits=Limits()))

    def refresh(now):
        events = refresh_context(state, (), (), now)
        for event in events:
            apply(state, replace(event, seq=state.seq + 1, at=now))
        return [type(event) for event in events]

    assert [refresh(now) for now in (NOON, NOON + 1, NOON + DAY, NOON + DAY + 1)] == [
        [ev.ContextSet],
        [],
        [ev.HostNotice],
        [],
    ]
