"""What crosses between the SDK, which takes a second to import, and the rest of the feature."""

from msgspec import Struct

from moorage.tools.outside import Declared
from moorage.workspace.errors import Problem


class Listing(Struct, frozen=True):
    tools: tuple[Declared, ...]
    has_resources: bool
    instructions: str


class NeedsLogin(Problem):
    pass


class Forgotten(Problem):
    """The server no longer knows this connection, and did not take the request."""


class Unsure(Problem):
    """The server may have acted on the request."""
