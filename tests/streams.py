"""Chat-completion streams, written out by hand."""

import json

from moorage.testing import Reply

DONE = b"data: [DONE]\n\n"


def event(data, *, ascii=True):
    return f"data: {json.dumps(data, ensure_ascii=ascii)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def piece(name=None, arguments=..., **outer):
    function = ({"name": name} if name else {}) | ({} if arguments is ... else {"arguments": arguments})
    return delta(tool_calls=[{**outer, "function": function}])


def stream(*parts, finish="stop"):
    return Reply(raw=[*parts, delta(finish), DONE])
