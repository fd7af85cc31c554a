"""The interface of a wire format, the reply that every format builds, and the helpers that formats share."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.config.providers import BEARER_VARIABLE
from moorage.core.history import InputEntry, RepairedStep
from moorage.core.values import Image, ToolSpec, Usage
from moorage.providers.sse import EventStream

Json = dict[str, Any]
RequestEntry = InputEntry | RepairedStep
Finish = Literal["stop", "length", "filtered"]
ImageData = Mapping[str, str]  # each image's base64 data, by its blob name

_WINDOW_FIELDS = (
    "n_ctx",
    "context_length",
    "context_window",
    "max_model_len",
    "max_context_length",
    "max_input_tokens",
    "inputTokenLimit",
)


class DraftCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    replay: Any = None
    reparsed: int = 0  # how many characters were parsed just to see whether the arguments are complete


class ModelReply:
    """A model's reply, built as it streams in. Its text is raw: a surrogate pair may be split over two pieces."""

    def __init__(self, on_text: Callable[[str, str], None] = lambda channel, text: None) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[DraftCall] = []
        self.finish: Finish | None = None  # set once the server has said that the reply is complete
        self.fault: str | None = None  # the server's finish reason, if that makes a complete reply unusable
        self.refusal = ""  # the server's explanation of a filtered reply
        self.has_open_block = False
        self.replay: Any = None
        self.usage: Usage | None = None
        self.cost: float | None = None  # set if the provider reports what it charged
        self.searches = 0  # of the web, each of which has a fee
        self.response: Json = {}  # the whole of it, if it was not streamed
        self._on_text = on_text

    @property
    def has_begun(self) -> bool:
        return bool(self.has_open_block or self.text or self.reasoning or self.calls)

    def add_call(self, call_id: object, name: object, arguments: object, replay: object = None) -> None:
        self.calls.append(DraftCall(str(call_id or ""), str(name or ""), [as_text(arguments)], replay))

    def add_text(self, text: object) -> None:
        if text and isinstance(text, str):
            self.text.append(text)
            self._on_text("text", text)

    def add_reasoning(self, text: object) -> None:
        if text and isinstance(text, str):
            self.reasoning.append(text)
            self._on_text("reasoning", text)


class ReplyReader(Protocol):
    def read(self, event: Json) -> bool:
        """Add an event or a whole response to the reply, or raise `ProviderError`. Return True if it is the last."""

    def end(self) -> None:
        """Add whatever is still buffered. The response has ended, perhaps without a finish reason."""
        return


class RequestOptions(Struct, frozen=True, kw_only=True):
    """Everything in a request except its history. `cache_key` routes a session to servers that cached its prefix."""

    endpoint: Endpoint
    system: str
    tools: Sequence[ToolSpec]
    cache_key: str
    max_tokens: int | None
    stream: bool = True
    output_schema: Json | None = None


class ListedModel(Struct, frozen=True):
    id: str
    window: int | None = None


class Framing(Protocol):
    """Splits a response into the JSON of its events."""

    def feed(self, chunk: bytes) -> list[bytes]: ...

    def close(self) -> list[bytes]: ...


class WireFormat(Protocol):
    """Encodes requests and reads replies for one API. The default methods follow OpenAI's conventions."""

    def address(self, endpoint: Endpoint, *, stream: bool) -> str: ...

    def listing_address(self, endpoint: Endpoint) -> str | None:
        """None if the server has no list of models."""
        return join_url(endpoint.base_url, "models")

    def listed(self, body: Any) -> list[ListedModel]:
        return parse_listing(body)

    async def authorise(self, endpoint: Endpoint) -> Endpoint:
        """Add any credentials that the format finds itself. This comes before each request."""
        return endpoint

    def forget_credentials(self, endpoint: Endpoint) -> bool:
        """The server has refused the request. Return True if `authorise` will look for new credentials."""
        return False

    async def sign(self, endpoint: Endpoint, address: str, body: bytes | None) -> dict[str, str]:
        """Return the headers that depend on the request itself."""
        return {}

    def framing(self, content_type: str) -> Framing:
        return EventStream()

    def headers(self, endpoint: Endpoint) -> dict[str, str]:
        return bearer(endpoint)

    def encode(self, item: RequestEntry, image_data: ImageData, endpoint: Endpoint, *, after_results: bool) -> bytes:
        """Encode one history entry as JSON array items joined by commas."""

    def assemble(self, options: RequestOptions, entries: Sequence[bytes]) -> bytes:
        """Build the request body. The history comes last, so that each body starts with the previous one's bytes."""

    def reader(self, reply: ModelReply) -> ReplyReader: ...


def items(values: Sequence[object]) -> bytes:
    return msgspec.json.encode(values)[1:-1]


def with_last_array(fields: Json, key: str, entries: Sequence[bytes]) -> bytes:
    return b"".join((msgspec.json.encode({**fields, key: []})[:-2], b",".join(entries), b"]}"))


def join_url(base_url: str, path: str, *, version: str = "") -> str:
    """Join a path to a base URL, which may have a trailing slash, a query or an endpoint's path, or lack `version`."""
    base, _, query = base_url.partition("?")
    base = re.sub(r"/(chat/completions|responses|messages)$", "", base.rstrip("/"))
    if version and not re.search(r"/v\d\w*$", base):
        base = f"{base}/{version}"
    return f"{base}/{path}{'&' if '?' in path else '?'}{query}".rstrip("?&")


def bearer(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


def key_in(header: str, endpoint: Endpoint) -> dict[str, str]:
    """Put an API key in the format's own header. An OAuth or gateway token is still sent as a bearer token."""
    is_token = endpoint.connection.oauth or endpoint.key_env == BEARER_VARIABLE
    return {header: endpoint.key} if endpoint.key and not is_token else bearer(endpoint)


def allows(endpoint: Endpoint, option: str) -> bool:
    return option not in endpoint.quirks.refused


def data_url(image: Image, image_data: ImageData) -> str:
    return f"data:{image.media_type};base64,{image_data[image.blob]}"


def as_text(arguments: object) -> str:
    """Return a call's arguments as JSON text. Some formats and servers send an object in its place."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)


def extend(fields: Json, key: str, piece: str) -> None:
    """Append to a string in a dict in linear time. Python grows a string in place only if one local name holds it."""
    text = fields.get(key) or ""
    fields[key] = ""
    text += piece
    fields[key] = text


def tokens(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0


def usage_with_cache_inside(prompt: object, output: object, read: object, written: object = 0) -> Usage:
    uncached = max(0, tokens(prompt) - tokens(read) - tokens(written))
    return Usage(input=uncached, cache_read=tokens(read), cache_write=tokens(written), output=tokens(output))


def parse_listing(body: Any) -> list[ListedModel]:
    """Parse a list of models. All formats use nearly the same shape, but servers name the window differently."""
    found = []
    for row in body if isinstance(body, list) else body["data"] if "data" in body else body["models"]:
        if "generateContent" in row.get("supportedGenerationMethods", ["generateContent"]):
            facts = row | (row.get("meta") or {})
            window = next(filter(None, (tokens(facts.get(key)) for key in _WINDOW_FIELDS)), None)
            found.append(ListedModel(str(row.get("id") or row["name"].removeprefix("models/")), window))
    return found
