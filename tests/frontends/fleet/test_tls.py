"""The development server has no TLS, so a proxy in front of it demands a client certificate and reads the headers."""

import asyncio
import contextlib
import ssl
import threading

import hpack
import pytest
import trustme

from tests.frontends.fleet.fleet import free_port

pytestmark = pytest.mark.e2e

PREFACE_BYTES, FRAME_HEAD_BYTES, HEADERS_FRAME = 24, 9, 1


@contextlib.contextmanager
def tls_proxy(authority, upstream, port):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    calls = []

    async def requests(reader, writer):
        writer.write(await reader.readexactly(PREFACE_BYTES))
        decoder = hpack.Decoder()
        while head := await reader.readexactly(FRAME_HEAD_BYTES):
            body = await reader.readexactly(int.from_bytes(head[:3]))
            calls.extend([dict(decoder.decode(body))] if head[3] == HEADERS_FRAME else [])
            writer.write(head + body)

    async def responses(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream)
        with contextlib.closing(writer), contextlib.closing(far_writer), contextlib.suppress(OSError, EOFError):
            await asyncio.gather(requests(reader, far_writer), responses(far_reader, writer))

    with asyncio.Runner() as runner:
        server, ended = runner.run(asyncio.start_server(relay, "127.0.0.1", port, ssl=context)), threading.Event()
        thread = threading.Thread(target=runner.run, args=[asyncio.to_thread(ended.wait)])
        thread.start()
        try:
            yield calls
        finally:
            ended.set()
            thread.join()
            server.close()


def test_a_batch_runs_over_mutual_tls_with_an_api_key_that_no_job_sees(fleet):
    authority, port = trustme.CA(), free_port()
    client = authority.issue_cert("fleet.example.com")
    pems = {"SERVER_CA_CERT": authority.cert_pem, "CLIENT_CERT": client.cert_chain_pems[0]}
    settings = {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}", "TEMPORAL_API_KEY": "temporal-key"}
    for name, pem in (pems | {"CLIENT_KEY": client.private_key_pem}).items():
        pem.write_to_path(path := fleet.folder / name)
        settings[f"TEMPORAL_TLS_{name}_PATH"] = str(path)
    machine = fleet.machine()
    for user in (machine, fleet.desk):
        user.environment |= settings
    fleet.model.play(["Done."])
    fleet.write_jobs({"id": "a", "check": "env"})
    with tls_proxy(authority, fleet.server.port, port) as calls:
        fleet.worker(on=machine)
        assert fleet.run().returncode == 0
        assert "temporal-key" not in fleet.result("a")["check"]["output"]
        assert {call.get("authorization") for call in calls} == {"Bearer temporal-key"}
        assert any(call[":path"].endswith("PollActivityTaskQueue") for call in calls)

        del fleet.desk.environment["TEMPORAL_TLS_SERVER_CA_CERT_PATH"]
        untrusted = fleet.desk.cli("fleet", "status")
        assert untrusted.returncode == 1 and "(InvalidCertificate" in untrusted.stderr
        machine.kill_worker()
