import codecs
import os

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import steps
from tests.workspace.test_replacement import CASES


def edit(rig, old, new, path="f", **more):
    return rig.use("Edit", {"path": path, "old_string": old, "new_string": new, **more})


@pytest.mark.parametrize("case", ["mixed", "utf-16", "a latin-1 line itself"])
def test_an_edit_changes_its_span_and_no_other_byte(rig, case):
    before, old, new, after = CASES[case]
    file = rig.file("f", before)
    assert edit(rig, old, new).status == "ok"
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("content", "old", "says"),
    [
        ("def f():\n    return 1\n", "def f():\n    return 2", "2\t    return 1"),
        ("a", "", "is empty"),
        ("a\0b", "a", "binary"),
    ],
)
def test_an_edit_that_cannot_be_placed_fails_and_says_where(rig, content, old, says):
    file = rig.file("f", content)
    result = edit(rig, old, "new")
    assert (result.status, file.read_text()) == ("error", content)
    assert says in result.text


def test_replace_all_replaces_each_place_with_its_own_line_ending(rig):
    file = rig.file("f", b"x\r\ny\nx\n")
    assert "2 places" in edit(rig, "x", "1\n2", replace_all=True).text
    assert file.read_bytes() == b"1\r\n2\r\ny\n1\n2\n"


@pytest.mark.parametrize("tool", ["Edit", "Write"])
def test_the_mode_and_links_of_a_file_are_kept(rig, tool):
    file = rig.file("real", "old")
    file.chmod(0o751)
    rig.file("soft").symlink_to("real")
    rig.file("hard").hardlink_to(file)
    arguments = {"content": "new"} if tool == "Write" else {"old_string": "old", "new_string": "new"}
    rig.turn(steps(Call("Read", {"path": "real"}), Call(tool, {"path": "soft", **arguments}), "Done."))
    assert (rig.file("hard").read_text(), rig.file("soft").is_symlink()) == ("new", True)
    assert file.stat().st_mode & 0o777 == 0o751


def test_write_makes_folders_and_keeps_an_existing_file_s_conventions(rig):
    assert rig.use("Write", {"path": "a/b/c", "content": "1\n2\n"}).diff.endswith("@@ -0,0 +1,2 @@\n+1\n+2\n")
    assert rig.file("a/b/c").read_bytes() == b"1\n2\n"
    rig.file("f", codecs.BOM_UTF8 + b"a long first line\r\n")
    rig.turn(steps(Call("Read", {"path": "f"}), Call("Write", {"path": "f", "content": "b\n"}), "Done."))
    assert rig.file("f").read_bytes() == codecs.BOM_UTF8 + b"b\r\n"
    assert "unchanged. Its CRLF" in rig.use("Write", {"path": "f", "content": "b\n"}).text


@pytest.mark.parametrize("path", [".", "pipe", "f/under", "nul\0", "loop", "x" * 5000])
@pytest.mark.parametrize("tool", ["Read", "Write"])
def test_what_is_not_a_regular_file_is_an_error_and_never_a_hang(rig, tool, path):
    rig.file("f", "")
    rig.file("loop").symlink_to("loop")
    os.mkfifo(rig.file("pipe"))
    result = rig.use(tool, {"path": path} | ({"content": "x"} if tool == "Write" else {}))
    assert result.status == "error"
    assert "fault in Moorage" not in result.text


def test_a_five_megabyte_line_can_be_edited(rig):
    file = rig.file("f", "a" * 2_500_000 + "needle" + "b" * 2_500_000)
    result = edit(rig, "needle", "pin")
    assert file.read_text() == "a" * 2_500_000 + "pin" + "b" * 2_500_000
    assert len(result.text + result.diff) < 250_000


def test_edits_of_one_file_from_many_sessions_at_once_all_land(rig):
    file = rig.file("real", "".join(f"<{n}>\n" for n in range(10)))

    def script(request):
        n = request.prompts[0]
        change = Call("Edit", {"path": f"link{n}", "old_string": f"<{n}>", "new_string": f"[{n}]"})
        return "Done." if request.results else Reply(calls=[change])

    rig.model.play(script)
    for n in range(10):
        rig.file(f"link{n}").symlink_to("real")
    for session in [rig.start(text=str(n)) for n in range(10)]:
        rig.wait(session)
    assert file.read_text() == "".join(f"[{n}]\n" for n in range(10))


@pytest.mark.parametrize("change", ["content", "target"])
def test_what_a_person_does_while_the_approval_is_open_is_never_overwritten(rig, change):
    file, other = rig.file("f", "old\n"), rig.file("other", "old\n")
    rig.start(steps(Call("Edit", {"path": "f", "old_string": "old", "new_string": "new"}), "Done."), mode="ask")
    asked = rig.asked()
    assert asked.detail == "--- f\n+++ f\n@@ -1,1 +1,1 @@\n-old\n+new\n"
    if change == "content":
        file.write_text("old\nmine\n")
    else:
        file.unlink()
        file.symlink_to(other)
    rig.answer(asked)
    rig.wait()
    assert file.read_text() == ("old\nmine\n" if change == "content" else "old\n")
    assert "changed while the approval was open" in rig.events(p.ToolFinished)[0].text


def test_format_json_changes_the_layout_and_none_of_the_data(rig):
    file = rig.file("f", '{"b":[1.10,1e400,12345678901234567890123],"a":{},"b":"é\\ud800"}')
    rig.use("FormatJson", {"path": "f", "sort_keys": True})
    numbers = "    1.10,\n    1e400,\n    12345678901234567890123\n"
    assert file.read_text() == f'{{\n  "a": {{}},\n  "b": [\n{numbers}  ],\n  "b": "\\u00e9\\ud800"\n}}\n'


@pytest.mark.parametrize(("content", "says"), [('{\n"a": }', "line 2"), ("[NaN]", "NaN"), ("[" * 9999, "deep")])
def test_format_json_leaves_a_broken_file_alone(rig, content, says):
    file = rig.file("f", content)
    assert says in rig.use("FormatJson", {"path": "f"}).text
    assert file.read_text() == content
