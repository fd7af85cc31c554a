import contextlib

import pytest

from tests.frontends.gateway.site import Gateway
from tests.rig import sharing_scope


@pytest.fixture(scope=sharing_scope)
def gateway(shared_root):
    """In front of the shared host."""
    with contextlib.closing(Gateway(shared_root)) as made:
        yield made


@pytest.fixture
def own_gateway(own):
    with contextlib.closing(Gateway(own.root.path, cwd=own.workspace)) as made:
        yield made
