from moorage.providers.openai_chat import OpenAIChat
from moorage.providers.wire import WireFormat

FORMATS: dict[str, WireFormat] = {"openai-chat": OpenAIChat()}
