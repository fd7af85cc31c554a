"""Asks a local model server for its context window. The server's owner sets that, so no catalog can know it."""

import re
from typing import Any

from moorage.config.endpoint import Endpoint
from moorage.providers.errors import ProviderError
from moorage.providers.transport import Transport
from moorage.providers.wire import tokens

QUERY_SECONDS = 5


def is_local(endpoint: Endpoint) -> bool:
    return endpoint.provider is not None and endpoint.provider.prices is None


async def served_window(transport: Transport, endpoint: Endpoint) -> int | None:
    """Return None if the server does not say. If it is down, the model request that follows reports that."""
    root = re.sub(r"/v1(/.*)?$", "", endpoint.base_url.partition("?")[0].rstrip("/"))
    try:
        if endpoint.provider_id == "ollama":
            return await _ollama_window(transport, endpoint, root)
        if endpoint.provider_id == "lmstudio":
            listing = await transport.fetch(endpoint, f"{root}/api/v0/models", None, QUERY_SECONDS)
            return _window_in(listing["data"], "id", endpoint.model_name, "loaded_context_length")
        served = {model.id: model.window for model in await transport.list_models(endpoint, QUERY_SECONDS)}
    except (ProviderError, LookupError, TypeError, AttributeError):
        return None
    only = next(iter(served.values())) if len(served) == 1 else None  # a one-model server accepts any name
    return served.get(endpoint.model_name, only)


async def _ollama_window(transport: Transport, endpoint: Endpoint, root: str) -> int | None:
    """Load the model with an empty request first, since another program may have loaded it with another window."""
    name = endpoint.model_name
    seconds = endpoint.connection.first_token_timeout_seconds
    await transport.fetch(endpoint, f"{root}/api/generate", {"model": name, "stream": False}, seconds, may_fail=True)
    running = await transport.fetch(endpoint, f"{root}/api/ps", None, QUERY_SECONDS)
    return _window_in(running["models"], "name", name, "context_length")


def _window_in(rows: list[dict[str, Any]], key: str, name: str, field: str) -> int | None:
    names = (name.lower(), f"{name.lower()}:latest")
    return next((tokens(row.get(field)) or None for row in rows if str(row.get(key)).lower() in names), None)
