"""`moorage sessions export`. The host writes the lossless format; the others are made from it."""

import json
import sys
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from moorage import protocol as p
from moorage.core.attachments import title_of
from moorage.core.text import parse_json
from moorage.frontends.common.commands import SessionArgs, choice, command, option
from moorage.frontends.common.inputs import absolute, connect, find_session
from moorage.protocol.decoding import decode_event
from moorage.version import VERSION
from moorage.view.markdown import as_markdown
from moorage.view.projector import Projector

ATIF_VERSION = "ATIF-v1.6"

Events = Iterable[p.Event | p.UnknownEvent]


class ExportArgs(SessionArgs):
    format = choice(
        ("moorage", "markdown", "atif"), "only the moorage format keeps everything and can be imported"
    ).default("moorage")
    output = option("FILE", "the file (default: stdout)", short="-o")


@command("moorage sessions export -o session.jsonl", "moorage sessions export 3f2a --format markdown")
def sessions_export(args: ExportArgs) -> None:
    """Write a session to stdout or a file."""
    with connect() as client, tempfile.TemporaryDirectory() as folder:
        session = find_session(client, args.session)
        data = Path(client.call(p.SessionExport(session_id=session.id, path=f"{folder}/export")).path).read_bytes()
    lines = (msgspec.json.decode(line, type=dict[str, msgspec.Raw]) for line in data.split(b"\n")[:-1])
    events = (decode_event(line["event"]) for line in lines if "event" in line)
    if args.format == "markdown":
        data = _as_markdown(session, events).encode()
    elif args.format == "atif":
        data = (json.dumps(as_atif(session, events), indent=2) + "\n").encode()
    if args.output in (None, "-"):
        sys.stdout.buffer.write(data)
    else:
        Path(absolute(args.output)).write_bytes(data)


def _as_markdown(session: p.SessionInfo, events: Events) -> str:
    """All of it comes from the exported events, the title too, since those have every known secret masked."""
    projector = Projector(session.id, views=(), styles={})
    title = ""
    for event in events:
        projector.apply(event)
        if isinstance(event, p.SessionCreated | p.SessionRenamed):
            title = event.title
        elif isinstance(event, p.UserMessage):
            title = title or title_of(event.text)
    return as_markdown(title or session.id, projector.transcript.whole())


def as_atif(session: p.SessionInfo, events: Events) -> dict[str, Any]:
    """The Agent Trajectory Interchange Format, which the Harbor benchmark runner reads."""
    agent: dict[str, Any] = {"name": "moorage", "version": VERSION, "model_name": session.model}
    steps: list[dict[str, Any]] = []
    ends: list[p.ModelFinished] = []
    callers: dict[str, dict[str, Any]] = {}  # the step that made each call

    def add(event: p.Event, source: str, message: str, **fields: Any) -> None:
        moment = datetime.fromtimestamp(event.at, UTC).isoformat()
        step = {"timestamp": moment, "source": source, "message": message}
        steps.append(step | {key: value for key, value in fields.items() if value})

    for event in events:
        match event:
            case p.ContextSet():
                functions = (
                    {"name": t.name, "description": t.description, "parameters": t.parameters} for t in event.tools
                )
                agent["tool_definitions"] = [{"type": "function", "function": function} for function in functions]
                if event.is_appended:  # a notice follows
                    continue
                # The first prompt is logged after the message that it precedes in every request.
                add(event, "system", event.system)
                if len(steps) == 2:
                    steps.reverse()
            case p.UserMessage():
                add(event, "user", event.text)
            case p.HostNotice() | p.HistoryCompacted() if event.text:
                add(event, "system", event.text)
            case p.ModelFinished():
                ends.append(event)
            case p.AssistantMessage():
                calls = [{"tool_call_id": c.id, "function_name": c.name, "arguments": _object(c)} for c in event.calls]
                said = {"model_name": event.model, "reasoning_content": event.reasoning, "tool_calls": calls}
                add(event, "agent", event.text, **said, metrics=_metrics(ends[-1:]))
                callers |= {call.id: steps[-1] for call in event.calls}
            case p.ToolFinished():
                results = callers[event.call_id].setdefault("observation", {"results": []})["results"]
                results.append({"source_call_id": event.call_id, "content": event.text})
            case _:
                pass
    steps = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    totals = {f"total_{key}": value for key, value in _metrics(ends).items()} | {"total_steps": len(steps)}
    return {
        "schema_version": ATIF_VERSION,
        "session_id": session.id,
        "agent": agent,
        "steps": steps,
        "final_metrics": totals,
    }


def _object(call: p.ToolCall) -> dict[str, Any]:
    try:
        return value if isinstance(value := parse_json(call.arguments), dict) else {"unparsed": call.arguments}
    except ValueError:
        return {"unparsed": call.arguments}


def _metrics(ends: list[p.ModelFinished]) -> dict[str, float]:
    used = [end.usage for end in ends if end.usage]
    metrics: dict[str, float] = {
        "prompt_tokens": sum(usage.prompt for usage in used),
        "completion_tokens": sum(usage.output for usage in used),
        "cached_tokens": sum(usage.cache_read for usage in used),
    }
    if all(end.cost is not None for end in ends if end.usage) and used:
        metrics["cost_usd"] = sum(end.cost or 0 for end in ends)
    return metrics
