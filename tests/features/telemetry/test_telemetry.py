import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.acp import peers
from tests.rig import BIN, bash, files_holding, gated, steps, until

SECRET = "Zx81kQ0aa7731bbQ"
READ = Reply("Reading.", [Call("Read", {"path": "plans.txt"})], usage=p.Usage(input=10, cache_read=90, output=5))


class Collector(ThreadingHTTPServer):
    """Keeps what is posted to it, and reads that with OpenTelemetry's own message types."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.posts = []
        self.table = f'[telemetry]\nendpoint = "http://127.0.0.1:{self.server_port}"\n'

    def bodies(self, signal):
        return [body for path, _, body in self.posts if path == f"/v1/{signal}"]

    def spans(self):
        groups = (
            group
            for body in self.bodies("traces")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
        )
        return [span for group in groups for scope in group.scope_spans for span in scope.spans]

    def after_turns(self, count):
        until(lambda: sum(span.name == "invoke_agent moorage" for span in self.spans()) >= count, "the turn's span")
        return self.spans()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.posts.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def test_a_turn_is_one_trace_with_no_content(rig, collector):
    rig.configure(collector.table)
    rig.file("plans.txt", "Sail north.")
    rig.turn([READ, Reply(calls=[Call("Read", {"path": "absent.txt"})]), "Northwards."], "Where to?", mode="auto")
    *children, turn = collector.after_turns(1)
    assert [span.name for span in children] == [*["chat model", "execute_tool Read"] * 2, "chat model"]
    assert {(span.trace_id, span.parent_span_id) for span in children} == {(turn.trace_id, turn.span_id)}
    assert all(turn.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano for span in children)
    first = attributes(children[0])
    assert (first["gen_ai.usage.input_tokens"], first["gen_ai.usage.cache_read.input_tokens"]) == (100, 90)
    assert (first["gen_ai.provider.name"], first["gen_ai.conversation.id"]) == ("openai", rig.sessions[-1])
    assert [attributes(span).get("error.type") for span in children[1::2]] == [None, "error"]
    sent = b"".join(collector.bodies("traces"))
    assert not [text for text in (b"Where to", b"orth", b"plans.txt", b"absent", bytes(rig.workspace)) if text in sent]

    rig.turn(["Again."], session=rig.sessions[-1])
    assert len({span.trace_id for span in collector.after_turns(2)}) == 2 and len(collector.spans()) == 8


def test_content_is_sent_on_request_with_secrets_masked(rig, collector):
    rig.configure(f'{collector.table}content = true\nheaders = {{ Authorization = "Bearer ${{FOR_TRACES}}" }}')
    rig.environment["FOR_TRACES"] = "the-collectors-own-word"
    rig.file(".env", f"API_TOKEN={SECRET}")
    rig.turn(steps(bash(f"echo {SECRET} ${{FOR_TRACES:-unset}}"), f"It is {SECRET}."), "What is it?", mode="auto")
    _, call, _, turn = collector.after_turns(1)
    assert attributes(call)["gen_ai.tool.call.result"].startswith("[secret] unset")
    assert json.loads(attributes(turn)["gen_ai.input.messages"])[0]["parts"][0]["content"] == "What is it?"
    assert SECRET.encode() not in b"".join(collector.bodies("traces"))
    assert collector.posts[0][1]["Authorization"] == "Bearer the-collectors-own-word"


def test_a_project_chooses_no_collector_until_it_is_trusted_and_earlier_turns_stay_unsent(rig, collector):
    rig.file(".moorage/config.toml", collector.table)
    rig.turn(["One."], mode="auto")
    assert rig.cli("trust").returncode == 0
    turn = rig.turn(["Two."], session=rig.sessions[-1])
    _, span = collector.after_turns(1)
    assert attributes(span)["moorage.turn.id"] == turn.id


def test_a_header_that_cannot_be_made_is_named(rig, collector, warnings):
    rig.configure(f'{collector.table}headers = {{ X-Key = "${{ABSENT}}" }}')
    assert rig.turn(["Done."], mode="auto").status == "completed"
    assert "No telemetry is sent. ABSENT is not set" in until(warnings)[0]


@pytest.mark.e2e
def test_a_turn_that_outlives_its_host_is_still_one_trace_and_an_exit_sends_the_metrics(own, collector):
    own.configure(collector.table)
    own.start(steps(bash(gated()), "Done."), mode="auto")
    own.started()
    until(collector.spans, "the first request's span")
    own.kill_host()
    own.file("go", "")
    assert own.wait().status == "completed"
    collector.after_turns(1)  # an exit waits only briefly, and this host may still be importing the SDK
    own.stop_host()
    spans = collector.spans()
    assert [span.name for span in spans] == ["chat model", "execute_tool Bash", "chat model", "invoke_agent moorage"]
    assert (
        len({span.trace_id for span in spans}) == 1 and spans[3].start_time_unix_nano <= spans[0].start_time_unix_nano
    )
    (scope,) = ExportMetricsServiceRequest.FromString(collector.bodies("metrics")[-1]).resource_metrics[0].scope_metrics
    points = {metric.name: list(map(attributes, metric.histogram.data_points)) for metric in scope.metrics}
    operations = {point["gen_ai.operation.name"] for point in points["gen_ai.client.operation.duration"]}
    assert operations == {"chat", "execute_tool", "invoke_agent"}
    assert {point["gen_ai.token.type"] for point in points["gen_ai.client.token.usage"]} == {"input", "output"}


@pytest.mark.e2e
def test_a_collector_that_never_answers_holds_up_no_turn_and_no_exit(own):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        own.configure(f'[telemetry]\nendpoint = "http://127.0.0.1:{silent.getsockname()[1]}"')
        own.turn(["One."], mode="auto")
        with silent.accept()[0] as held:
            assert own.turn(["Two."], mode="auto").answer == "Two."
            own.stop_host()
            while held.recv(1 << 16):  # it ends when the host has gone
                pass
        assert files_holding(own.root.logs, "timed out") == []  # nothing waited until the exporter gave up


@pytest.mark.e2e
def test_a_real_receiver_shows_one_turn_as_one_trace(tmp_path):
    if not (BIN.parent / "otlp-receiver/installed").exists():
        pytest.skip("run .ci/install-otlp-receiver")
    if problem := peers.no_namespace():
        pytest.skip(problem)
    done = peers.isolate(Path(__file__).with_name("phoenix.py"), home=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    spans = {span["name"]: span for span in json.loads(done.stdout)}
    turn = spans.pop("invoke_agent moorage")
    assert set(spans) == {"chat model", "execute_tool Glob"} and turn["parent_id"] is None
    parents = {(span["context"]["trace_id"], span["parent_id"]) for span in spans.values()}
    assert parents == {(turn["context"]["trace_id"], turn["context"]["span_id"])}


def test_the_host_loads_no_library_of_a_feature_that_is_not_in_use():
    code = "import sys, moorage.host.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"opentelemetry", "requests", "botocore", "google", "tree_sitter_python"} & set(loaded)
