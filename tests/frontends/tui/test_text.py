from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.frontends.tui.text.code import diff_counts, diff_lines, output_rows
from moorage.frontends.tui.text.lines import cells, prose, row
from moorage.frontends.tui.text.markdown import MarkdownRenderer
from moorage.frontends.tui.text.palette import Palette

DOCUMENT = """# Title

Some *words*, `code`, Vec<T> and [a link](https://example.com/x).

1. one
   - inner

2. two

```make
all:
\techo 'a long line that has to be wrapped'
```

| Name | N |
|---|--:|
| 満潮 | 12 |

> quoted
"""
PIECES = [
    "word",
    " ",
    "\n",
    "\n\n",
    "満潮",
    "👩‍👩‍👧",
    "é",
    "\t",
    "\x1b[2J",
    "- ",
    "1. ",
    "> ",
    "```",
    "|",
    "**",
    "&#x202e;",
]
texts = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


def shown(lines):
    return [line.text.rstrip() for line in lines]


def test_markdown_is_laid_out_and_loses_nothing():
    assert shown(MarkdownRenderer().lines(DOCUMENT, 36)) == [
        *("Title", "", "Some words, code, Vec<T> and a link", "(https://example.com/x).", ""),
        *("1. one", "", "   - inner", "", "2. two", ""),
        *(" all:", " \techo 'a long line that has to", " be wrapped'", ""),
        *("Name   N", "────  ──", "満潮  12", "", "│ quoted"),
    ]


def test_a_reply_that_was_streamed_ends_as_one_that_came_whole():
    streamed = MarkdownRenderer()
    for end in range(len(DOCUMENT)):
        streamed.lines(DOCUMENT[:end], 36, is_growing=True)
    assert streamed.lines(DOCUMENT, 36) == MarkdownRenderer().lines(DOCUMENT, 36)


def test_what_nests_too_deeply_is_shown_as_it_was_written():
    source = "".join(f"{'  ' * depth}- level {depth}\n" for depth in range(15)) + "\nThe end."
    assert shown(MarkdownRenderer().lines(source, 80)) == source.split("\n")


def test_a_table_that_is_too_wide_becomes_a_list():
    table = "| Alphabet | Betelgeuse | Gamma rays |\n|-|-|-|\n| 1 | 2 | 3 |"
    assert shown(MarkdownRenderer().lines(table, 20))[:3] == ["Alphabet: 1", "Betelgeuse: 2", "Gamma rays: 3"]


@settings(max_examples=60)
@given(texts, st.integers(4, 30))
def test_wrapped_text_fits_and_joins_up_again(text, width):
    lines = prose(text, width)
    assert all(cells(line.text) <= width for line in [*lines, row([(text, "")], width, [("x", "")])])
    joined = "".join(line.joint + line.text for line in lines)[1:]
    assert [line.rstrip(" ") for line in joined.split("\n")] == [
        line.rstrip(" ") for line in text.replace("\x1b", "\\x1b").split("\n")
    ]


@settings(max_examples=60)
@given(texts, st.integers(1, 30))
def test_no_markdown_yields_a_control_character(text, width):
    assert not {"\x1b", "\n", "\u202e"} & set("".join(line.text for line in MarkdownRenderer().lines(text, width)))


def test_a_diff_is_numbered_and_a_removed_comment_is_no_header():
    patch = "--- q.sql\n+++ q.sql\n@@ -9,2 +9,2 @@\n--- note\n+++ note\n same\n"
    assert shown(diff_lines(patch, 40)) == [" 9 - -- note", " 9 + ++ note", "10   same"]
    assert [text for text, _ in diff_counts(patch)] == [" +1", " -1"]


def test_a_diff_of_several_files_names_each_and_says_which_is_deleted():
    patch = "--- a\n+++ a\n@@ -1,1 +1,1 @@\n-x\n+y\n--- b\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-z\n"
    assert shown(diff_lines(patch, 40)) == ["a", "1 - x", "1 + y", "", "b", "The file is deleted.", "1 - z"]


def test_output_shows_the_last_state_of_a_progress_bar_without_its_colours():
    assert output_rows("10%\r50%\r\x1b[32m100%\x1b[0m\r\ndone\n") == ["100%", "done"]


def test_colours_suit_the_background_and_the_terminal():
    dark, light = (Palette(background).style("muted added") for background in ((0, 0, 0), (255, 255, 255)))
    assert sum(dark.bgcolor.triplet) < sum(light.color.triplet) < sum(dark.color.triplet) < sum(light.bgcolor.triplet)
    assert Palette(None).style("accent band").bgcolor.is_default
    assert Palette((0, 0, 0), colours=256).style("added").bgcolor.number == 22
    assert Palette((0, 0, 0), colours=0).style("accent added").color.is_default
