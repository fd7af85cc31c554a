"""Learns from a refused request which option a server does not support, so that the next request can omit it.

Each quirk changes the request and is learned only once, so the number of retries is bounded.
"""

import re

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.endpoint import Endpoint
from moorage.core.patterns import lazy_pattern
from moorage.core.values import Quirks
from moorage.providers.errors import ProviderError
from moorage.providers.models import EFFORTS

MIN_OUTPUT_TOKENS = 1024
ADJACENT_MESSAGES = "adjacent_user_messages"


class _Option(Struct, frozen=True):
    """An optional part of a request. `error_pattern` matches its refusal, and `body_pattern` a request that has it."""

    name: str
    error_pattern: str
    body_pattern: bytes


_UNSUPPORTED = r"not (be )?support|unsupported|unknown|unrecogni[sz]ed|not permitted|not allowed|invalid|must be"
_OPTIONS = (
    _Option(
        "output_schema",
        r"schema|grammar|structured.output|(response|output|output_config|text).format|response.?mime",
        rb'"type":"json_schema"|"responseJsonSchema":',
    ),
    _Option("eager_input", r"eager_input_streaming", rb'"eager_input_streaming":'),
    _Option(
        "summaries",
        r"reasoning[. ]summar|thinking\S*\.display|include_?thoughts",
        rb'"summary":"auto"|"display":"summarized"|"includeThoughts":',
    ),
    _Option("free_text", r"\bcustom\b", rb'"type":"custom"'),
    _Option("cache_marks", r"cache_control", rb'"cache_control":'),
    _Option("cache_key", r"prompt_cache_key", rb'"prompt_cache_key":'),
    _Option("stream_options", r"stream_options", rb'"stream_options":'),
    _Option(
        "thinking",
        rf"^(?=.*({_UNSUPPORTED})).*(thinking|\breasoning(_effort)?\b|encrypted.content)",
        rb'"(thinking|thinkingConfig|reasoning)":\{|"reasoning_effort":|"include":\[',
    ),
    _Option(ADJACENT_MESSAGES, r"alternat|jinja|chat.template|(expected|unexpected).{0,20}role", rb'"role":"system"'),
)
_EFFORT_FIELD = lazy_pattern(r"effort|thinking.?level")
_SENT_EFFORT = lazy_pattern(rb'"(?:reasoning_effort|effort|thinkingLevel)":"(\w+)"')
_LIMIT_FIELD = lazy_pattern(r"max_?(completion_|output_?)?tokens")
_SENT_LIMIT = lazy_pattern(rb'"(?:max_(?:completion_|output_)?tokens|maxOutputTokens)":(\d+)')


def learn_quirks(error: ProviderError, endpoint: Endpoint, body: bytes) -> Quirks | None:
    """Return the model's quirks plus the one that this error reveals, or None if it reveals none."""
    if error.code not in ("refused", "server_error"):
        return None
    message, known = error.detail.lower(), endpoint.quirks
    if _LIMIT_FIELD.search(message) and not endpoint.model.max_output_tokens and (sent := _SENT_LIMIT.search(body)):
        numbers = (int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]{3,8}\b", message))
        limit = max((number for number in numbers if MIN_OUTPUT_TOKENS <= number < int(sent[1])), default=None)
        if limit and limit < (known.max_output_tokens or limit + 1):
            return replace(known, max_output_tokens=limit)
    if _EFFORT_FIELD.search(message) and known.efforts != () and (sent := _SENT_EFFORT.search(body)):
        refused = sent[1].decode().lower()
        named = tuple(effort for effort in EFFORTS if effort != refused and re.search(rf"\b{effort}\b", message))
        return replace(known, efforts=named if known.efforts is None else ())
    for option in _OPTIONS:
        is_refused = re.search(option.error_pattern, message) and re.search(option.body_pattern, body)
        if is_refused and option.name not in known.refused:
            return replace(known, refused=(*known.refused, option.name))
    return None
