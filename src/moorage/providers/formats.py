"""The wire formats, by the name that a connection or its provider gives as `api`."""

from moorage.config.endpoint import Endpoint
from moorage.providers.anthropic import Anthropic
from moorage.providers.gemini import Gemini
from moorage.providers.openai_chat import OpenAIChat
from moorage.providers.openai_responses import OpenAIResponses
from moorage.providers.wire import WireFormat

FORMATS: dict[str, WireFormat] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
}
FEATURE_FORMATS: dict[str, WireFormat] = {}  # the host adds those of each feature


def format_of(endpoint: Endpoint) -> WireFormat:
    return FORMATS.get(endpoint.api) or FEATURE_FORMATS[endpoint.api]
