"""Adds the providers `bedrock` and `vertex`. The clouds' libraries are loaded only when one is used."""

from typing import ClassVar

from moorage import plugin
from moorage.features.clouds import bedrock, vertex


class Clouds(plugin.Feature):
    providers = (bedrock.PROVIDER, vertex.PROVIDER)
    wire_formats: ClassVar = {
        bedrock.FORMAT: bedrock.BedrockFormat(),
        vertex.CLAUDE_FORMAT: vertex.VertexClaudeFormat(),
        vertex.GEMINI_FORMAT: vertex.VertexGeminiFormat(),
    }
