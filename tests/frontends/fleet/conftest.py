import contextlib

import pytest

from tests.frontends.fleet.fleet import Fleet, Server, find_temporal


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not find_temporal():
        pytest.skip("needs temporal, which .ci/install-temporal installs")
    made = Server(tmp_path_factory.mktemp("temporal"))
    yield made
    made.kill()


@pytest.fixture
def fleet(tmp_path, server, model):
    with contextlib.closing(Fleet(tmp_path, server, model)) as made:
        yield made
