from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.workspace.line_merge import apply_edits, line_distance, merge_lines, shortest_diffs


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
        ("axxb", "axxxb", "axYxb", None),  # the new x may be on either side of the Y
        ("a_u_b", "a_u_s_b", "a_b", "a_s_b"),  # each edit can slide, but the result is the same
        ("a_b", "a_u_b", "a_u_bX", "a_u_bX"),
    ],
)
def test_edits_merge_unless_they_overlap(base, one, other, merged):
    assert merge_lines(*map(text, (base, one, other))) == (merged and text(merged))
    assert merge_lines(*map(text, (base, other, one))) == (merged and text(merged))


def test_lines_are_never_run_together_and_binary_files_are_not_merged():
    assert merge_lines(b"a\nb\n", b"a\nB", b"a\nb\nc\n") is None
    assert merge_lines(b"a\n\0\nb\n", b"A\n\0\nb\n", b"a\n\0\nB\n") is None


@given(st.text("abc", max_size=12), st.text("abcd", max_size=12))
def test_each_diff_leads_to_the_new_text_and_none_is_shorter(old, new):
    @cache
    def shortest(a, b):
        if not (a and b):
            return len(a + b)
        return shortest(a[1:], b[1:]) if a[0] == b[0] else 1 + min(shortest(a[1:], b), shortest(a, b[1:]))

    for diff in shortest_diffs(text(old), text(new)):
        assert apply_edits(text(old), diff) == text(new)
        assert sum(edit.size for edit in diff) == line_distance(text(old), text(new)) == shortest(old, new)


@given(st.lists(st.sampled_from(["keep", "one", "other"]), max_size=30))
def test_changes_to_different_lines_are_all_kept(owners):
    def version(*sides):
        return text(f"{owner if owner in sides else 'line'} {number}" for number, owner in enumerate(owners))

    assert merge_lines(version(), version("one"), version("other")) == version("one", "other")
