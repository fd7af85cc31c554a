from hypothesis import given
from hypothesis import strategies as st

from moorage.keeper.masker import Masker

SECRET = "abcab-secret"
PIECES = st.lists(st.sampled_from(["a", "ab", "abc", "cab-", "secret", " ", SECRET, SECRET[:7], SECRET[7:]]))


def masked(pieces, shown):
    masker = Masker([SECRET], shown)
    return b"".join([*(masker.feed(piece.encode()) for piece in pieces), masker.finish()]).decode()


@given(PIECES)
def test_however_the_output_is_cut_it_is_masked_as_a_whole_would_be(pieces):
    assert masked(pieces, 0) == "".join(pieces).replace(SECRET, "[secret]")


@given(PIECES)
def test_a_terminal_shows_no_secret_and_loses_nothing_else(pieces):
    text, shown = "".join(pieces), masked(pieces, 3)
    assert SECRET not in shown
    assert SECRET in text or shown == text


def test_a_terminal_echoes_a_letter_that_could_begin_a_secret():
    assert Masker([SECRET], 3).feed(b"> a") == b"> a"


@given(st.lists(st.sampled_from(["ab", "c", "abc", "-x", "-", "K=", "pw", "p"])))
def test_a_secret_that_begins_another_or_follows_a_name_is_masked_however_the_output_is_cut(pieces):
    masker = Masker(["abc", "abc-x", "K=\0pw"])
    shown = b"".join([*(masker.feed(piece.encode()) for piece in pieces), masker.finish()]).decode()
    assert shown == "".join(pieces).replace("abc-x", "abc").replace("abc", "[secret]").replace("K=pw", "K=[secret]")
