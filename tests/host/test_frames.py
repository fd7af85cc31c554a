import socket

import msgspec
import pytest

from moorage import protocol as p
from moorage.protocol.frames import MAX_FRAME_BYTES
from moorage.protocol.schema import OPERATIONS


def test_the_handshake_selects_the_highest_shared_protocol_and_ignores_unknown_fields(rig):
    with rig.wire(hello=False) as wire:
        reply = wire.exchange({"kind": "hello", "protocolMin": 1, "protocolMax": 9, "surface": "x", "new": 1})
        assert (reply["kind"], reply["selectedProtocol"], reply["state"]) == ("accepted", 1, "ready")
        assert wire.call("host.status", new=1)["result"]["hostEpoch"] == reply["hostEpoch"]


@pytest.mark.parametrize(("least", "most", "replacement"), [(2, 3, "handover"), (0, 0, "upgrade_client")])
def test_an_incompatible_client_learns_how_to_go_on_and_can_still_ask_for_status(rig, least, most, replacement):
    with rig.wire(hello=False) as wire:
        reply = wire.exchange({"kind": "hello", "protocolMin": least, "protocolMax": most, "surface": "x"})
        assert (reply["kind"], reply["replacement"]) == ("incompatible", replacement)
        assert wire.call("host.status")["ok"]
        assert wire.call("session.list")["error"]["code"] == "incompatible"


def test_a_request_before_the_handshake_is_refused(rig):
    with rig.wire(hello=False) as wire:
        assert wire.call("host.status")["error"]["code"] == "handshake_required"


@pytest.mark.parametrize(
    "line",
    [
        b"not json",
        b"[]",
        b"42",
        b"\xff\xfe\x00",
        b'{"requestId": 1}',
        b'{"requestId": {}, "operation": "host.status"}',
        b'{"requestId": 1, "operation": "host.status", "input": NaN}',
        b'{"requestId": 1, "operation": "host.status", "input": {"a": ' + b"[" * 70 + b"]" * 70 + b"}}",
        b"[" * 1_000_000,
    ],
    ids=lambda line: repr(line[:30]),
)
def test_a_malformed_frame_gets_an_error_and_the_connection_goes_on(rig, line):
    with rig.wire() as wire:
        assert wire.exchange(line)["error"]["code"] == "invalid_frame"
        assert wire.call("host.status")["ok"]


def test_an_oversized_frame_is_refused_before_it_ends(rig):
    with rig.wire() as wire:
        wire.socket.sendall(b"x" * (MAX_FRAME_BYTES + 1))
        assert wire.read()["error"]["code"] == "frame_too_large"
        wire.send(b"the rest of it")
        assert wire.call("host.status")["ok"]


def test_blank_lines_and_crlf_are_fine_and_a_half_closed_client_gets_its_answer(rig):
    with rig.wire() as wire:
        wire.send(b'\r\n\n{"requestId": 7, "operation": "session.list"}\r')
        wire.socket.shutdown(socket.SHUT_WR)
        assert wire.read()["requestId"] == 7


def test_an_unknown_operation_and_a_wrong_input_are_named(rig):
    with rig.wire() as wire:
        assert "Did you mean session.list?" in wire.call("sesion.list")["error"]["message"]
        assert "sessionId" in wire.call("turn.start", text="x")["error"]["message"]
        assert wire.call("session.create", cwd="relative")["error"]["code"] == "invalid_request"
        assert wire.call("session.create", cwd="/no/such/folder")["error"]["code"] == "invalid_request"


def test_a_lone_surrogate_in_a_prompt_is_cleaned(rig):
    rig.model.play(["Fine."])
    with rig.wire() as wire:
        assert wire.call("turn.start", sessionId=rig.session(), text="a\ud800b")["ok"]
    assert rig.model.wait_for_request(1).prompts == ["a\ufffdb"]


def test_every_declared_operation_is_served_and_in_the_schema(rig):
    schema = rig.client.call_json("schema", {})
    assert set(schema["operations"]) == set(OPERATIONS)
    keys = ("sessionId", "interactionId", "messageId", "subscriptionId", "text", "cwd", "path", "query", "revision")
    given = dict.fromkeys(keys, "nothing") | {"answer": {"allow": True}, "query": "host.status"}
    with rig.wire() as wire:
        for name in set(OPERATIONS) - {"host.stop"}:
            reply = wire.call(name, **given)
            assert reply["ok"] or reply["error"]["code"] in ("not_found", "invalid_request"), reply


def test_a_client_reads_statuses_and_kinds_that_only_a_newer_host_knows():
    assert msgspec.convert({"id": "t", "status": "novel"}, p.TurnInfo).status == "novel"
    assert msgspec.convert({"id": "i", "sessionId": "s", "kind": "novel", "title": ""}, p.Interaction).kind == "novel"
    assert msgspec.convert({"id": "j", "command": "", "keeperEpoch": "", "status": "novel"}, p.Job).status == "novel"
