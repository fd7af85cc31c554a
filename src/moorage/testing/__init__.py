"""A scripted model: a real HTTP server on loopback, for tests of Moorage and of programs that use it."""

from moorage.testing.script import Call, Reply, Request
from moorage.testing.server import ScriptedModel

__all__ = ["Call", "Reply", "Request", "ScriptedModel"]
