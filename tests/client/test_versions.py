import pytest

from moorage import protocol as p
from moorage.client import BlockingClient
from tests.client.conftest import ACCEPTED
from tests.rig import refusal

OLDER = {
    "no epoch": ACCEPTED,
    "no replacement": {"kind": "incompatible", "protocolMin": 0, "protocolMax": 0},
    "says so": {"kind": "incompatible", "compatibilityEpoch": 1, "replacement": "handover"},
}


@pytest.mark.parametrize("greeting", OLDER.values(), ids=OLDER)
def test_a_client_that_may_not_start_a_host_learns_how_an_older_one_is_replaced(stand_in, greeting):
    stand_in.greeting = greeting
    with BlockingClient(stand_in.root, start=False) as client:
        error = refusal(lambda: client.call(p.SessionList()))
        assert (error.code, stand_in.requests) == ("incompatible", [])
        assert "handover" in error.message
        assert client.call(p.HostStatus()).pid == 1


@pytest.mark.parametrize("greeting", [*OLDER.values(), ACCEPTED | {"compatibilityEpoch": 1, "version": "0.0.9"}])
def test_an_older_host_is_replaced(stand_in, own, greeting):
    stand_in.greeting = greeting
    assert own.status().pid != 1
    assert stand_in.requests == ["host.stop"]


@pytest.mark.parametrize("said", [{"replacement": "upgrade_client"}, {}])
def test_a_newer_host_that_cannot_be_talked_to_is_left_alone(stand_in, own, said):
    stand_in.greeting = {"kind": "incompatible", "protocolMin": 7, "protocolMax": 8, "compatibilityEpoch": 4, **said}
    done = own.cli("sessions", "list")
    assert (done.returncode, stand_in.requests) == (1, [])
    assert "Upgrade this Moorage" in done.stderr
