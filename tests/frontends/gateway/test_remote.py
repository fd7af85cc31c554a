"""The host protocol over the WebSocket, and the clients that use it."""

import asyncio
import contextlib
import http.server
import json
import stat
import threading

import pytest
import trustme
from websockets.exceptions import ConnectionClosed

from moorage import protocol as p
from moorage.client import BlockingClient, Client
from tests.frontends.gateway.site import HELLO, Gateway, exchange, paired
from tests.rig import PATIENCE, bash, gated, refusal, steps


def until_the_end(items):
    for item in items:
        if not isinstance(item, p.Delta):
            yield item
        if isinstance(item, p.TurnEnded):
            return


def test_a_remote_session_has_the_gateways_environment_and_never_the_callers(rig, gateway):
    rig.model.play(steps(bash("echo is-$WHOSE"), "Done."))
    mine = rig.environment | {"WHOSE": "caller"}
    with BlockingClient(gateway.url, token=paired(rig, "full")[0]) as client:
        session = client.call(p.SessionCreate(cwd=str(rig.workspace), environment=mine)).id
        client.call(p.TurnStart(session_id=session, text="Go.", environment=mine))
        events = list(until_the_end(client.follow(session)))
    assert events == rig.events(session=session)
    assert rig.events(p.ToolFinished, session)[0].text == "is-gateway\n"


def test_a_local_session_keeps_its_environment_when_it_is_driven_from_afar(rig, gateway):
    session = rig.session(environment=rig.environment | {"WHOSE": "terminal"})
    rig.model.play(steps(bash("echo is-$WHOSE"), "Done."))

    async def drive():
        async with Client(gateway.url, token=paired(rig, "full")[0]) as client:
            await client.call(p.TurnStart(session_id=session, text="Go." * 100_000, environment={"WHOSE": "caller"}))
            return await client.call(p.TurnQuery(session_id=session, wait=True))

    assert asyncio.run(drive()).answer == "Done."
    assert rig.events(p.ToolFinished)[0].text == "is-terminal\n"


def test_a_caller_cannot_name_itself_in_any_handshake(rig, gateway):
    token, pairing = paired(rig, "read-only")
    claim = HELLO | {"caller": {"id": "local:me", "access": "full", "folder": "/"}}
    with gateway.websocket(token) as websocket:
        caller = exchange(websocket, claim)["caller"]
        assert (caller["id"], caller["access"]) == (pairing.id, "read-only") and caller["folder"] != "/"
        assert exchange(websocket, claim)["error"]["code"] == "invalid_frame"
        websocket.send(json.dumps({"requestId": 1, "operation": "config.query"}, indent=2))
        assert json.loads(websocket.recv(PATIENCE))["error"]["code"] == "forbidden"


@pytest.mark.parametrize("first", ['{"requestId": 1, "operation": "config.query"}', "{", b"\xff", ""])
def test_nothing_is_served_before_the_handshake(rig, gateway, first):
    with gateway.websocket(paired(rig)[0]) as websocket, pytest.raises(ConnectionClosed, match="hello"):
        websocket.send(first)
        websocket.recv(PATIENCE)


def test_a_client_of_another_protocol_is_told_so_and_served_nothing(rig, gateway):
    with gateway.websocket(paired(rig)[0]) as websocket:
        assert exchange(websocket, HELLO | {"protocolMin": 98, "protocolMax": 99})["kind"] == "incompatible"
        with pytest.raises(ConnectionClosed):
            exchange(websocket, {"requestId": 1, "operation": "host.stop"})


def test_revoking_drops_a_live_follower_for_good(rig, gateway):
    token, pairing = paired(rig)
    with BlockingClient(gateway.url, token=token) as client, contextlib.closing(client.follow(rig.session())) as items:
        assert isinstance(next(items), p.SessionCreated)
        assert rig.cli("pair", "revoke", pairing.id[:6].upper()).returncode == 0
        assert refusal(lambda: next(items)).code == "unauthorized"


