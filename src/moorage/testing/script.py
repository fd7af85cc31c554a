"""The requests that a script receives, and the replies that it gives."""

import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from moorage.core.values import Usage

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A tool call. Arguments given as a string are sent as they are, valid or not."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """One answer of the model's. `text` is a string, or the pieces to stream.

    `stall` holds the stream after the text, until it is set. `cut` then drops the connection. A `status` other
    than 200 fails the request, with `text` as the message. `raw` is sent as the body, in place of all else.
    With no `usage`, it is worked out from the sizes.
    """

    text: str | Iterable[str] = ""
    calls: Sequence[Call] = ()
    _: KW_ONLY
    reasoning: str = ""
    usage: Usage | None = None
    stall: threading.Event | None = None
    cut: bool = False
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    raw: Iterable[bytes] | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request as it arrived. `prompts` are the user's texts, `results` the tools', and `tools` their names.

    `tools` follows the host's notices, so it has those that were loaded after the first request.

    `api` is its wire format, and `is_main` is False for a side call, such as a summary. `refusal` says why a real
    provider would have refused it. `hung_up` is set if the client left during a stall. `arrived_at` is the
    `time.monotonic()` at which its last byte was read.
    """

    api: str
    is_main: bool
    path: str
    headers: Mapping[str, str]
    raw: bytes = field(repr=False)
    body: Json = field(repr=False)
    prompts: list[str]
    results: list[str]
    tools: list[str]
    refusal: str | None
    arrived_at: float = field(default_factory=time.monotonic, repr=False)
    hung_up: threading.Event = field(default_factory=threading.Event, repr=False)
