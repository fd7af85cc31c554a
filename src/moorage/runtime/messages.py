"""Prepares a person's message for the log."""

import asyncio
from collections.abc import Sequence

from moorage.core.errors import MoorageError
from moorage.core.text import mask
from moorage.core.values import Image, Message
from moorage.store.packing import digest
from moorage.workspace.errors import ToolError
from moorage.workspace.images import prepare_image


async def compose_message(
    key: str, text: str, images: Sequence[bytes], secrets: list[str]
) -> tuple[Message, tuple[bytes, ...]]:
    """Return the message as it is stored, with secrets masked, and the blobs of its images."""
    if not text.strip() and not images:
        raise MoorageError("invalid_request", "The message is empty.")
    prepared = []
    for number, data in enumerate(images, 1):
        try:
            prepared.append(await asyncio.to_thread(prepare_image, data))
        except ToolError as error:
            raise MoorageError("invalid_request", f"Image {number} cannot be used: {error}.") from None
    stored = tuple(Image(media_type=image.media_type, blob=digest(image.data)) for image in prepared)
    return Message(id=key, text=mask(text, secrets), images=stored), tuple(image.data for image in prepared)
