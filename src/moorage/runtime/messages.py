"""Prepares a person's message for the log, with its images and attached files."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from moorage.core.attachments import with_files
from moorage.core.errors import MoorageError
from moorage.core.text import clean, mask, one_line
from moorage.core.values import AttachedFile, Image, Message
from moorage.protocol.turns import MAX_IMAGES, Attachment
from moorage.runtime.session import Session
from moorage.store.disk import replace_file
from moorage.store.packing import digest
from moorage.workspace import documents
from moorage.workspace.errors import ToolError
from moorage.workspace.images import Picture, is_image, prepare_image
from moorage.workspace.textfile import SNIFF_BYTES, sniff, visible

MAX_FILE_CHARACTERS = 100_000  # in the message. The model reads the rest from a copy
MAX_NOTEBOOK_IMAGES = 4
MAX_COPY_NAME_CHARACTERS = 50

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")


async def compose_message(
    session: Session,
    key: str,
    text: str,
    images: Sequence[bytes],
    attachments: Sequence[Attachment] = (),
    secrets: Sequence[str] | None = None,
) -> tuple[Message, tuple[bytes, ...]]:
    """Return the message as it is stored, with secrets masked, and the blobs of its images."""
    if not (text.strip() or images or attachments):
        raise MoorageError("invalid_request", "The message is empty.")
    secrets = await session.secrets() if secrets is None else secrets
    pictures, files = [], []
    for number, data in enumerate(images, 1):
        try:
            pictures.append(await asyncio.to_thread(prepare_image, data))
        except ToolError as error:
            raise MoorageError("invalid_request", f"Image {number} cannot be used: {error}.") from None
    for attachment in attachments:
        copies = session.services.root.outputs / session.state.id
        try:
            content, shown = await asyncio.to_thread(_read, attachment, secrets, copies)
        except (ToolError, OSError) as error:
            name = one_line(attachment.name, 200)
            cause = str(error).partition(". Read ")[0]  # what follows is advice for the model
            raise MoorageError("invalid_request", f"{name} cannot be attached: {cause}.") from None
        pictures += shown
        files += [] if content is None else [AttachedFile(name=mask(attachment.name, secrets), text=content)]
    if len(pictures) > MAX_IMAGES:
        raise MoorageError("invalid_request", f"The message has {len(pictures)} images, and may have {MAX_IMAGES}.")
    stored = tuple(Image(media_type=picture.media_type, blob=digest(picture.data)) for picture in pictures)
    message = Message(id=key, text=with_files(mask(text, secrets), files), images=stored)
    return message, tuple(picture.data for picture in pictures)


def _read(attachment: Attachment, secrets: Sequence[str], copies: Path) -> tuple[str | None, list[Picture]]:
    """Return the file's text, unless it is an image, and its images."""
    data, pictures = attachment.data, []
    start = data[:SNIFF_BYTES]
    if is_image(start) or attachment.name.lower().endswith(_IMAGE_SUFFIXES):
        return None, [prepare_image(data)]
    if documents.is_pdf(start):
        text = mask(documents.pdf_text(data, ""), secrets)
        return f"{text}\n[Read can open this PDF at {_keep_copy(attachment.name, data, copies)}]", []
    if documents.has_notebook_name(Path(attachment.name)) and documents.notebook_fault(data) is None:
        cells = documents.notebook_cells(data)
        text = cells.text
        for _, image in cells.images[:MAX_NOTEBOOK_IMAGES]:
            with contextlib.suppress(ToolError):
                pictures.append(prepare_image(image))
    elif encoding := sniff(start):
        errors = "surrogateescape" if encoding.codec == "utf-8" else "replace"
        text = visible(data.removeprefix(encoding.mark).decode(encoding.codec, errors)).replace("\r\n", "\n")
    else:
        raise ToolError("it is not text, an image, a PDF or a notebook. Name its path in the message instead")
    text = mask(text, secrets)
    if len(text) <= MAX_FILE_CHARACTERS:
        return text, pictures
    copy = _keep_copy(f"{attachment.name}.txt", text.encode(), copies)
    start_of_text = text[: MAX_FILE_CHARACTERS - len(copy) - 100]  # so that it fits, should it be attached again
    line = start_of_text.count("\n") + 1
    return f"{start_of_text}\n[The file goes on. Read {copy} with offset={line} for more.]", pictures


def _keep_copy(name: str, data: bytes, folder: Path) -> str:
    """The folder is one that the session can read and not write, and that is deleted with it."""
    plain_name = re.sub(r"[^\w.-]+", "-", name.rpartition("/")[2], flags=re.ASCII)[-MAX_COPY_NAME_CHARACTERS:]
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"attachment-{digest(data)[:12]}-{plain_name}"
    replace_file(path, data)
    return clean(str(path))
