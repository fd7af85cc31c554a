"""Checks whether a complete reply is usable. An unusable reply is requested again, and never becomes an answer."""

from moorage.config.endpoint import Endpoint
from moorage.core.errors import BAD_REPLY
from moorage.providers.errors import ProviderError
from moorage.providers.markup import split_calls, split_unopened_reasoning
from moorage.providers.models import traits_of
from moorage.providers.wire import ModelReply


def repair_reply(reply: ModelReply, endpoint: Endpoint, *, has_tools: bool) -> None:
    """Repair the reply in place where that is safe. Raise `ProviderError` if it cannot be used."""
    if reply.finish == "filtered":
        reply.calls, reply.replay = [], None
        return
    if reply.fault:
        raise ProviderError(BAD_REPLY, f"it ended with {reply.fault}")
    # The vendors' own servers parse their models' calls, so markup from one of them is more likely a quotation.
    is_unparsed = traits_of(endpoint).family == "other"
    if is_unparsed and endpoint.api == "openai-chat":
        split_unopened_reasoning(reply)
    if reply.finish != "stop" or reply.calls:
        return
    if has_tools and (found := split_calls("".join(reply.text))):
        prose, calls = found
        if not (calls and is_unparsed):
            raise ProviderError(BAD_REPLY, "it wrote a tool call as text")
        reply.text, reply.calls = [prose], calls
        if endpoint.api != "openai-chat":
            reply.replay = None  # the replay data still has the calls as text
    elif not "".join(reply.text).strip():
        raise ProviderError(BAD_REPLY, "it was empty")