@pytest.mark.e2e
def test_a_connection_ends_when_its_pairing_expires(rig, gateway):
    gateway.request("GET", "/")
    with gateway.websocket(paired(rig, seconds=5)[0]) as websocket:
        assert exchange(websocket, HELLO)["kind"] == "accepted"
        with pytest.raises(ConnectionClosed):
            websocket.recv(PATIENCE)


def test_the_command_line_pairs_and_then_runs_a_turn_over_there(rig, gateway, tmp_path):
    rig.open_to_callers()
    here = rig.environment | {"MOORAGE_HOME": str(tmp_path / "laptop"), "MOORAGE_REMOTE": gateway.url}
    unpaired = rig.cli("sessions", env=here)
    assert unpaired.returncode == 1 and f"moorage connect {gateway.url}" in unpaired.stderr
    code = rig.client.call(p.PairingBegin()).code
    assert "auto access" in rig.cli("connect", gateway.url, input=f"\ufeff{code.lower()}\r\n", env=here).stdout
    (kept,) = (tmp_path / "laptop" / "secrets" / "remotes").iterdir()
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    rig.model.play(["From afar."])
    assert rig.cli("run", "Hello", env=here).stdout == "From afar.\n"
    archived = rig.cli("sessions", "archive", env=here, cwd=tmp_path).stdout
    assert rig.cli("sessions", "archive", "--undo", env=here, cwd=tmp_path).stdout.split() == [
        "Restored",
        archived.split()[1],
    ]
    assert not (tmp_path / "laptop" / "registration.json").exists()


@pytest.mark.parametrize(
    ("url", "said"),
    [("http://box.example.net", "not encrypted"), ("ftp://box", "not an address"), ("https://a:b", "not an address")],
)
def test_a_token_is_never_sent_to_an_unfit_address(url, said):
    assert said in refusal(lambda: BlockingClient(url, token="t")).message


@pytest.mark.e2e
def test_a_follower_misses_nothing_when_the_host_and_then_the_gateway_are_killed(own, own_gateway):
    session = own.start(steps(bash(f"{gated()}; echo once >> effect"), "Done."))
    with BlockingClient(own_gateway.url, token=paired(own, "read-only")[0]) as client:
        events, seen = until_the_end(client.follow(session)), []
        while not (seen and isinstance(seen[-1], p.ToolDispatched)):
            seen.append(next(events))
        own.started()
        own.kill_host()
        own_gateway.kill()
        assert refusal(lambda: BlockingClient(own_gateway.url, token="t").call(p.HostStatus())).code == "unreachable"
        own.file("go", "")

        async def come_back():
            return await asyncio.gather(asyncio.to_thread(list, events), asyncio.to_thread(own_gateway.start))

        seen += asyncio.run(come_back())[0]
    assert seen == own.events()
    assert own.file("effect").read_text() == "once\n"


@pytest.mark.e2e
def test_over_tls_the_certificate_is_checked(rig, tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "site.pem")
    with contextlib.closing(Gateway(rig.root.path, "--tls-cert", tmp_path / "site.pem")) as gateway:
        assert rig.json("pair")["link"].startswith(f"https://127.0.0.1:{gateway.port}/#pair=")
        with BlockingClient(gateway.url, token=paired(rig)[0]) as client:
            assert refusal(lambda: client.call(p.HostStatus())).code == "untrusted"
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            assert client.call(p.HostStatus()).pid == rig.status().pid


def test_a_redirect_is_not_followed():
    class Redirect(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            paths.append(self.path)
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    paths = []
    with http.server.HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with BlockingClient(f"http://127.0.0.1:{server.server_port}", token="t") as client:
            error = refusal(lambda: client.call(p.HostStatus()))
    assert (error.code, "HTTP 307" in error.message, paths) == ("not_a_gateway", True, ["/ws"])
