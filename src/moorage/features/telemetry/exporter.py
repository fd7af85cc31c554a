"""Sends spans and their metrics to one collector with OpenTelemetry's SDK. Its own threads do all the sending."""

import contextlib
import re
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import requests
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from moorage.features.telemetry.settings import TelemetrySettings
from moorage.features.telemetry.spans import Attributes, Span
from moorage.version import VERSION

MAX_QUEUED_SPANS = 2048  # beyond this, the oldest are dropped
SPANS_EVERY_MILLISECONDS = 1000
METRICS_EVERY_MILLISECONDS = 30_000
SEND_SECONDS = 10

_SCOPE = InstrumentationScope("moorage", VERSION)
_SECONDS_BUCKETS = [0.01 * 2**power for power in range(18)]
_TOKEN_BUCKETS = [4**power for power in range(14)]
_METRIC_ATTRIBUTES = (
    "gen_ai.operation.name",
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.tool.name",
    "error.type",
)


class Exporter:
    def __init__(self, settings: TelemetrySettings, headers: Mapping[str, str], proxy: str | None) -> None:
        def connected(signal: str) -> dict[str, Any]:
            session = requests.Session()
            session.trust_env = False  # the host's environment is not the session's
            session.proxies = dict.fromkeys(("http", "https"), proxy) if proxy else {}
            base = re.sub(r"(/v1/traces)?/*$", "", settings.endpoint, count=1)
            ca_file = settings.ca_file and str(Path(settings.ca_file).expanduser())
            where = {"endpoint": f"{base}/v1/{signal}", "headers": dict(headers), "certificate_file": ca_file}
            return {**where, "session": session, "timeout": SEND_SECONDS}

        service = {"service.name": "moorage", "service.version": VERSION, "service.instance.id": str(uuid.uuid4())}
        self._resource = Resource(service | settings.attributes)
        self._spans = BatchSpanProcessor(
            OTLPSpanExporter(**connected("traces")), MAX_QUEUED_SPANS, SPANS_EVERY_MILLISECONDS
        )
        senders = [OTLPMetricExporter(**connected("metrics"))] if settings.metrics else []
        readers = [PeriodicExportingMetricReader(sender, METRICS_EVERY_MILLISECONDS) for sender in senders]
        self._metrics = MeterProvider(readers, self._resource, shutdown_on_exit=False)
        meter = self._metrics.get_meter(_SCOPE.name, _SCOPE.version)
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS
        )
        self._cost = meter.create_counter("moorage.cost", "USD")

    def add(self, span: Span, more: Attributes) -> None:
        """Queue a span, and count it in the metrics. This never waits."""
        attributes: Attributes = {"gen_ai.operation.name": span.operation, **span.attributes, **more}
        if span.error:
            attributes["error.type"] = span.error
        self._spans.on_end(
            ReadableSpan(
                name=f"{span.operation} {span.subject}",
                context=_context(span.trace_id, span.span_id),
                parent=_context(span.trace_id, span.parent_id) if span.parent_id else None,
                resource=self._resource,
                attributes=attributes,
                kind=SpanKind.CLIENT if span.operation == "chat" else SpanKind.INTERNAL,
                status=Status(StatusCode.ERROR if span.error else StatusCode.UNSET),
                start_time=round(span.start * 1000) * 10**6,
                end_time=round(max(span.start, span.end) * 1000) * 10**6,
                instrumentation_scope=_SCOPE,
            )
        )
        labels = {name: attributes[name] for name in _METRIC_ATTRIBUTES if name in attributes}
        self._duration.record(max(0, span.end - span.start), labels)
        for kind in ("input", "output"):
            if isinstance(tokens := attributes.get(f"gen_ai.usage.{kind}_tokens"), int):
                self._tokens.record(tokens, labels | {"gen_ai.token.type": kind})
        if isinstance(cost := attributes.get("moorage.cost"), int | float):
            self._cost.add(cost, labels)

    def finish(self) -> list[threading.Thread]:
        """Start to send what is left. The threads do not keep the process alive."""

        def run(shut_down: Callable[[], object]) -> None:
            with contextlib.suppress(Exception):  # the SDK raises a bare one if a collector is too slow
                shut_down()

        parts = (self._spans.shutdown, self._metrics.shutdown)
        threads = [threading.Thread(target=run, args=(part,), daemon=True) for part in parts]
        for thread in threads:
            thread.start()
        return threads


def _context(trace_id: int, span_id: int) -> SpanContext:
    return SpanContext(trace_id, span_id, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))
