"""The providers that need no `[connections]` table. With no model configured, the first whose key is set is used."""

from moorage.config.endpoint import Provider

BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"  # a gateway's token, which is sent as a bearer token

_CHAT, _RESPONSES = "openai-chat", "openai-responses"

# The host adds the features' providers to these.
# fmt: off
PROVIDERS = {provider.id: provider for provider in (
    Provider("anthropic", "Anthropic", "anthropic", "https://api.anthropic.com/v1",
             ("ANTHROPIC_API_KEY", BEARER_VARIABLE), "claude-sonnet-5-5", "anthropic", "ANTHROPIC_BASE_URL"),
    Provider("openai", "OpenAI", _RESPONSES, "https://api.openai.com/v1",
             ("OPENAI_API_KEY",), "gpt-6.2-sol", "openai", "OPENAI_BASE_URL"),
    Provider("gemini", "Google Gemini", "gemini", "https://generativelanguage.googleapis.com/v1beta",
             ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "gemini-3.8-flash", "google", "GOOGLE_GEMINI_BASE_URL"),
    Provider("openrouter", "OpenRouter", _CHAT, "https://openrouter.ai/api/v1",
             ("OPENROUTER_API_KEY",), "anthropic/claude-sonnet-5.5", "openrouter", "OPENROUTER_BASE_URL"),
    Provider("azure", "Azure OpenAI", _RESPONSES, None,
             ("AZURE_OPENAI_API_KEY",), None, "azure", "AZURE_OPENAI_ENDPOINT"),
    Provider("deepseek", "DeepSeek", _CHAT, "https://api.deepseek.com/v1",
             ("DEEPSEEK_API_KEY",), "deepseek-v4-pro", "deepseek"),
    Provider("moonshot", "Moonshot", _CHAT, "https://api.moonshot.ai/v1",
             ("MOONSHOT_API_KEY",), "kimi-k3", "moonshotai"),
    Provider("xai", "xAI", _CHAT, "https://api.x.ai/v1",
             ("XAI_API_KEY",), "grok-4.7", "x-ai"),
    Provider("mistral", "Mistral", _CHAT, "https://api.mistral.ai/v1",
             ("MISTRAL_API_KEY",), "mistral-medium-3-5", "mistral"),
    Provider("groq", "Groq", _CHAT, "https://api.groq.com/openai/v1",
             ("GROQ_API_KEY",), "openai/gpt-oss-120b", "groq"),
    Provider("ollama", "Ollama", _CHAT, "http://127.0.0.1:11434/v1"),
    Provider("lmstudio", "LM Studio", _CHAT, "http://127.0.0.1:1234/v1"),
    Provider("llamacpp", "llama.cpp", _CHAT, "http://127.0.0.1:8080/v1"),
    Provider("vllm", "vLLM", _CHAT, "http://127.0.0.1:8000/v1"),
)}
# fmt: on


def provider_named(name: str) -> Provider | None:
    """Ignore case and punctuation, so that `llama.cpp`, `LM-Studio` and `x-ai` are found."""
    return PROVIDERS.get("".join(filter(str.isalnum, name.lower())))
