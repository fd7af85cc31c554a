"""What a stranger, or a page of another site, gets from each route."""

import socket

import pytest
from starlette.routing import WebSocketRoute
from websockets.exceptions import InvalidStatus

from moorage import protocol as p
from moorage.core.values import MODES
from moorage.frontends.cli.parser import parse
from moorage.frontends.common.gateway_site import Site
from moorage.frontends.gateway.app import build
from moorage.frontends.gateway.authenticator import Authenticator
from moorage.root import Root
from tests.frontends.gateway.site import HELLO, exchange, paired
from tests.rig import PATIENCE, refusal

OPEN = {"/", "/static/main.js", "/worker.js"}
OPEN |= {"/.well-known/moorage", "/pair", "/register", "/authorize", "/consent", "/token"}
OPEN |= {
    f"/.well-known/oauth-{name}" for name in ("protected-resource", "protected-resource/mcp", "authorization-server")
}
LIST_TOOLS = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
BODIES = {"/mcp": LIST_TOOLS}


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Every route that the gateway has, so that a new one is tried too."""
    found = build(Authenticator(Root(tmp_path_factory.mktemp("unused"))), Site("127.0.0.1", 0)).routes
    return [
        (method, route.path.replace("{name}", "main.js"))
        for route in found
        for method in (["WEBSOCKET"] if isinstance(route, WebSocketRoute) else sorted(route.methods))
    ]


def status_of(gateway, method, path, token=None, **headers):
    if method != "WEBSOCKET":
        body = BODIES.get(path) if method == "POST" else None
        return gateway.request(
            method, path, body, token=token, Accept="application/json, text/event-stream", **headers
        ).status
    if "Host" in headers:  # the library would write its own
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Version": "13"}
        return gateway.request("GET", path, token=token, Sec_WebSocket_Key="A" * 22 + "==", **upgrade, **headers).status
    try:
        with gateway.websocket(token, origin=headers.get("Origin")):
            return 200
    except InvalidStatus as refused:
        return refused.response.status_code


def test_every_route_but_the_open_ones_needs_a_good_credential(rig, gateway, routes):
    revoked, pairing = paired(rig, "full")
    rig.client.call(p.PairingRevoke(pairing_id=pairing.id))
    unspent_code = rig.client.call(p.PairingBegin()).code
    closed = [(method, path) for method, path in routes if path not in OPEN]
    assert {path for _, path in closed} >= {"/ws", "/mcp", "/pairing"}
    good = {access: paired(rig, access)[0] for access in MODES}
    for method, path in sorted(closed, key=lambda route: route == ("DELETE", "/pairing")):  # that one signs out
        for token in (None, revoked, unspent_code, pairing.id, "x" * 5000):
            assert status_of(gateway, method, path, token) == 401, (method, path, token)
        for access, token in good.items():
            assert status_of(gateway, method, path, token) in (200, 405), (method, path, access)


def test_a_token_counts_in_neither_a_cookie_nor_an_address(rig, gateway):
    token = paired(rig)[0]
    assert gateway.request("GET", f"/pairing?token={token}&access_token={token}", Cookie=f"token={token}").status == 401


def test_every_route_refuses_a_foreign_origin_or_host_even_with_a_token(rig, gateway, routes):
    token, port = paired(rig, "full")[0], gateway.port
    origins = ["https://evil.example", "null", f"http://127.0.0.1:{port + 1}", f"https://127.0.0.1:{port}"]
    hosts = [f"evil.example:{port}", "127.0.0.1.evil.example", "localhost.evil.example", "evil.example@127.0.0.1", ""]
    for method, path in routes:
        for origin in origins:
            assert status_of(gateway, method, path, token, Origin=origin) == 403, (method, path, origin)
        for host in hosts:
            assert status_of(gateway, method, path, token, Host=host, Origin=f"http://{host}") == 403, (path, host)
    assert status_of(gateway, "GET", "/pairing", token, Host="evil.example") == 403
    assert status_of(gateway, "WEBSOCKET", "/ws", token, Origin=gateway.url) == 200


def test_a_tunnel_may_show_it_at_another_port(gateway):
    found = gateway.request("GET", "/.well-known/moorage", Host="LocalHost:9000", Origin="http://localhost:9000").json
    assert (found["mcp"], found["websocket"]) == ("http://localhost:9000/mcp", "ws://localhost:9000/ws")


@pytest.mark.parametrize(
    ("site", "host", "origin"),
    [
        (Site("127.0.0.1", 1, ("https://box.example.net",)), "Box.example.net:443", "https://box.example.net"),
        (Site("127.0.0.1", 1, ("https://box.example.net",)), "box.example.net:8443", None),
        (Site("127.0.0.1", 1), "[::1]:7", "http://[::1]:7"),
        (Site("127.0.0.1", 1), "192.0.2.1:1", None),
        (Site("192.0.2.1", 1), "192.0.2.1:1", "http://192.0.2.1:1"),
        (Site("0.0.0.0", 1), "192.0.2.7", "http://192.0.2.7"),
        (Site("0.0.0.0", 1), "evil.example", None),
    ],
)
def test_it_answers_only_to_names_that_no_other_site_can_hold(site, host, origin):
    assert site.origin_for(host) == origin


def test_every_response_has_the_strict_policy_and_none_is_shared_with_other_sites(gateway, routes):
    for method, path in [*(route for route in routes if route[0] == "GET"), ("GET", "/nothing"), ("OPTIONS", "/mcp")]:
        headers = gateway.request(method, path).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'; script-src 'self';" in policy and "frame-ancestors 'none'" in policy, path
        assert "unsafe" not in policy and "access-control-allow-origin" not in headers, path


@pytest.mark.parametrize("name", ["../app.py", "..%2fapp.py", "%2e%2e/consent.html", "%00", "version", "main.js.gz"])
def test_only_the_apps_own_files_are_served(gateway, name):
    assert gateway.request("GET", f"/static/{name}").status == 404


def first_line(gateway, path, token, framing, body=b""):
    """The request is never finished, so an answer shows that the gateway did not wait for it."""
    with socket.create_connection(("127.0.0.1", gateway.port), PATIENCE) as line:
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {token}\r\n{framing}\r\n"
        line.sendall(f"{head}Content-Type: application/x-www-form-urlencoded\r\n\r\n".encode() + body)
        return line.makefile().readline()


def test_an_oversized_body_is_refused_before_it_is_sent(rig, gateway, routes):
    token = paired(rig)[0]
    for path in {path for method, path in routes if method == "POST"}:
        assert " 413 " in first_line(gateway, path, token, "Content-Length: 5000000"), path
    for path, size in (
        ("/pair", 17 << 10),
        ("/token", 17 << 10),
        ("/mcp", (4 << 20) + 1),
    ):
        chunk = b"%x\r\n%b\r\n" % (size, b" " * size)
        assert " 413 " in first_line(gateway, path, token, "Transfer-Encoding: chunked", chunk), path


@pytest.mark.e2e
def test_a_request_that_never_gets_past_its_head_is_dropped_and_a_websocket_is_not(rig, gateway):
    with gateway.websocket(paired(rig)[0]) as websocket:
        exchange(websocket, HELLO)
        with socket.create_connection(("127.0.0.1", gateway.port), PATIENCE) as line:
            line.sendall(b"GET / HTTP/1.1\r\nHost:")
            assert line.recv(1) == b""
        assert exchange(websocket, {"requestId": 1, "operation": "host.status"})["ok"]


@pytest.mark.parametrize("body", [b"", b"\xff", b"[" * 9000, b'{"code": 5}', b"null"])
def test_a_broken_body_gets_a_reason(gateway, body):
    answer = gateway.request("POST", "/pair", body)
    assert (answer.status, answer.json["code"]) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--bind", "192.0.2.1"], "--behind-proxy"),
        (["--bind", ""], "unencrypted"),
        (["--tls-cert", "missing.pem"], "No such file"),
        (["--url", "https://box/path"], "no path"),
    ],
)
def test_it_does_not_start_unsafely_or_on_a_mistake(flags, said):
    error = refusal(lambda: Site.from_flags(parse(["serve", *flags])[1]))
    assert error.code == "usage" and said in error.message


def test_a_port_that_cannot_exist_is_bad_usage(rig):
    done = rig.cli("serve", "--port", "70000")
    assert done.returncode == 2 and "not a port" in done.stderr
