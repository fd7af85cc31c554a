"""Connects to Temporal. TLS and API keys are set as for Temporal's own tools, by TEMPORAL_* variables or a profile."""

import contextlib
import dataclasses
import logging
import os
import re
import socket
from collections.abc import Iterator
from typing import Any

import msgspec
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.converter import CompositePayloadConverter, DataConverter, EncodingPayloadConverter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.frontends.common.output import note
from moorage.frontends.fleet.records import Trail

DEFAULT_SERVER = "localhost:7233"

_TRANSIENT = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.ABORTED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.UNKNOWN,
)


class _Structs(EncodingPayloadConverter):
    encoding = "json/plain"

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": self.encoding.encode()}, data=msgspec.json.encode(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        return msgspec.json.decode(payload.data, type=type_hint or Any)


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(_Structs())


class _OneLine(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]}" if record.exc_info else ""
        note(f"Temporal: {one_line(record.getMessage(), 200)}{one_line(cause, 200)}")


CONVERTER = dataclasses.replace(DataConverter.default, payload_converter_class=_Payloads)


async def connect(server: str | None, namespace: str | None) -> Client:
    logging.getLogger("temporalio").addHandler(_OneLine(logging.WARNING))
    try:
        options = ClientConfig.load_client_connect_config()
    except (OSError, RuntimeError, ValueError) as error:
        raise MoorageError("invalid_config", f"Temporal's settings cannot be read: {error}.") from None
    scheme, _, address = (server or options.get("target_host") or DEFAULT_SERVER).rstrip("/").rpartition("://")
    options["target_host"] = address
    if scheme.lower() == "https":
        options["tls"] = options.get("tls") or True
    options["namespace"] = namespace = namespace or options.get("namespace") or "default"
    identity = f"{os.getpid()}@{socket.gethostname()}"
    runtime = Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off")), worker_heartbeat_interval=None)
    try:
        client = await Client.connect(**options, data_converter=CONVERTER, runtime=runtime, identity=identity)
    except (RuntimeError, ValueError) as error:
        # The SDK prints nested Rust errors, and the innermost is the clearest.
        why = re.findall(r'(?:message|error): "?([^"{}]+?)"?(?: }|, [a-z_]+:)', str(error))[-1:] or [str(error)]
        raise MoorageError(
            "temporal_unreachable",
            f"Temporal does not answer at {address} ({one_line(why[0], 300)}). "
            "Check --server and the TEMPORAL_* variables, or start one with `temporal server start-dev`.",
        ) from None
    with translating_errors():
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=namespace))
    return client


def trail_in(details: Payloads) -> Trail | None:
    """Decode a heartbeat's trail. An attempt that has not read its job yet has none."""
    return msgspec.json.decode(details.payloads[0].data, type=Trail) if details.payloads else None


def is_transient(error: RPCError) -> bool:
    return error.status in _TRANSIENT


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        is_denied = error.status in (RPCStatusCode.UNAUTHENTICATED, RPCStatusCode.PERMISSION_DENIED)
        hint = " Check TEMPORAL_API_KEY and --namespace." if is_denied else ""
        raise MoorageError("temporal_failed", f"Temporal says: {error.message.rstrip('.')}.{hint}") from None
