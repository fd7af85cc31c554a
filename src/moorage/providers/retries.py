"""Decides how long to wait after a failed request, and words the failure for the user."""

import math
import random
from collections.abc import Sequence
from urllib.parse import urlsplit

from msgspec import Struct

from moorage.config.endpoint import Endpoint
from moorage.config.headers import secret_values
from moorage.core.errors import BAD_REASONING, BAD_REPLY, LIKELY_OVERFLOW, MANY_IMAGES, NO_IMAGES, OVERFLOW, QUIRK
from moorage.core.text import mask, one_line
from moorage.core.values import Failure
from moorage.providers.errors import MAX_DETAIL_CHARACTERS, ProviderError

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60.0
LONG_OUTAGE_TRIES = 60  # about an hour, after which the tries are further apart
LONG_OUTAGE_BACKOFF_SECONDS = 300.0
MAX_RETRY_AFTER_SECONDS = 7 * 86400
TRUSTED_RETRY_AFTERS = 20  # after this many, a server that asks for no delay gets a short one anyway
QUOTA_WAIT_SECONDS = 900.0
MAX_CUT_REPLIES = 30  # each one is paid for, and a proxy may be cutting off every long reply
FEW_RETRIES = 2
OUTAGE_RETRY_FACTOR = 3  # multiplies `max_retries` for outages, which end by themselves

OUTAGES = ("unreachable", "rate_limited", "quota")
CUTS = ("stream_cut", "stalled")
SERVER_FAULTS = ("server_error", *CUTS, BAD_REPLY)
# From a server that has worked before, these mean that something else is answering, such as a hotel's sign-in page.
INTERCEPTIONS = ("untrusted", "bad_response")
# After these errors the host changes the request, so it retries at once.
FIXED_ON_RETRY = (NO_IMAGES, MANY_IMAGES, BAD_REASONING, OVERFLOW, LIKELY_OVERFLOW, "token_expired")


class RetryContext(Struct, frozen=True, kw_only=True):
    """What decides a retry. `failures` are the codes of the earlier failures since the last reply.

    `has_answered` says that this model has replied in this session, and `has_begun` that the failed reply had started.
    `is_watched` says that whoever started the turn is waiting for it.
    """

    failures: Sequence[str]
    max_retries: int | None
    seconds_left: float = math.inf
    has_answered: bool = True
    has_begun: bool = False
    is_watched: bool = False


def retry_delay(error: ProviderError, context: RetryContext) -> float | None:
    """Return the seconds to wait before the next try, or None to give up."""
    if error.code in FIXED_ON_RETRY:
        return None if error.code in context.failures else 0
    limit = math.inf if context.max_retries is None else context.max_retries
    if error.code == BAD_REPLY:  # each try is paid for, and waiting would not help
        return None if context.failures.count(BAD_REPLY) >= min(limit, FEW_RETRIES) else 0
    failures = [code for code in context.failures if code != QUIRK]
    similar = sum((code in OUTAGES) == (error.code in OUTAGES) for code in failures)
    if similar >= limit * (OUTAGE_RETRY_FACTOR if error.code in OUTAGES else 1) or context.seconds_left <= 0:
        return None
    if not _is_transient(error, failures, context):
        return None
    if error.retry_after is None and error.code != "quota":
        return min(_backoff(len(failures)), context.seconds_left)
    least = min(0.1 * (len(failures) - TRUSTED_RETRY_AFTERS), MAX_BACKOFF_SECONDS)
    delay = QUOTA_WAIT_SECONDS if error.retry_after is None else max(error.retry_after, least)
    return min(delay, MAX_RETRY_AFTER_SECONDS) if delay <= context.seconds_left else None


def _is_transient(error: ProviderError, failures: Sequence[str], context: RetryContext) -> bool:
    """Whether the error may go away with time."""
    if error.code in INTERCEPTIONS:
        return context.has_answered and not context.has_begun
    if error.code in CUTS and context.has_begun:
        return sum(code in CUTS for code in failures) < MAX_CUT_REPLIES
    is_never_reached = not context.has_answered and {error.code, *failures} == {"unreachable"}
    if is_never_reached and context.is_watched:
        return len(failures) < min(FEW_RETRIES, context.max_retries or FEW_RETRIES)  # the address is likely wrong
    return error.code in (*OUTAGES, *SERVER_FAULTS)


def _backoff(failures: int) -> float:
    if failures >= LONG_OUTAGE_TRIES:
        return LONG_OUTAGE_BACKOFF_SECONDS * random.uniform(0.8, 1.0)
    return min(FIRST_BACKOFF_SECONDS * 2.0**failures, MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1.0)


def describe_error(error: ProviderError, endpoint: Endpoint, fix: str | None = None) -> Failure:
    """Word an error as one sentence that says what happened, to what, and what to do next."""
    address = urlsplit(endpoint.base_url)
    server = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
    table, login = f"connections.{endpoint.connection_name}", f"run `moorage login {endpoint.connection_name}`"
    is_from_variable = endpoint.key_env and endpoint.environment.get(endpoint.key_env, "").strip()
    summary, usual_fix = {
        "unreachable": (f"Cannot reach {server}", f"check that the server is running, and {table}.base_url"),
        "untrusted": (f"The certificate of {server} is not trusted", f"name its authority in {table}.ca_file"),
        "unauthorized": (f"{server} rejected the key", f"check {endpoint.key_env}" if is_from_variable else login),
        "token_expired": (f"{server} rejected the sign-in", endpoint.sign_in_advice or login),
        "model_not_found": (f"{server} does not serve {endpoint.model_name or 'that'}", "see `moorage models`"),
        "bad_response": (f"{server} did not answer as a model server", f"check {table}.base_url and api"),
        "quota": (f"The quota at {server} is spent", "top it up, or choose another model"),
        "rate_limited": (f"{server} is limiting requests", ""),
        OVERFLOW: (f"The conversation does not fit {endpoint.name}", ""),
        LIKELY_OVERFLOW: (f"{server} refused the request, which may be too long for {endpoint.name}", ""),
        NO_IMAGES: (f"{endpoint.name} does not take images", ""),
        MANY_IMAGES: (f"{endpoint.name} takes fewer images", ""),
        BAD_REASONING: (f"{endpoint.name} refused its earlier reasoning", ""),
        BAD_REPLY: (f"The reply of {endpoint.name} cannot be used", "ask again, or choose another model"),
        QUIRK: (f"{endpoint.name} is asked again without an option that it does not support", ""),
        "stalled": (f"{server} went silent", f"for a slow model, raise the timeouts in [{table}]"),
        "stream_cut": (f"The answer from {server} broke off", ""),
        "server_error": (f"{server} failed", ""),
    }.get(error.code, (f"{server} refused the request", ""))
    secrets = filter(None, [endpoint.key, *endpoint.credentials.values(), *secret_values(endpoint.headers)])
    detail = one_line(mask(error.detail, secrets), MAX_DETAIL_CHARACTERS).rstrip(".")
    fix = fix or usual_fix
    return Failure(code=error.code, message=f"{summary} ({detail}){f': {fix}' if fix else ''}.")
