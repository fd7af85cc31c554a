import base64
import contextlib
import select
import signal
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.keeper.job import PAUSE_SECONDS, BackgroundCommand
from moorage.keeper.masker import Masker
from tests.rig import until

SECRET = "abcab-secret"
PIECES = st.lists(st.sampled_from(["a", "ab", "abc", "cab-", "secret", " ", SECRET, SECRET[:7], SECRET[7:]]))


def masked(pieces, *, pauses):
    masker = Masker([SECRET])
    shown = [masker.feed(piece.encode()) + (masker.release() if pauses else b"") for piece in pieces]
    return b"".join([*shown, masker.finish()]).decode()


@contextlib.contextmanager
def terminal(folder, script):
    where = {"cwd": str(folder), "outputPath": str(folder / "out"), "env": {}, "timeoutSeconds": 60}
    request = {"id": "one", "argv": ["/bin/sh", "-c", script], "masks": [SECRET], "job": {"terminal": [80, 24]}}
    job = BackgroundCommand(request | where, folder)
    try:
        yield job
    finally:
        job.signal(signal.SIGKILL)
        until(lambda: job.tick(0) and job.result)
        job.close_pipe()


def shown_after(job, output):
    """Let the job read this output, and return all that it has shown."""
    read = b""
    while not read.endswith(output):
        assert select.select([job.pipe], [], [], 30)[0]
        read += job.read()
    return base64.b64decode(job.recent(0)["data"])


@given(PIECES)
def test_however_the_output_is_cut_it_is_masked_as_a_whole_would_be(pieces):
    assert masked(pieces, pauses=False) == "".join(pieces).replace(SECRET, "[secret]")


@given(PIECES)
def test_a_terminal_shows_no_secret_and_loses_nothing_else(pieces):
    text, shown = "".join(pieces), masked(pieces, pauses=True)
    assert SECRET not in shown
    assert SECRET in text or shown == text


def test_a_terminal_echoes_at_once_a_letter_that_could_begin_a_secret(tmp_path):
    with terminal(tmp_path, "read line") as job:
        job.write(b"a")
        assert shown_after(job, b"a") == b"a"


@pytest.mark.parametrize(("cut", "pauses"), [(2, False), (8, False), (8, True)])
def test_a_terminal_shows_nothing_of_a_secret_that_arrives_in_two_parts(tmp_path, cut, pauses):
    script = f"stty -echo; printf 'key {SECRET[:cut]}'; read line; printf %s {SECRET[cut:]}.; read line"
    with terminal(tmp_path, script) as job:
        assert shown_after(job, SECRET[:cut].encode()) == b"key "
        if pauses:
            job.tick(time.monotonic() + PAUSE_SECONDS)
        job.write(b"\n")
        assert shown_after(job, b".") == b"key [secret]."


def test_a_terminal_shows_the_end_of_a_prompt_once_its_output_pauses(tmp_path):
    with terminal(tmp_path, "printf 'Press a'; read line") as job:
        assert shown_after(job, b"Press a") == b"Press "
        assert job.wake_at <= time.monotonic() + PAUSE_SECONDS
        job.tick(job.wake_at)
        assert shown_after(job, b"") == b"Press a"


def test_a_pause_shows_the_name_before_a_short_secret_and_none_of_its_value():
    masker = Masker(["PASSWORD=\0pw"])
    shown = [masker.feed(piece) + masker.release() for piece in (b"PASSWORD", b"=p", b"w")]
    assert shown == [b"PASSWORD", b"=", b"[secret]"]


@given(st.lists(st.sampled_from(["ab", "c", "abc", "-x", "-", "K=", "pw", "p"])))
def test_a_secret_that_begins_another_or_follows_a_name_is_masked_however_the_output_is_cut(pieces):
    masker = Masker(["abc", "abc-x", "K=\0pw"])
    shown = b"".join([*(masker.feed(piece.encode()) for piece in pieces), masker.finish()]).decode()
    assert shown == "".join(pieces).replace("abc-x", "abc").replace("abc", "[secret]").replace("K=pw", "K=[secret]")
