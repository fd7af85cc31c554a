import shutil

import pytest

from tests.frontends.gateway.web.browser import SIZES, Device, chromium


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, which must have ended before another module's tests."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with chromium() as launched:
        yield launched


@pytest.fixture
def size():
    return "desktop"


@pytest.fixture
def device(browser, size):
    made = Device(browser, size, permissions=["clipboard-read", "clipboard-write"])
    yield made
    made.context.close()
    assert made.faults == []


@pytest.fixture
def open_app(rig, gateway, device):
    """Pairs the device, and opens a path: by default the latest session."""
    return lambda path=None, access="full": device.pair(
        rig, gateway, f"s/{rig.sessions[-1]}" if path is None else path, access
    )


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_sizes"):
        metafunc.parametrize("size", SIZES)
