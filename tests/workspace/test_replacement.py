import codecs

import pytest

from moorage.workspace.errors import ToolError
from moorage.workspace.replacement import replace_text
from moorage.workspace.textfile import TextFile


def utf16(text, order="le"):
    return ("\ufeff" + text).encode(f"utf-16-{order}")


CASES = {
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\ny", b"a\r\nx\r\ny\r\nc\r\n"),
    "crlf, one line to two": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "crlf in the arguments": (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
    "mixed": (b"a\nb\r\nc\r\nd\n", "b\nc", "b\nx\nc", b"a\nb\r\nx\r\nc\r\nd\n"),
    "mixed inside the span": (b"a\nb\r\nc\n", "a\nb\nc", "a\nb\nC", b"a\nb\r\nC\n"),
    "leading newline on crlf": (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
    "bom": (codecs.BOM_UTF8 + b"a\n", "a", "é", codecs.BOM_UTF8 + "é\n".encode()),
    "utf-16": (utf16("a\r\nb\r\n"), "a\nb", "é\n😀", utf16("é\r\n😀\r\n")),
    "utf-16, big-endian": (utf16("a\n", "be"), "a", "b", utf16("b\n", "be")),
    "a latin-1 byte far away": (b"caf\xe9\n\nx = 1\n", "x = 1", "x = 2", b"caf\xe9\n\nx = 2\n"),
    "a latin-1 line itself": (b"caf\xe9\n", "café", "le café", b"le caf\xe9\n"),
    "no final newline": (b"a\nb", "a", "x", b"x\nb"),
    "other line breaks": ("a\x0cb\u2028c\n".encode(), "c", "d", "a\x0cb\u2028d\n".encode()),
    "backslashes": (b"a\n", "a", r"\1\g<0>$&", rb"\1\g<0>$&" + b"\n"),
    "loose: trailing space": (b"x\na  \nb\t\ny \n", "a\nb\n", "c\n", b"x\nc\ny \n"),
    "loose: indentation": (b"if a:\n\tb\n\tc\n", "    b\n    c", "    b\n    d", b"if a:\n\tb\n\td\n"),
    "loose: a deeper level": (b"\tif a:\n", "    if a:", "    if a:\n        b", b"\tif a:\n\t\tb\n"),
    "loose: on crlf": (b"  a\r\n  b\r\nz\r\n", "a\nb", "a\nc", b"  a\r\n  c\r\nz\r\n"),
}


@pytest.mark.parametrize(("before", "old", "new", "after"), CASES.values(), ids=CASES)
def test_a_replacement_changes_its_span_and_no_other_byte(before, old, new, after):
    assert replace_text(TextFile.decode(before), old, new, everywhere=False) == (after, 1)


@pytest.mark.parametrize(
    ("content", "old", "says"),
    [
        ("x\ny\nx\n", "x", "matches 2 places (lines 1, 3)"),
        ("aaa", "aa", "matches 2 places"),
        (" a\n b\nz\n  a\n  b\n", "a\nb", "lines 1, 4"),
        ("def f():\n    return 1\n", "def f():\n    return 2", "2\t    return 1"),
        ("a\n  b\n", "a \nb", "indentation"),
        ("def f():\n    x\n    y\n", "x \n    y", "indentation"),
        ("a", "", "is empty"),
        ("a\0b", "a", "binary"),
    ],
)
def test_a_replacement_that_cannot_be_placed_says_where(content, old, says):
    with pytest.raises(ToolError) as refused:
        replace_text(TextFile.decode(content.encode()), old, "new", everywhere=False)
    assert says in str(refused.value)
