import pytest

from moorage.config.loader import decode_text
from moorage.workspace.errors import ToolError
from moorage.workspace.front_matter import split_front_matter


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("Use when: tests fail", "Use when: tests fail"),
        ("[a] [b]", "[a] [b]"),
        (">-\n  Folded\n  text: here", "Folded text: here"),
        ("|\n  One\n  # two", "One\n# two"),
        (">\nnot indented", "not indented"),
        ("begins here\n  and goes on: there", "begins here and goes on: there"),
        ('"Quoted: \\"twice\\""', 'Quoted: "twice"'),
        ('"Half" quoted', '"Half" quoted'),
        ("Fixes issue #4", "Fixes issue #4"),
        ("[Read, Grep]", ["Read", "Grep"]),
        ("\n- Read\n- Grep", ["Read", "Grep"]),
        ("\n\tshort: 1", {"short": "1"}),
        ("True # why not", True),
        ("Read # never Bash", "Read"),
        ("# these alone\n- Read # never Bash", ["Read"]),
        ("# to do", ""),
        ("2024", "2024"),
        ("[&a [x], *a]", "[&a [x], *a]"),
        pytest.param("[" * 9000, "[" * 9000, id="deep"),
        ("", ""),
    ],
)
def test_a_value_is_read_as_its_writer_meant_it(written, value):
    assert split_front_matter(f"---\nkey: {written}\nnext: 1\n---\nBody") == ({"key": value, "next": "1"}, "Body")


def test_a_hash_in_prose_is_text():
    assert split_front_matter("---\ndescription: Posts to #ops\n---")[0] == {"description": "Posts to #ops"}


def test_a_bom_crlf_blank_lines_and_letter_case_make_no_difference():
    text = "\ufeff\r\n--- \r\n# note\r\n\r\nArgument_Hint : x \r\n---\r\n\r\nOne\r\n---\r\nTwo\r\n"
    assert split_front_matter(text) == ({"argument-hint": "x"}, "One\n---\nTwo")
    assert split_front_matter("Only a body\n") == ({}, "Only a body")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("---\nname: x\nBody", "never ends"),
        ("---\n- a\n---\n", "key: value"),
        (f"---\na: {'x' * 40000}\n---", "longer"),
    ],
    ids=["open", "list", "long"],
)
def test_broken_front_matter_says_what_is_wrong(text, cause):
    with pytest.raises(ToolError, match=cause):
        split_front_matter(text)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_blank_lines_are_kept_with_any_line_ending(ending):
    text = "---\nname: x\n---\nOne\n\n\nTwo\n".replace("\n", ending)
    for given in (text, decode_text(text.encode())):
        assert split_front_matter(given) == ({"name": "x"}, "One\n\n\nTwo")


def test_comments_may_come_before_the_front_matter():
    text = "<!-- A licence,\nin two lines. -->\n<!-- lint: off -->\n---\ntools: Read\n---\nBody"
    assert split_front_matter(text) == ({"tools": "Read"}, "Body")
    plain = "<!-- a -->\nBody <!-- b -->\n---\nMore"
    assert split_front_matter(plain) == ({}, plain)


def test_a_key_that_is_indented_by_mistake_does_not_join_the_names_above_it():
    text = "---\ntools: Read, Grep\n  disallowedTools: Bash\ndescription: Reviews\n  note: slowly\n---\n"
    expected = {"tools": "Read, Grep", "disallowedtools": "Bash", "description": "Reviews note: slowly"}
    assert split_front_matter(text)[0] == expected


def test_a_key_that_is_written_with_spaces_joins_neither_names_nor_prose():
    text = "---\ntools: Read\nNever use: Bash\ndescription: Reviews.\nUse when: asked\nDisallowed Tools: Edit\n---\n"
    assert split_front_matter(text)[0] == {
        "tools": "Read",
        "never-use": "Bash",
        "description": "Reviews. Use when: asked",
        "disallowed-tools": "Edit",
    }
