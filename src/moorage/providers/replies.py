"""Whether a reply that arrived whole can be used. One that cannot is asked for again, and is never an answer."""

from moorage.config.endpoint import Endpoint
from moorage.core.state import BAD_REPLY
from moorage.providers.errors import ProviderError
from moorage.providers.markup import split_calls, take_unopened_thought
from moorage.providers.models import traits_of
from moorage.providers.wire import ModelReply


def repair_reply(reply: ModelReply, endpoint: Endpoint, *, has_tools: bool) -> None:
    """Mends the reply where that is safe, or raises ProviderError."""
    if reply.finish == "filtered":
        reply.calls, reply.replay = [], None
        return
    if reply.fault:
        raise ProviderError(BAD_REPLY, f"it ended with {reply.fault}")
    # The vendors' own servers parse their models' calls, so markup from one of them is more likely a quotation.
    is_unparsed = traits_of(endpoint).family == "other"
    if is_unparsed and endpoint.api == "openai-chat":
        take_unopened_thought(reply)
    if reply.finish != "stop" or reply.calls:
        return
    if has_tools and (found := split_calls("".join(reply.text))):
        prose, calls = found
        if not (calls and is_unparsed):
            raise ProviderError(BAD_REPLY, "it wrote a tool call as text")
        reply.text, reply.calls = [prose], calls
        if endpoint.api != "openai-chat":
            reply.replay = None  # it lays out the reply as the server sent it
    elif not "".join(reply.text).strip():
        raise ProviderError(BAD_REPLY, "it was empty")
