"""Which of a sandbox's ports are opened on the machine."""

from moorage.frontends.common.gateway_site import DEFAULT_PORT
from moorage.workspace.sandbox.ports import ports_to_publish


def test_a_server_in_the_sandbox_cannot_take_the_web_apps_address():
    assert ports_to_publish({3000, DEFAULT_PORT}) == {3000}
