"""The built-in wire formats, by the name that a connection's `api` setting gives."""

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
