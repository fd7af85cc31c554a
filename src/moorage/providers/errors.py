"""Classifies a failed request, which decides whether a retry can help.

Providers agree on neither status codes nor wording, so the response body counts for more than the status.
"""

import contextlib
import math
import re
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from moorage.core.errors import BAD_REASONING, BAD_REPLY, MANY_IMAGES, NO_IMAGES, OVERFLOW
from moorage.core.patterns import lazy_pattern
from moorage.core.text import clean, one_line, parse_json

MAX_DETAIL_CHARACTERS = 400

_OVERFLOW = lazy_pattern(
    r"prompt is too long|context[_ ]length[_ ]exceeded|maximum context length|available context size"
    r"|exceeds? the (model's )?context (window|length|size)|exceed_context_size|input is too long"
    r"|maximum prompt length|reduce the length of the messages|exceeds the maximum number of tokens"
    r"|exceeded model token limit|request_too_large|exceed context limit"
    r"|greater than the context length|context length of only|context size has been exceeded|request too large for"
)
# These looser patterns catch the overflow messages that are not listed above.
_WHAT_IS_SENT = r"\b(prompt|context|input|conversation|messages|request|history|sequence)"
_TOO_MUCH = (
    r"(too (long|large|big|many tokens)|exceed|overflow|(longer|larger|greater|more) than|does(n't| not) fit|is full)"
)
_THE_WINDOW = r"(context|window|token limit|max(imum)?[ _](model|seq\w*|input|prompt)[ _](len|tokens))"
_LIKE_OVERFLOW = lazy_pattern(
    rf"{_WHAT_IS_SENT}( (is|was|are|length|size|window|(?<!request )limit|tokens?|token count))* {_TOO_MUCH}"
    rf"|{_TOO_MUCH}[^.]{{0,40}}{_THE_WINDOW}|too many (input |prompt )tokens"
)
_NAMES_A_FIELD = lazy_pattern(r"param|field|schema|argument|propert|tool|function|role|polic|safety|filter|moderat")
_BAD_CALL = lazy_pattern(
    r"tool_use_failed|output_parse_failed|failed to (parse|call) (a )?(tool|function)|parsing tool call"
)
_QUOTA = lazy_pattern(
    r"insufficient[_ ](quota|balance|credits)|usage_limit_reached|credit balance is too low|spend_limit"
)
_THROTTLED = lazy_pattern(r"rate[_ ]?limit|too many (requests|tokens)|throttl|resource_exhausted")
_NO_IMAGES = lazy_pattern(
    r"(image|vision|multi-?modal).{0,80}(not (be )?supported|unsupported|only supported|not enabled)"
    r"|(not support|unsupported|unknown variant|no endpoints found that support|not a|invalid|could not process)"
    r".{0,30}(image|vision|multi-?modal)"
)
_MANY_IMAGES = lazy_pattern(r"too (many|much) (images|media)|at most \d+ image")
_BAD_REASONING = lazy_pattern(
    r"invalid .?signature.? in .?thinking|thinking.{0,40}blocks?.{0,80}cannot be modified|invalid_encrypted_content"
    r"|(corrupted|invalid) thought.?signature|thought.?signature is not valid|required .reasoning. item"
)
_BAD_KEY = lazy_pattern(r"invalid[_ ]api[_ ]key|api key not valid|incorrect api key|authentication_error")
_BAD_REQUEST = lazy_pattern(r"invalid_request|invalid_argument|invalid_prompt|bad_?request")


class ProviderError(Exception):
    """A request to a model server failed. `detail` is the server's message, or our own if it sent none."""

    def __init__(self, code: str, detail: str, retry_after: float | None = None) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail
        self.retry_after = retry_after
        self.status: int | None = None


def from_response(status: int, body: bytes, headers: Mapping[str, str], now: float) -> ProviderError:
    try:
        parsed = parse_json(body)
    except ValueError:
        parsed = re.sub(r"<[^<>]*>", " ", body.decode(errors="replace"))
    error = classify(parsed, status)
    error.status = status
    if (milliseconds := _parse_retry_after(headers.get("retry-after-ms"), now)) is not None:
        error.retry_after = milliseconds / 1000
    else:
        in_body = re.search(rb'"retryDelay":\s*"([\d.]+)s"', body)  # Gemini puts the delay in the body
        retry_after = headers.get("retry-after") or (in_body[1].decode() if in_body else None)
        error.retry_after = _parse_retry_after(retry_after, now)
    return error


def classify(body: Any, status: int | None = None) -> ProviderError:
    """Turn an error body into a `ProviderError`. `status` is None if the error came in the middle of a stream."""
    error = body[0] if isinstance(body, list) and body else body
    error = error.get("error") or error if isinstance(error, dict) else error
    message = (error.get("message") or error.get("detail") or error) if isinstance(error, dict) else error
    if isinstance(error, dict) and (upstream := _upstream_message(error.get("metadata"))):
        message = f"{message}: {upstream}"
    # `describe_error` cuts it after masking keys.
    detail = one_line(clean(str(message or "")), 4 * MAX_DETAIL_CHARACTERS)
    if status is not None:
        detail = f"HTTP {status}: {detail}" if detail else f"HTTP {status}"
    elif isinstance(error, dict) and re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        status = int(error["code"])
    return ProviderError(_error_code(str(error)[:4000].lower(), status), detail)


def _upstream_message(metadata: Any) -> str:
    """Extract the upstream provider's message, since OpenRouter's own says only that a provider failed."""
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if not raw:
        return ""
    with contextlib.suppress(ValueError):
        raw = parse_json(raw) if isinstance(raw, str) else raw
    inner = raw.get("error") or raw if isinstance(raw, dict) else raw
    message = inner.get("message") or inner if isinstance(inner, dict) else inner
    return f"{metadata.get('provider_name') or 'the provider'} says: {message}"


def may_be_overflow(error: ProviderError) -> bool:
    """Whether the server refused the request without naming a cause that rules out a context overflow."""
    return error.code == "refused" and not _NAMES_A_FIELD.search(error.detail.lower())


def _error_code(text: str, status: int | None) -> str:
    if status == 402 or _QUOTA.search(text):
        return "quota"
    if _BAD_CALL.search(text):  # this is checked early, since the message quotes the model's output
        return BAD_REPLY
    if _OVERFLOW.search(text):
        return OVERFLOW
    if status == 429 or _THROTTLED.search(text):
        return "rate_limited"
    if status == 413:
        return OVERFLOW
    if status in (401, 403) or _BAD_KEY.search(text):
        return "unauthorized"
    if _MANY_IMAGES.search(text):
        return MANY_IMAGES
    if _BAD_REASONING.search(text):
        return BAD_REASONING
    if _NO_IMAGES.search(text):
        return NO_IMAGES
    if _LIKE_OVERFLOW.search(text) and not re.search(r"deadline|time(d )?out", text):
        return OVERFLOW
    if status == 404:
        return "model_not_found"
    if status is None:
        return "refused" if _BAD_REQUEST.search(text) else "server_error"
    if status in (501, 505):  # the server does not implement this API
        return "refused"
    return "server_error" if status >= 500 or status in (408, 409) else "refused"


def _parse_retry_after(header: str | None, now: float) -> float | None:
    if not header:
        return None
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = max(0.0, parsedate_to_datetime(header).timestamp() - now)
        except (ValueError, OverflowError):
            return None
    return seconds if math.isfinite(seconds) and seconds >= 0 else None
