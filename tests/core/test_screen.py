import pytest

from moorage.core.screen import MAX_SCROLLED_LINES, screen_text


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("", "10%\r\x1b[K\x1b[1;31mdone\x1b[0m 日本", "done 日本"),
        ("1\r\n2\r\n3\r\n4\r\n", "5\r\n6\r\n> ", "3\n4\n5\n6\n>"),
        ("$ less\r\n\x1b[?1049h\x1b[H", "a page", "a page"),
        ("$ less\r\n\x1b[?1049h\x1b[Ha page", "\x1b[?1049l$ ", "$ less\n$"),
        ("", "a\x1b[?6nb\x1b[1;2;3Hc\x1b[>4;2md", "abcd"),
    ],
)
def test_the_screen_is_shown_below_what_has_newly_scrolled_off(old, new, text):
    assert screen_text(old.encode(), new.encode(), (20, 3)) == text


def test_only_the_latest_scrolled_lines_are_kept():
    lines = screen_text(b"", b"x\r\n" * 1000, (20, 3)).splitlines()
    assert lines == ["[…]", *"x" * (MAX_SCROLLED_LINES + 2)]
