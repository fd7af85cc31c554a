"""Converts an editor's prompt into the text, images and files of one message."""

import base64
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from moorage.acp import updates as u
from moorage.acp.rpc import INVALID_PARAMS, RpcError
from moorage.protocol.turns import MAX_IMAGES, MAX_PROMPT_CHARACTERS, Attachment
from moorage.view.markdown import fenced

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class PromptContent(NamedTuple):
    text: str
    images: tuple[bytes, ...]
    attachments: tuple[Attachment, ...]


def flatten(blocks: Sequence[u.Block]) -> PromptContent:
    """A link or a resource is named where it was mentioned. A resource's text follows the user's own."""
    said = ""
    attached = []
    images = []
    documents = []
    for block in blocks:
        match block:
            case u.Text(text):
                said = _joined(said, text)
            case u.ImageContent():
                images.append(_decoded(block.data))
            case u.Audio():
                raise RpcError(INVALID_PARAMS, "Moorage cannot take audio. Send text, images or files.")
            case u.ResourceLink():
                said = _joined(said, f"@{_named(block.uri)}")
            case u.Resource(resource):
                name = _named(resource.uri)
                said = _joined(said, f"@{name}")
                if resource.blob is not None and resource.mime_type in _IMAGE_TYPES:
                    images.append(_decoded(resource.blob))
                elif resource.blob is not None and (data := _decoded(resource.blob)).startswith(b"%PDF-"):
                    documents.append(Attachment(name=name, data=data))
                elif (content := _text_of(resource)) is None:
                    attached.append(f"[{name} is binary ({resource.mime_type or 'of no known type'}), and left out.]")
                else:
                    attached.append(f"{name}, as the editor has it:\n{fenced(content)}")
    whole = "\n\n".join([said, *attached])
    if len(whole) > MAX_PROMPT_CHARACTERS:
        size = f"This prompt has {len(whole):,} characters with its attachments, and may have {MAX_PROMPT_CHARACTERS:,}"
        raise RpcError(INVALID_PARAMS, f"{size}. Give the path of a large file, and the agent will read what it needs.")
    if len(images) > MAX_IMAGES:
        raise RpcError(INVALID_PARAMS, f"This prompt has {len(images):,} images. Send at most {MAX_IMAGES} at a time.")
    return PromptContent(whole, tuple(images), tuple(documents))


def _joined(before: str, after: str) -> str:
    is_apart = not before or not after or before[-1].isspace() or after[0].isspace()
    return before + after if is_apart else f"{before} {after}"


def _named(uri: str) -> str:
    """A local file goes by its path, which the model can give to a tool. A fragment, such as #L3:9, is kept."""
    for prefix in ("file:///", "file://localhost/"):
        if uri.startswith(prefix):
            return unquote(uri[len(prefix) - 1 :])
    return uri


def _text_of(resource: u.ResourceContents) -> str | None:
    if resource.blob is None:
        return resource.text or ""
    try:
        text = _decoded(resource.blob).decode("utf-8-sig")
    except UnicodeError:
        return None
    return None if "\0" in text else text


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data.rpartition(";base64,")[2])
    except ValueError:
        raise RpcError(INVALID_PARAMS, "An image or a resource in the prompt is not valid base64.") from None
