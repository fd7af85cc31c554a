"""Writes a session's history in the form that another agent's hooks expect at `transcript_path`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from moorage.core import events as ev
from moorage.core.history import HistoryEntry, Step
from moorage.features.hooks.inputs import Json, ToolUse, arguments_of, for_agent


def transcript(agent: str, session_id: str, cwd: str, history: Sequence[HistoryEntry]) -> str:
    """The host's notices are left out, since hooks take a user's row for something that a person wrote."""
    entries = [entry for entry in history if isinstance(entry, ev.UserMessage | Step)]
    if agent == ".gemini":
        return msgspec.json.encode({"sessionId": session_id, "messages": list(map(_gemini_message, entries))}).decode()
    rows = _codex_rows(entries, session_id, cwd) if agent == ".codex" else _claude_rows(entries, session_id, cwd)
    return msgspec.json.Encoder().encode_lines(rows).decode()


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _claude_rows(entries: Sequence[ev.UserMessage | Step], session_id: str, cwd: str) -> Iterator[Json]:
    parent = None
    for number, (at, message) in enumerate(row for entry in entries for row in _claude_messages(entry, cwd)):
        uuid = f"{session_id}-{number}"
        place = {"uuid": uuid, "parentUuid": parent, "isSidechain": False, "sessionId": session_id, "cwd": cwd}
        yield {"type": message["role"], "message": message, "timestamp": timestamp(at), **place}
        parent = uuid


def _claude_messages(entry: ev.UserMessage | Step, cwd: str) -> Iterator[tuple[float, Json]]:
    if isinstance(entry, ev.UserMessage):
        yield entry.at, {"role": "user", "content": entry.text}
        return
    reply = entry.message
    blocks: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
    for call in reply.calls:
        name, given = for_agent(".claude", ToolUse(call.name, arguments_of(call, cwd)))
        blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": given})
    yield reply.at, {"role": "assistant", "id": reply.request_id, "model": reply.model, "content": blocks}
    for result in entry.results.values():
        block = {"type": "tool_result", "tool_use_id": result.call_id, "content": result.text}
        yield result.at, {"role": "user", "content": [block | {"is_error": result.status != "ok"}]}


def _codex_rows(entries: Sequence[ev.UserMessage | Step], session_id: str, cwd: str) -> Iterator[Json]:
    def row(at: float, **payload: object) -> Json:
        return {"timestamp": timestamp(at), "type": "response_item", "payload": payload}

    yield {"type": "session_meta", "payload": {"id": session_id, "cwd": cwd}}
    for entry in entries:
        if isinstance(entry, ev.UserMessage):
            yield row(entry.at, type="message", role="user", content=[{"type": "input_text", "text": entry.text}])
            continue
        reply = entry.message
        if reply.text:
            yield row(reply.at, type="message", role="assistant", content=[{"type": "output_text", "text": reply.text}])
        for call in reply.calls:
            yield row(reply.at, type="function_call", name=call.name, arguments=call.arguments, call_id=call.id)
        for result in entry.results.values():
            yield row(result.at, type="function_call_output", call_id=result.call_id, output=result.text)


def _gemini_message(entry: ev.UserMessage | Step) -> Json:
    said = entry if isinstance(entry, ev.UserMessage) else entry.message
    return {"type": "user" if said is entry else "gemini", "timestamp": timestamp(said.at), "content": said.text}
