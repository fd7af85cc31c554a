"""A conversation as another agent kept it, in terms that belong to neither agent."""

import base64
import binascii
from collections import Counter

from msgspec import Struct, field


class MessageContent(Struct):
    text: str = ""
    images: list[bytes] = []

    def add_text(self, text: str) -> None:
        self.text = "\n".join(filter(None, [self.text, text]))

    def add_image(self, encoded: str) -> None:
        """Whether the bytes are an image is judged when they are stored."""
        try:
            self.images.append(base64.b64decode(encoded))
        except (binascii.Error, ValueError):
            self.images.append(b"")


class UserPrompt(Struct):
    at: float
    content: MessageContent


class ProgramNotice(Struct):
    """What the agent's own program told the model."""

    at: float
    text: str


class ModelCall(Struct):
    name: str
    arguments: str
    result: MessageContent | None = None
    is_error: bool = False


class ModelMessage(Struct):
    at: float
    model: str
    text: str = ""
    reasoning: str = ""
    calls: list[ModelCall] = []


class HistorySummary(Struct):
    """It stands for the first `covers` items."""

    at: float
    text: str
    covers: int


class EarlyEnd(Struct):
    """The turn was stopped or, with an `error`, it failed."""

    at: float
    error: str | None = None


ConversationItem = UserPrompt | ProgramNotice | ModelMessage | HistorySummary | EarlyEnd


class SavedConversation(Struct):
    """`left_out` counts, by kind, what the file had and the items do not."""

    title: str = ""
    items: list[ConversationItem] = []
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def first_prompt(self) -> str | None:
        return next((item.content.text for item in self.items if isinstance(item, UserPrompt)), None)


class SessionIdentity(Struct, frozen=True):
    """Which of the agent's sessions a file holds, and the folder in which that began."""

    id: str
    cwd: str
