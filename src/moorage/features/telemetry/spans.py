"""Turns a session's events into spans, under OpenTelemetry's conventions for generative AI. It does no I/O.

A turn is one trace. Every id is a hash of ids in the log, so the spans that two hosts send for one turn fit together.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from moorage import plugin
from moorage import protocol as p

Attributes = dict[str, str | int | float | tuple[str, ...]]

_PROVIDER_NAMES = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {"filtered": "content_filter"}
_TOOL_NAME = re.compile(r"[\w.-]{1,128}")  # anything else is the model's own text


class Span(Struct, frozen=True, kw_only=True):
    """`seq` is the event that ended it. `content` has what people and models wrote, which is sent only on request."""

    seq: int
    operation: Literal["invoke_agent", "chat", "execute_tool"]
    subject: str
    trace_id: int
    span_id: int
    parent_id: int | None
    start: float
    end: float
    error: str | None
    attributes: Attributes
    content: dict[str, object]


class _Turn(Struct):
    started: p.TurnStarted
    prompts: list[str] = []
    answer: str = ""
    request: p.ModelRequested | None = None  # the latest


class SpanBuilder:
    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._turn: _Turn | None = None
        self._requests: dict[str, p.ModelRequested] = {}
        self._arguments: dict[str, str] = {}  # of the open calls
        self._dispatched_at: dict[str, float] = {}

    def take(self, events: Sequence[plugin.Event]) -> Iterator[Span]:
        """Yield the spans that these events end."""
        replies = {event.request_id: event for event in events if isinstance(event, p.AssistantMessage)}
        for event in events:
            self._note(event)
            if isinstance(event, p.ModelFinished) and (request := self._requests.pop(event.request_id, None)):
                yield self._request_span(request, event, replies.get(event.request_id))
            elif isinstance(event, p.ToolFinished):
                yield self._call_span(event)
            elif isinstance(event, p.TurnEnded) and self._turn:
                yield self._turn_span(self._turn, event)
                self._turn = None

    def _note(self, event: plugin.Event) -> None:
        match event:
            case p.TurnStarted():
                self._turn = _Turn(event)
            case p.UserMessage() if self._turn:
                self._turn.prompts.append(event.text)
            case p.ModelRequested():
                self._requests[event.request_id] = event
                if self._turn and event.kind == "main":
                    self._turn.request = event
            case p.AssistantMessage() if self._turn:
                self._turn.answer = event.text
                self._arguments |= {call.id: call.arguments for call in event.calls}
            case p.ToolDispatched():
                self._dispatched_at[event.call_id] = event.at
            case _:
                pass

    def _turn_span(self, turn: _Turn, ended: p.TurnEnded) -> Span:
        return Span(
            seq=ended.seq,
            operation="invoke_agent",
            subject="moorage",
            trace_id=self._id(16, ended.turn_id),
            span_id=self._id(8, ended.turn_id, "turn"),
            parent_id=None,
            start=turn.started.at,
            end=ended.at,
            error=(ended.error.code if ended.error else "failed") if ended.outcome == "failed" else None,
            attributes={
                "gen_ai.agent.name": "moorage",
                **(_model_of(turn.request) if turn.request else {}),
                "moorage.turn.id": ended.turn_id,
                "moorage.turn.kind": turn.started.kind,
                "moorage.turn.outcome": ended.outcome,
            },
            content={
                "gen_ai.input.messages": [_message("user", text) for text in turn.prompts],
                "gen_ai.output.messages": [_message("assistant", turn.answer) | {"finish_reason": "stop"}],
            },
        )

    def _request_span(self, request: p.ModelRequested, end: p.ModelFinished, reply: p.AssistantMessage | None) -> Span:
        attributes: Attributes = {**_model_of(request), "moorage.request.kind": request.kind}
        content: dict[str, object] = {}
        if usage := end.usage:
            attributes |= {
                "gen_ai.usage.input_tokens": usage.prompt,  # the conventions count cached tokens in
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            }
        if end.cost is not None:
            attributes["moorage.cost"] = end.cost
        if reply:
            reason = "tool_call" if reply.calls else _FINISH_REASONS.get(reply.finish, reply.finish)
            attributes["gen_ai.response.finish_reasons"] = (reason,)
            content["gen_ai.output.messages"] = [_message("assistant", reply.text) | {"finish_reason": reason}]
        return Span(
            seq=end.seq,
            operation="chat",
            subject=request.model.partition("/")[2],
            trace_id=self._id(16, end.turn_id or end.request_id),  # a request for a title, say, belongs to no turn
            span_id=self._id(8, end.turn_id, "request", end.request_id),
            parent_id=self._id(8, end.turn_id, "turn") if end.turn_id else None,
            start=request.at,
            end=end.at,
            error=end.error.code if end.error else None if end.status == "ok" else end.status,
            attributes=attributes,
            content=content,
        )

    def _call_span(self, end: p.ToolFinished) -> Span:
        name = end.name if _TOOL_NAME.fullmatch(end.name) else "unknown"
        arguments = self._arguments.pop(end.call_id, "")
        return Span(
            seq=end.seq,
            operation="execute_tool",
            subject=name,
            trace_id=self._id(16, end.turn_id),
            span_id=self._id(8, end.turn_id, "call", end.call_id),
            parent_id=self._id(8, end.turn_id, "turn"),
            start=self._dispatched_at.pop(end.call_id, end.at),
            end=end.at,
            error=None if end.status == "ok" else end.status,
            attributes={"gen_ai.tool.name": name, "gen_ai.tool.call.id": end.call_id, "gen_ai.tool.type": "function"},
            content={"gen_ai.tool.call.arguments": arguments, "gen_ai.tool.call.result": end.text},
        )

    def _id(self, size: int, *names: str) -> int:
        return int.from_bytes(hashlib.sha256("\0".join([self._session_id, *names]).encode()).digest()[:size])


def _model_of(request: p.ModelRequested) -> Attributes:
    provider = _PROVIDER_NAMES.get(request.provider, request.provider)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": request.model.partition("/")[2]}


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}
