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
        ("\x1b\x1b[15~\x1b\x1bOP\x1b\x1b[1;2D\x1b\x1b[3;5~", ["alt+f5", "alt+f1", "alt+shift+left", "alt+ctrl+delete"]),
        ("\x1bж\x1bé", ["alt+ж", "alt+é"]),
        ("\x1bb\x1b[D\x1bOP", ["ctrl+left", "left", "f1"]),
    ],
)
def test_a_key_with_a_modifier_is_one_key_and_never_esc(sent, keys):
    assert heard(sent) == keys


def test_the_terminals_late_answers_are_not_typed():
    assert heard("\x1b]11;rgb:1c1c/1e1e/2424\x1b\\\x1b[?62;4c", "a") == ["a"]


@pytest.mark.parametrize("text", ["one\rtwo", "log: \x1b[31mFAIL\x1b[0m\r!make clean\r\x1b(B" + "." * 40, "ends\x1b"])
def test_a_paste_is_one_text_whatever_it_holds_and_wherever_a_read_ends(text):
    sent = f"a\x1b[200~{text}\x1b[201~b"
    for cut in range(1, len(sent)):
        assert heard(sent[:cut], sent[cut:], "\x1b\r") == ["a", text, "b", "alt+enter"]
    assert heard(*sent) == ["a", text, "b"]
