"""What a wire format must do, and the reply that every format builds."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Struct, field

from moorage.config.endpoint import Endpoint
from moorage.config.providers import BEARER_VARIABLE
from moorage.core.history import InputEntry, RepairedStep
from moorage.core.values import Image, ToolSpec, Usage

Json = dict[str, Any]
ImageData = Mapping[str, str]  # base64, by blob

_WINDOWS = (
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
    arguments: list[str] = field(default_factory=list)
    replay: Any = None
    reparsed: int = 0  # characters of the arguments that were parsed only to see whether they are whole


class ModelReply:
    """A model's reply as it grows. Its text is not yet clean: a surrogate pair may be split over two pieces."""

    def __init__(self, on_text: Callable[[str, str], None] = lambda channel, text: None) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[DraftCall] = []
        self.finish: str | None = None  # stop, length or filtered, once the server has said that the reply is whole
        self.fault: str | None = None  # why a reply that is whole cannot be used, in the server's word
        self.refusal = ""  # the server's explanation of a filtered reply
        self.is_under_way = False
        self.replay: Any = None
        self.usage: Usage | None = None
        self.cost: float | None = None  # where the provider says what it charged
        self._on_text = on_text

    @property
    def has_begun(self) -> bool:
        return bool(self.is_under_way or self.text or self.reasoning or self.calls)

    def say(self, text: object) -> None:
        if text and isinstance(text, str):
            self.text.append(text)
            self._on_text("text", text)

    def think(self, text: object) -> None:
        if text and isinstance(text, str):
            self.reasoning.append(text)
            self._on_text("reasoning", text)


class ReplyReader(Protocol):
    def read(self, event: Json) -> bool:
        """Adds a streamed event, or a whole response, to the reply. True if nothing follows. Raises ProviderError."""

    def end(self) -> None:
        """The response has ended, perhaps with no reason given. Adds what was held back."""


class RequestOptions(Struct, frozen=True, kw_only=True):
    """All of a request but its history. `cache_key` keeps a session on the servers that have its prefix."""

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


class WireFormat(Protocol):
    def address(self, endpoint: Endpoint, *, stream: bool) -> str: ...

    def listing_address(self, endpoint: Endpoint) -> str: ...

    def headers(self, endpoint: Endpoint) -> dict[str, str]: ...

    def encode(
        self, item: InputEntry | RepairedStep, pictures: ImageData, endpoint: Endpoint, after_results: bool
    ) -> bytes:
        """One entry of the history, as array items joined by commas."""

    def assemble(self, asking: RequestOptions, entries: Sequence[bytes]) -> bytes:
        """The body. The history comes last, so that a request's bytes begin with those of the one before."""

    def reader(self, reply: ModelReply) -> ReplyReader: ...


def items(values: Sequence[object]) -> bytes:
    return msgspec.json.encode(values)[1:-1]


def with_last_array(fields: Json, key: str, entries: Sequence[bytes]) -> bytes:
    return b"".join((msgspec.json.encode({**fields, key: []})[:-2], b",".join(entries), b"]}"))


def join_url(base_url: str, path: str, *, version: str = "") -> str:
    """Users paste addresses with a trailing slash, a query or the whole path, and without the `version`."""
    base, _, query = base_url.partition("?")
    base = re.sub(r"/(chat/completions|responses|messages)$", "", base.rstrip("/"))
    if version and not re.search(r"/v\d\w*$", base):
        base = f"{base}/{version}"
    return f"{base}/{path}{'&' if '?' in path else '?'}{query}".rstrip("?&")


def bearer(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}


def key_in(header: str, endpoint: Endpoint) -> dict[str, str]:
    """For a format with a header of its own for keys. An OAuth or a gateway's token is still a bearer's."""
    is_token = endpoint.connection.oauth or endpoint.key_env == BEARER_VARIABLE
    return {header: endpoint.key} if endpoint.key and not is_token else bearer(endpoint)


def allows(endpoint: Endpoint, option: str) -> bool:
    return option not in endpoint.quirks.refused


def data_url(image: Image, pictures: ImageData) -> str:
    return f"data:{image.media_type};base64,{pictures[image.blob]}"


def as_text(arguments: object) -> str:
    """Arguments are meant to arrive as JSON text, but some formats and servers send the object."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)


def extend(fields: Json, key: str, piece: str) -> None:
    """Appends in linear time. Python grows a string in place only while a local name is all that refers to it."""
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
    """Every format lists its models in nearly the same way, and every server names the window differently."""
    found = []
    for row in body if isinstance(body, list) else body["data"] if "data" in body else body["models"]:
        if "generateContent" in row.get("supportedGenerationMethods", ["generateContent"]):
            facts = row | (row.get("meta") or {})
            window = next(filter(None, (tokens(facts.get(key)) for key in _WINDOWS)), None)
            found.append(ListedModel(str(row.get("id") or row["name"].removeprefix("models/")), window))
    return found
