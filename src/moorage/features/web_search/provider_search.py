"""The providers' own searches. Each is a request of its own, which has the query and nothing of the conversation."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from moorage import plugin
from moorage.features.web_search.results import Query, SearchResults, Source

MAX_SEARCHES = 3  # for one query

Json = dict[str, Any]

_CANNOT_SEARCH = re.compile(
    r"claude-3-(haiku|opus|sonnet)|gpt-3|gpt-4(-turbo|$)|gpt-4\.1-nano|gpt-oss|o[13]-mini|gemini-1"
)


class ProviderSearch(Struct, frozen=True):
    """`fields` gives what the request needs in order to search, and `read` takes the response apart."""

    fields: Callable[[Query], Json]
    read: Callable[[Json], SearchResults]


def _anthropic_fields(query: Query) -> Json:
    tool: Json = {"type": "web_search_20250305", "name": "web_search", "max_uses": MAX_SEARCHES}
    if query.allowed_domains:  # the API takes only one of the two lists
        tool["allowed_domains"] = query.allowed_domains
    elif query.blocked_domains:
        tool["blocked_domains"] = query.blocked_domains
    return {"tools": [tool]}


def _read_anthropic(response: Json) -> SearchResults:
    blocks = response["content"]
    outcomes = [block["content"] for block in blocks if block["type"] == "web_search_tool_result"]
    found = [Source(row["url"], row["title"]) for rows in outcomes if isinstance(rows, list) for row in rows]
    if not found and (errors := [outcome["error_code"] for outcome in outcomes if isinstance(outcome, dict)]):
        raise plugin.ToolError(f"the provider's search failed ({errors[0]})")
    texts = [block for block in blocks if block["type"] == "text"]
    cited = [Source(c["url"], c["title"] or "", c["cited_text"]) for text in texts for c in text.get("citations") or ()]
    searches = (response["usage"].get("server_tool_use") or {}).get("web_search_requests", 0)
    return SearchResults([*cited, *found], "".join(text["text"] for text in texts), searches)


def _openai_fields(query: Query) -> Json:
    filters = {"filters": {"allowed_domains": query.allowed_domains}} if query.allowed_domains else {}
    tools = [{"type": "web_search", **filters}]
    return {"tools": tools, "tool_choice": "required", "include": ["web_search_call.action.sources"]}


def _read_openai(response: Json) -> SearchResults:
    actions = [item.get("action") or {} for item in response["output"] if item["type"] == "web_search_call"]
    messages = [item for item in response["output"] if item["type"] == "message"]
    parts = [part for message in messages for part in message["content"] if part["type"] == "output_text"]
    notes = [note for part in parts for note in part.get("annotations") or () if note["type"] == "url_citation"]
    found = [Source(row["url"]) for action in actions for row in action.get("sources") or () if row.get("url")]
    searches = sum(action.get("type", "search") == "search" for action in actions)
    cited = [Source(note["url"], note.get("title") or "") for note in notes]
    return SearchResults([*cited, *found], "".join(part["text"] for part in parts), searches)


def _read_gemini(response: Json) -> SearchResults:
    candidate = (response.get("candidates") or [{}])[0]
    grounding = candidate.get("groundingMetadata") or {}
    pages = [chunk["web"] for chunk in grounding.get("groundingChunks") or () if "web" in chunk]
    # Each address is a redirect of Google's, and the title is the page's host.
    found = [
        Source(page["uri"], page.get("title", ""), site=page.get("domain") or page.get("title", "")) for page in pages
    ]
    parts = (candidate.get("content") or {}).get("parts") or ()
    summary = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    return SearchResults(found, summary, len(grounding.get("webSearchQueries") or ()))


def _read_openrouter(response: Json) -> SearchResults:
    message = response["choices"][0]["message"]
    cited = [note["url_citation"] for note in message.get("annotations") or () if note["type"] == "url_citation"]
    found = [Source(row["url"], row.get("title") or "", row.get("content") or "") for row in cited]
    return SearchResults(found, message.get("content") or "", 0)  # the cost that it reports includes the search


_ANTHROPIC = ProviderSearch(_anthropic_fields, _read_anthropic)
_GEMINI = ProviderSearch(lambda _: {"tools": [{"googleSearch": {}}]}, _read_gemini)
_BY_FORMAT = {
    "anthropic": _ANTHROPIC,
    "vertex-anthropic": _ANTHROPIC,
    "openai-responses": ProviderSearch(_openai_fields, _read_openai),
    "gemini": _GEMINI,
    "vertex-gemini": _GEMINI,
}
_OPENROUTER = ProviderSearch(lambda _: {"tools": [{"type": "openrouter:web_search"}]}, _read_openrouter)
_OWN_HOSTS = re.compile(r"https://(api\.(anthropic|openai)\.com|openrouter\.ai|[\w.-]+\.googleapis\.com)(/|$)")


def search_of(endpoint: plugin.Endpoint, *, is_demanded: bool) -> ProviderSearch | None:
    """Return this model's search. A gateway may not pass one on, so there it must be demanded."""
    if not is_demanded and (not _OWN_HOSTS.match(endpoint.base_url) or _CANNOT_SEARCH.match(endpoint.known_as)):
        return None
    if endpoint.provider_id == "openrouter":
        return _OPENROUTER if endpoint.api == "openai-chat" else None
    return _BY_FORMAT.get(endpoint.api)
