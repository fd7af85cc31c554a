"""Text files as the model sees them, and the way back to the same bytes.

A file is decoded without loss: bytes that are not UTF-8 become surrogate escapes, and are written back
as they were. The model sees those as the Windows-1252 characters that they most likely are.
"""

import codecs
import re

from msgspec import Struct

from moorage.workspace.errors import Problem

SNIFF_BYTES = 8192

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LEGACY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(0x80, 0x100)}
_FROM_LEGACY = {ord(character): escape for escape, character in _LEGACY.items()}
_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_REAL_NON_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


class Encoding(Struct, frozen=True):
    mark: bytes = b""
    codec: str = "utf-8"

    @property
    def errors(self) -> str:
        return "surrogateescape" if self.codec == "utf-8" else "surrogatepass"


def sniff(start: bytes) -> Encoding | None:
    """None if these first bytes are not those of a text file."""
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
    """The same number of characters, with no surrogates."""
    return text if text.isascii() else _SURROGATE.sub(lambda found: _LEGACY.get(ord(found[0]), "\ufffd"), text)


class TextFile(Struct, frozen=True):
    text: str
    encoding: Encoding = Encoding()

    @classmethod
    def decode(cls, data: bytes) -> "TextFile":
        encoding = sniff(data)
        if encoding is None:
            raise Problem("it is a binary file")
        try:
            return cls(data[len(encoding.mark) :].decode(encoding.codec, encoding.errors), encoding)
        except UnicodeError:
            raise Problem(f"it is not valid {encoding.codec}") from None

    def encode(self, text: str) -> bytes:
        """`text` in this file's encoding, behind its byte order mark."""
        return self.encoding.mark + text.encode(self.encoding.codec, self.encoding.errors)

    def adopt(self, new: str) -> str:
        """New text for a file in a legacy encoding takes that encoding, if it can."""
        if new.isascii() or self.encoding != Encoding() or not _ESCAPED_BYTE.search(self.text):
            return new
        legacy = new.translate(_FROM_LEGACY)
        return new if _REAL_NON_ASCII.search(self.text) or _REAL_NON_ASCII.search(legacy) else legacy

    def rewrite(self, new: str) -> bytes:
        """A whole new content in this file's conventions. Read hides them, so the model cannot keep them itself."""
        if 0 < self.text.count("\r\n") == self.text.count("\n"):
            new = re.sub(r"\r?\n", "\r\n", new)
        return self.encode(self.adopt(new.removeprefix("\ufeff") if self.encoding.mark else new))
