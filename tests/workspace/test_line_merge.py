import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.workspace.line_merge import merge_lines


def text(letters):
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("base", "one", "other", "merged"),
    [
        ("abc", "Abc", "abC", "AbC"),
        ("abc", "Abc", "aBc", "ABc"),  # git calls this a conflict
        ("au", "auy", "a", "ay"),
        ("abc", "aXbc", "aXBc", None),  # both may have added the same line
        ("abcd", "aXbcd", "aXbcD", "aXbcD"),
        ("abc", "aBc", "aXc", None),
        ("ab", "aXYb", "aXb", None),
        ("abcd", "ad", "abXcd", None),
    ],
)
def test_edits_merge_unless_they_overlap(base, one, other, merged):
    assert merge_lines(*map(text, (base, one, other))) == (merged and text(merged))
    assert merge_lines(*map(text, (base, other, one))) == (merged and text(merged))


def test_lines_are_never_run_together_and_binary_files_are_not_merged():
    assert merge_lines(b"a\nb\n", b"a\nB", b"a\nb\nc\n") is None
    assert merge_lines(b"a\n\0\nb\n", b"A\n\0\nb\n", b"a\n\0\nB\n") is None


@given(st.lists(st.sampled_from(["keep", "one", "other"]), max_size=30))
def test_changes_to_different_lines_are_all_kept(owners):
    def version(*sides):
        return text(f"{owner if owner in sides else 'line'} {number}" for number, owner in enumerate(owners))

    assert merge_lines(version(), version("one"), version("other")) == version("one", "other")
