"""Converts between a text file's bytes and the text that the model sees.

Decoding is lossless: bytes that are not UTF-8 become surrogate escapes, and are written back as they were. The model
sees them as the Windows-1252 characters that they most likely are. That is a guess, so it is never used to encode, and
only ASCII can be added to such a file.
"""

import codecs
import re

from msgspec import Struct

from moorage.core.patterns import lazy_pattern
from moorage.workspace.errors import ToolError

SNIFF_BYTES = 8192

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LEGACY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}
_NOT_UTF8 = lazy_pattern("[\udc80-\udcff]|\x1b\\$[@B]")  # an escaped byte, or the shift into ISO-2022-JP
_SURROGATE = lazy_pattern("[\ud800-\udfff]")
_LINE = lazy_pattern(r"[^\r\n]+")


class Encoding(Struct, frozen=True):
    mark: bytes = b""
    codec: str = "utf-8"

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "surrogatepass"


def sniff(start: bytes) -> Encoding | None:
    """Detect the encoding from a file's first bytes. Return None for a binary file."""
    for mark, codec in _MARKS:
        if start.startswith(mark):
            return Encoding(mark, codec)
    start = start[:SNIFF_BYTES]
    if b"\0" not in start:
        return Encoding()
    for codec, low, high in (("utf-16-le", start[::2], start[1::2]), ("utf-16-be", start[1::2], start[::2])):
        if len(start) >= 8 and b"\0" not in low and high.count(0) > 0.9 * len(high):
            return Encoding(b"", codec)
    return None


def visible(text: str) -> str:
    """Replace each surrogate with one printable character, so that offsets stay the same."""
    return text if text.isascii() else _SURROGATE.sub(lambda found: _LEGACY.get(ord(found[0]), "\ufffd"), text)


def _shared_start(one: str, other: str) -> int:
    shortest = min(len(one), len(other))
    return next((n for n in range(shortest) if one[n] != other[n]), shortest)


class TextFile(Struct, frozen=True):
    text: str
    encoding: Encoding = Encoding()
    has_unknown_encoding: bool = False

    @classmethod
    def decode(cls, data: bytes) -> "TextFile":
        encoding = sniff(data)
        if encoding is None:
            raise ToolError("it is a binary file")
        try:
            text = data[len(encoding.mark) :].decode(encoding.codec, encoding.errors)
        except UnicodeError:
            raise ToolError(f"it is not valid {encoding.codec}") from None
        return cls(text, encoding, encoding.codec == "utf-8" and _NOT_UTF8.search(text) is not None)

    def encode(self, text: str) -> bytes:
        """Encode `text` in this file's encoding, after its byte order mark."""
        return self.encoding.mark + text.encode(self.encoding.codec, self.encoding.errors)

    def adopt(self, new: str, replaced: str) -> str:
        """Prepare `new` to replace a part of this file.

        In an unknown encoding, the start, the end and the whole lines that it shares with that part keep their bytes.
        """
        if new.isascii() or not self.has_unknown_encoding:
            return new
        shown = visible(replaced)
        head = _shared_start(shown, new)
        tail = _shared_start(shown[head:][::-1], new[head:][::-1])
        originals: dict[str, str] = {visible(line): line for line in _LINE.findall(replaced)}

        def original(line: re.Match[str]) -> str:
            if not line[0].isascii() and line[0] not in originals:
                raise ToolError(
                    "it is not UTF-8 but another encoding, such as Shift-JIS or Latin-1, so text that is not ASCII "
                    "cannot be added to it. Change only ASCII text with Edit, or use a command that names the encoding"
                )
            return originals.get(line[0], line[0])

        return replaced[:head] + _LINE.sub(original, new[head : len(new) - tail]) + replaced[len(replaced) - tail :]

    def rewrite(self, new: str) -> bytes:
        """Encode a whole new content with this file's line endings and encoding, which Read hides from the model."""
        if 0 < self.text.count("\r\n") == self.text.count("\n"):
            new = re.sub(r"\r?\n", "\r\n", new)
        return self.encode(self.adopt(new.removeprefix("\ufeff") if self.encoding.mark else new, self.text))
