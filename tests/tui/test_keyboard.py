import pytest

from moorage.frontends.tui.keyboard import KeyParser


def heard(*reads):
    parser = KeyParser()
    return [getattr(event, "key", None) or event.text for data in reads for event in parser.feed(data)]


@pytest.mark.parametrize(
    ("sent", "keys"),
    [
        ("\x1b\x1b[D\x1b\x1bOA\x1b\x1b[3~", ["alt+left", "alt+up", "alt+delete"]),
        ("\x1b.\x1b.\x1b1\x1bdx", ["alt+full_stop", "alt+full_stop", "alt+1", "alt+d", "x"]),
        ("\x1b\r\x1b[27;2;13~\r", ["alt+enter", "shift+enter", "enter"]),
        ("\x1bb\x1b[D\x1bOP", ["ctrl+left", "left", "f1"]),
    ],
)
def test_a_key_with_a_modifier_is_one_key_and_never_esc(sent, keys):
    assert heard(sent) == keys


def test_the_terminals_late_answers_are_not_typed():
    assert heard("\x1b]11;rgb:1c1c/1e1e/2424\x1b\\\x1b[?62;4c", "a") == ["a"]


def test_a_paste_that_comes_in_several_reads_is_not_rewritten():
    assert heard("\x1b[200~one ", "two\x1b[201~\x1b.") == ["one two", "alt+full_stop"]
    assert "3u" not in heard("\x1b[200~one ", "\x1b(B" + "." * 40, "\x1b[201~")[-1]
