"""What crosses between the SDK, which takes a second to import, and the rest of the feature."""

from msgspec import Struct

from moorage.tools.external import ToolDeclaration
from moorage.workspace.errors import ToolError


class Listing(Struct, frozen=True):
    tools: tuple[ToolDeclaration, ...]
    has_resources: bool
    instructions: str


class NeedsLogin(ToolError):
    pass


class Forgotten(ToolError):
    """The server no longer knows this connection, and did not take the request."""


class Unsure(ToolError):
    """The server may have acted on the request."""
