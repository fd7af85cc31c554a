"""What a wire format must do, and the reply that every format builds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Struct, field

from moorage.config.endpoint import Endpoint
from moorage.core.events import ContextSet
from moorage.core.history import Exchange, Said
from moorage.core.values import Usage

Json = dict[str, Any]
Pictures = Mapping[str, str]  # base64, by blob


class DraftCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    replay: Any = None


class Reply:
    """A model's reply as it grows. Its text is not yet clean: a surrogate pair may be split over two pieces."""

    def __init__(self, on_text: Callable[[str, str], None] = lambda channel, text: None) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[DraftCall] = []
        self.finish: str | None = None  # stop, length or filtered, once the server has said that the reply is whole
        self.replay: Any = None
        self.usage: Usage | None = None
        self._on_text = on_text

    @property
    def has_begun(self) -> bool:
        return bool(self.text or self.reasoning or self.calls)

    def say(self, text: object) -> None:
        if text and isinstance(text, str):
            self.text.append(text)
            self._on_text("text", text)

    def think(self, text: object) -> None:
        if text and isinstance(text, str):
            self.reasoning.append(text)
            self._on_text("reasoning", text)


class Reader(Protocol):
    def read(self, event: Json) -> bool:
        """Adds a streamed event, or a whole response, to the reply. True if nothing follows. Raises ProviderError."""


class WireFormat(Protocol):
    def address(self, endpoint: Endpoint, *, listing: bool = False) -> str:
        """Where requests go or, with `listing`, where the models are listed."""

    def headers(self, endpoint: Endpoint) -> dict[str, str]: ...

    def encode(self, item: Said | Exchange, pictures: Pictures) -> bytes:
        """One entry of the history, as array items joined by commas."""

    def assemble(self, endpoint: Endpoint, context: ContextSet, entries: Sequence[bytes]) -> bytes:
        """The body. The history comes last, so that a request's bytes begin with those of the one before."""

    def reader(self, reply: Reply) -> Reader: ...


def items(values: Sequence[object]) -> bytes:
    return msgspec.json.encode(values)[1:-1]


def with_last_array(fields: Json, key: str, entries: Sequence[bytes]) -> bytes:
    return b"".join((msgspec.json.encode({**fields, key: []})[:-2], b",".join(entries), b"]}"))


def join_url(base_url: str, path: str) -> str:
    """Users paste addresses with a trailing slash, with a query, and with the path already on them."""
    base, mark, query = base_url.partition("?")
    return f"{base.rstrip('/').removesuffix('/chat/completions')}/{path}{mark}{query}"


def tokens(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0
