"""A file in an encoding that is not known takes ASCII changes, and no others."""

import pytest

from moorage.workspace.errors import ToolError
from moorage.workspace.replacement import replace_text
from moorage.workspace.textfile import TextFile, visible


@pytest.mark.parametrize(("codec", "word"), [("shift_jis", "設定"), ("latin-1", "café"), ("iso2022_jp", "設定")])
def test_text_that_is_not_ascii_is_refused(codec, word):
    file = TextFile.decode(f"# {word}\nx = 1\n".encode(codec))
    with pytest.raises(ToolError, match="not UTF-8"):
        replace_text(file, "x = 1", "x = 'é'", everywhere=False)


@pytest.mark.parametrize(("codec", "word"), [("shift_jis", "設定"), ("latin-1", "café"), ("euc_kr", "설정")])
def test_text_that_is_copied_unchanged_keeps_its_bytes(codec, word):
    text = f"{word} = 1\r\n# {word}\r\nx = 1 # {word}\r\n"
    file, wanted = TextFile.decode(text.encode(codec)), text.replace("1", "22").encode(codec)
    shown = visible(file.text).replace("\r\n", "\n")
    assert replace_text(file, shown, shown.replace("1", "22"), everywhere=False)[0] == wanted
    assert file.rewrite(shown.replace("1", "22")) == wanted
