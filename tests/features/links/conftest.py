import contextlib

import pytest

from moorage import protocol as p
from moorage.root import Root
from moorage.testing import ScriptedModel
from tests.features.links.machines import Pair, StandIn
from tests.frontends.gateway.site import Gateway
from tests.rig import Rig, shut_down, until


@pytest.fixture(scope="session")
def box_gateway(tmp_path_factory):
    root = Root(tmp_path_factory.mktemp("box"))
    with contextlib.closing(Gateway(root.path)) as gateway:
        yield root, gateway
    shut_down(root)


@pytest.fixture
def pair(rig, box_gateway, tmp_path):
    """The shared host as the laptop, and a box that all these tests share."""
    root, gateway = box_gateway
    with ScriptedModel() as model, contextlib.closing(Rig(root.path, tmp_path / "box", model)) as box:
        yield (made := Pair(rig, box, gateway))
        for link in made.links():
            if link.direction == "out":
                rig.client.call(p.LinkRemove(machine=link.id))
        box.client.call(p.PairingRevoke(pairing_id=None))
        until(lambda: all(session.status == "idle" for session in made.sessions_on_box()), "the box to rest")


@pytest.fixture
def own_pair(own, tmp_path):
    """On roots of their own, for a test that kills things."""
    with (
        ScriptedModel() as model,
        contextlib.closing(Rig(tmp_path / "box-root", tmp_path / "box", model, forks_hosts=True)) as box,
    ):
        gateway = Gateway(box.root.path)
        yield Pair(own, box, gateway)
        gateway.kill()
    shut_down(box.root)


@pytest.fixture
def stand_in(pair):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(StandIn(pair.gateway.port, **options)))
