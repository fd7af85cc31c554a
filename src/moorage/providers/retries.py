"""How long to wait after a failed request, and what to tell the user of it."""

import random
from urllib.parse import urlsplit

from moorage.config.endpoint import Endpoint
from moorage.core.state import NO_IMAGES
from moorage.core.values import Failure
from moorage.providers.errors import ProviderError

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60.0
MAX_RETRY_AFTER_SECONDS = 7 * 86400
QUOTA_WAIT_SECONDS = 900.0
RETRIES_BEFORE_FIRST_CONTACT = 2
PATIENCE = 3  # times `max_retries`, for faults that end by themselves


def retry_delay(error: ProviderError, failures: int, max_retries: int, *, has_answered: bool) -> float | None:
    """Seconds until the next try, or None to give up. `failures` counts those before this one."""
    if error.code == NO_IMAGES:
        return 0  # the next request leaves them out
    match error.code:
        case "unreachable" if not has_answered:  # more likely a wrong address than an outage
            allowed = min(max_retries, RETRIES_BEFORE_FIRST_CONTACT)
        case "unreachable" | "rate_limited" | "quota":
            allowed = max_retries * PATIENCE
        case "server_error" | "stream_cut" | "stalled":
            allowed = max_retries
        case _:
            return None
    if failures >= allowed:
        return None
    if error.retry_after is not None:
        return min(error.retry_after, MAX_RETRY_AFTER_SECONDS)
    if error.code == "quota":
        return QUOTA_WAIT_SECONDS
    return min(FIRST_BACKOFF_SECONDS * 2.0**failures, MAX_BACKOFF_SECONDS) * random.uniform(0.8, 1.0)


def describe(error: ProviderError, endpoint: Endpoint) -> Failure:
    """One sentence: what happened, to what, and what to do."""
    address = urlsplit(endpoint.connection.base_url)
    server = f"{address.scheme}://{address.netloc}{address.path}"
    table = f"connections.{endpoint.connection_name}"
    variable = endpoint.connection.api_key_env
    key_fix = f"check {variable}" if variable else f"name the variable that holds a key in {table}.api_key_env"
    what, fix = {
        "unreachable": (f"Cannot reach {server}", f"check that the server is running, and {table}.base_url"),
        "untrusted": (f"The certificate of {server} is not trusted", "add its authority to SSL_CERT_FILE"),
        "unauthorized": (f"{server} rejected the key", key_fix),
        "model_not_found": (f"{server} does not serve {endpoint.model_name}", f"check the model and {table}.base_url"),
        "bad_response": (f"{server} did not answer as a model server", f"check {table}.base_url"),
        "quota": (f"The quota at {server} is spent", "top it up, or choose another model"),
        "rate_limited": (f"{server} is limiting requests", ""),
        "context_overflow": (f"The conversation no longer fits {endpoint.name}", "start a new session"),
        NO_IMAGES: (f"{endpoint.name} does not take images", ""),
        "stalled": (f"{server} went silent", f"for a slow model, raise the timeouts in [{table}]"),
        "stream_cut": (f"The answer from {server} broke off", ""),
        "server_error": (f"{server} failed", ""),
    }.get(error.code, (f"{server} refused the request", ""))
    detail = error.detail.replace(endpoint.key, "[key]") if endpoint.key else error.detail
    return Failure(code=error.code, message=f"{what} ({detail.rstrip('.')}){f': {fix}' if fix else ''}.")
