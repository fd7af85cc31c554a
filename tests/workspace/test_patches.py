import pytest

from moorage.workspace.errors import ToolError
from moorage.workspace.nearest import nearest_lines
from moorage.workspace.patches import apply_hunks, parse_patch
from moorage.workspace.textfile import TextFile


def patch(*sections):
    return "\n".join(["*** Begin Patch", *sections, "*** End Patch"])


def updated(content, hunks):
    (section,) = parse_patch(patch("*** Update File: f", hunks))
    return apply_hunks(TextFile.decode(content), section.hunks, may_quote=True)


@pytest.mark.parametrize(
    ("before", "hunks", "after"),
    [
        (b"a\nb", "-a\n+x", b"x\nb\n"),
        (b"a\r\nb\r\nc\r\n", " a\n-b\n+x\n+y", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"\xef\xbb\xbfa\nb\n", "-a\n+x", b"\xef\xbb\xbfx\nb\n"),
        ("a\nb\n".encode("utf-16"), " a\n-b\n+é", "a\né\n".encode("utf-16")),
        (b"caf\xe9\nb\n", " café\n-b\n+x", b"caf\xe9\nx\n"),
        ("  isn\u2019t  \nb\n".encode(), " isn't\n-b\n+x", "  isn\u2019t  \nx\n".encode()),
        (b" a\na\n", "-a\n+x", b" a\nx\n"),
        (b"a\nb\na\n", "-a\n+x\n*** End of File", b"a\nb\nx\n"),
        (b"a\nb\nc\nb\n", "@@ a\n@@ c\n-b\n+x", b"a\nb\nc\nx\n"),
        (b"a\nb\n", "@@ -1,2 +1,2 @@\n-a\n+x\n\n@@\n+z\n@@\n-b\n+y\n", b"x\ny\nz\n"),
        (b"*** Add File: g\nb\n", " *** Add File: g\n-b", b"*** Add File: g\n"),
    ],
)
def test_hunks_change_their_lines_and_keep_the_file_s_conventions(before, hunks, after):
    assert updated(before, hunks) == after


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("*** Begin Patch\n*** Add File: f\n+cut off", "must begin with"),
        (patch(), "from 1 to 200 file sections"),
        (patch("--- a/f"), "`--- a/f` in place of a line such as"),
        (patch("*** Update File: f"), "from 1 to 1,000 hunks"),
        (patch("*** Update File: f", "-a", "b"), "`b` in place of a line that begins with a space"),
        (patch("*** Add File: f", "a"), "begins with \\+"),
        (patch("*** Delete File: f", "-a"), "a deletion has no lines"),
        (patch("*** Add File: f") + "\n" + patch("*** Add File: g"), "`\\*\\*\\* End Patch` in place of"),
    ],
)
def test_a_malformed_patch_is_refused_with_its_cause(text, cause):
    with pytest.raises(ToolError, match=cause):
        parse_patch(text)


def test_a_patch_may_have_crlf_and_a_here_document_s_wrapping():
    (section,) = parse_patch(f"<<'EOF'\n{patch('*** Add File: a b ', '+x', '', '+y', '')}\nEOF\n".replace("\n", "\r\n"))
    assert (section.path, section.content) == ("a b", "x\n\ny\n")


def test_a_hunk_that_is_out_of_order_or_nearly_right_says_so():
    with pytest.raises(ToolError, match=r"hunk 2 was not found below line 2\. Hunks must come in the file's order"):
        updated(b"a\nb\n", "-b\n@@\n-a")
    with pytest.raises(ToolError, match="nearest lines are:\n2\t    return total \\+ 1\n"):
        updated(b"def f():\n    return total + 1\n", "-    return total - 1")


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [
        (["isn't"], "2\tprint('it isn\u2019t so')"),
        (["def mian():"], "3\tdef main():"),
        (["def main():", "    run(fast=False)"], "3\tdef main():\n4\t    run(fast=True)"),
        (["zzzz qqqq"], ""),
    ],
)
def test_the_nearest_lines_are_found(wanted, shown):
    lines = ["import os", "print('it isn\u2019t so')", "def main():", "    run(fast=True)"]
    assert nearest_lines(lines, wanted) == (shown and f" The nearest lines are:\n{shown}\n")
