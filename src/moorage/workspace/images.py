"""Converts images to a form that every provider accepts. A refused image would fail every later request too."""

import io
import zlib

from msgspec import Struct

from moorage.workspace.errors import ToolError

MAX_SOURCE_BYTES = 40 << 20
MAX_SOURCE_PIXELS = 80_000_000
MAX_SIDE_PIXELS = 2000
MAX_SENT_BYTES = 3_500_000  # under 5 MB once in base64

_SENT_AS_IS = ("PNG", "JPEG", "WEBP", "GIF")
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")


class Picture(Struct, frozen=True):
    media_type: str
    data: bytes
    description: str


def is_image(start: bytes) -> bool:
    """Recognise an image by its content, never by the file's name."""
    is_webp = start[:4] == b"RIFF" and start[8:12] == b"WEBP"
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or is_webp or is_bitmap


def _without_damaged_extras(png: bytes) -> bytes:
    """Drop optional chunks with a wrong checksum. Browsers ignore them, so they are common, but Pillow rejects them."""
    kept, at = [png[:8]], 8
    while len(kind := png[at + 4 : at + 8]) == 4 and kind.isalpha() and kind != b"IDAT":
        end = at + 12 + int.from_bytes(png[at : at + 4])
        if kind[:1].isupper() or zlib.crc32(png[at + 4 : end - 4]).to_bytes(4) == png[end - 4 : end]:
            kept.append(png[at:end])
        at = end
    return b"".join([*kept, png[at:]])


def prepare_image(data: bytes) -> Picture:
    from PIL import Image, ImageOps, UnidentifiedImageError

    if len(data) > MAX_SOURCE_BYTES:
        raise ToolError(f"the image is larger than {MAX_SOURCE_BYTES >> 20} MiB")
    if not is_image(data):
        raise ToolError("it is not a PNG, JPEG, GIF, WebP, BMP or TIFF image")
    data = _without_damaged_extras(data) if data.startswith(_SIGNATURES[0]) else data
    try:
        with Image.open(io.BytesIO(data), formats=[*_SENT_AS_IS, "BMP", "TIFF"]) as source:
            kind, (width, height) = source.format or "", source.size
            if width * height > MAX_SOURCE_PIXELS:
                raise ToolError(f"the image has more than {MAX_SOURCE_PIXELS:,} pixels")
            source.load()
            description = f"{kind} image, {width}x{height}"
            fits = max(width, height) <= MAX_SIDE_PIXELS and len(data) <= MAX_SENT_BYTES
            if fits and kind in _SENT_AS_IS and not getattr(source, "is_animated", False):
                return Picture(f"image/{kind.lower()}", data, description)
            image = ImageOps.exif_transpose(source).convert("RGBA")
    except UnidentifiedImageError:
        raise ToolError("the image cannot be decoded (its header is damaged)") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise ToolError(f"the image cannot be decoded ({error})") from None
    image.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    description += f", sent as {image.width}x{image.height}"
    if kind != "JPEG":
        image.save(buffer := io.BytesIO(), "PNG")
        if buffer.tell() <= MAX_SENT_BYTES:
            return Picture("image/png", buffer.getvalue(), description)
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    for quality in (85, 60, 30):
        flat.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        if buffer.tell() <= MAX_SENT_BYTES:
            break
    return Picture("image/jpeg", buffer.getvalue(), description)
