"""The `[search]` table."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage import plugin
from moorage.config import kinds


class SearchSettings(Struct, frozen=True):
    service: Annotated[
        Literal["auto", "provider", "brave", "tavily", "searxng", "off"],
        Meta(description="one of auto, provider, brave, tavily, searxng, off"),
    ] = "auto"
    url: kinds.Url | None = None
    api_key_env: kinds.Variable | None = None
    price: Annotated[float, Meta(ge=0, le=10**6, description="US dollars for a thousand searches")] | None = None


SEARCH = plugin.ConfigTable(
    "search", SearchSettings, SearchSettings(), lambda table: [table.api_key_env] if table.api_key_env else []
)
