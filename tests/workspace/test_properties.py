import subprocess

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from moorage.workspace.diffs import unified_diff
from moorage.workspace.files import is_torn
from moorage.workspace.replacement import replace_text
from moorage.workspace.textfile import TextFile

surroundings = st.binary(max_size=60).map(lambda data: data.replace(b"\0", b"\r\n"))
lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n"]), max_size=30).map("".join)


@given(surroundings, surroundings)
def test_the_bytes_around_an_edit_are_kept_whatever_they_are(before, after):
    assume(b"OLD" not in before + after)
    edited, _ = replace_text(TextFile.decode(b"." + before + b"<OLD>" + after), "<OLD>", "<NEW>", everywhere=False)
    assert edited == b"." + before + b"<NEW>" + after


@given(st.binary(max_size=40), st.binary(max_size=40), st.integers(0, 2000))
def test_a_write_cut_at_any_byte_is_recognised(before, after, cut):
    before, after = before * 40, after * 40
    written = after[:cut]
    assert is_torn(written + before[len(written) :], before, after)


def test_someone_else_s_change_is_not_taken_for_a_torn_write():
    before, after = b"one\ntwo\nthree\n", b"one\n2\nthree\n"
    assert not any(is_torn(found, before, after) for found in (b"", b"one\n", before + b"four\n", before.upper()))


@settings(max_examples=40)
@given(lines, lines, st.sampled_from(["", "end"]))
def test_git_applies_our_diff_to_the_same_result(tmp_path_factory, before, after, last):
    assume(before != after + last)
    file = tmp_path_factory.mktemp("diff") / "f"
    file.write_text(before)
    patch = unified_diff("f", before, after + last)
    subprocess.run(["git", "apply", "-p0", "--unidiff-zero"], input=patch, text=True, cwd=file.parent, check=True)
    assert file.read_text() == after + last
