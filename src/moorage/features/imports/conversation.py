"""A conversation that another agent saved, in a form that all the readers share."""

import base64
from collections import Counter

from msgspec import Struct, field


class Content(Struct):
    text: str = ""
    images: list[bytes] = []

    def add_text(self, text: str) -> None:
        self.text = "\n".join(filter(None, [self.text, text]))

    def add_image(self, encoded: str) -> None:
        """Add an image. Its bytes are checked later, when they are stored."""
        try:
            self.images.append(base64.b64decode(encoded))
        except ValueError:
            self.images.append(b"")


class UserPrompt(Struct):
    at: float
    content: Content


class ProgramNotice(Struct):
    """A message to the model from the agent's program, and not from the user."""

    at: float
    text: str


class ModelCall(Struct):
    name: str
    arguments: str
    result: Content | None = None
    is_error: bool = False


class ModelMessage(Struct):
    at: float
    model: str
    text: str = ""
    reasoning: str = ""
    calls: list[ModelCall] = []

    def add_text(self, text: str) -> None:
        self.text = "\n\n".join(filter(None, [self.text, text]))


class Summary(Struct):
    """A summary that replaces the first `covers` items."""

    at: float
    text: str
    covers: int


class EarlyEnd(Struct):
    """The turn was stopped or, with an `error`, it failed."""

    at: float
    error: str | None = None


ConversationItem = UserPrompt | ProgramNotice | ModelMessage | Summary | EarlyEnd


class Conversation(Struct):
    """`left_out` counts, by kind, the parts of the file that could not be imported."""

    title: str = ""
    items: list[ConversationItem] = []
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def first_prompt(self) -> str | None:
        return next((item.content.text for item in self.items if isinstance(item, UserPrompt)), None)


class SessionIdentity(Struct, frozen=True):
    """The agent's id for the session in a file, and the folder in which that session began."""

    id: str
    cwd: str
