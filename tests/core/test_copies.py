"""What a fork or an import does with the open work of a feature that was absent."""

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.fold import add_slice, apply
from moorage.core.state import SessionState, Slice
from moorage.core.values import FeatureEvent, Settings


class ShipmentChanged(FeatureEvent, frozen=True, kw_only=True, tag="shipment.changed"):
    is_open: bool


class Shipment(Slice, frozen=True):
    reads = (ShipmentChanged,)
    is_open: bool = False

    def apply(self, event, state):
        return Shipment(event.is_open)

    def on_copy(self):
        return [ShipmentChanged(is_open=False)]


def test_a_feature_that_was_absent_from_a_copy_does_not_take_up_the_originals_work():
    add_slice(Shipment)
    state = SessionState.begin("s", ev.SessionCreated(seq=1, cwd="/", settings=Settings(model="m", mode="auto")))
    opened = []
    for event in (
        ShipmentChanged(is_open=True),
        ev.FeaturesAbsent(types=("another.event",)),
        ev.FeaturesAbsent(types=("shipment.changed",)),
        ShipmentChanged(is_open=True),
    ):
        apply(state, replace(event, seq=state.seq + 1))
        opened.append(state.slice(Shipment).is_open)
    assert opened == [True, True, False, True]
