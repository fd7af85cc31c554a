"""What a commit holds of one file, given the steps of the working file and the versions that git has had."""

import contextlib

import pytest

from moorage.features.landing.blobs import GitBlob, OverlapError
from moorage.features.landing.replay import FileStep, replay
from tests.features.landing.trial import Trial

REFUSED = "refused"


def blob(word):
    """Each letter is a line. A dash is no file, and a star makes the file executable."""
    data = "".join(f"{letter}\n" for letter in word.rstrip("*")).encode()
    return None if word == "-" else GitBlob(0o100755 if word.endswith("*") else 0o100644, data)


@pytest.mark.parametrize(
    ("steps", "commits", "result"),
    [
        ("aub >Aub", "ab", "Ab"),  # the session makes the steps with an arrow, and u is the user's line
        ("aub >Aub >AuB", "ab Ab", "AB"),
        ("aub >Aub >Xub", "ab Ab", "Xb"),
        ("aub >Aub", "ab Ab", "Ab"),
        ("aub >ab >aB", "ab", "aB"),
        ("aub >aUb", "ab", REFUSED),
        ("auvwb >aXb >aXbY", "ab", REFUSED),  # the last step alone would apply
        ("aubcd >abcdu", "abcd", REFUSED),  # the session moved the user's line
        ("axuxb >axYuxb", "axxb", "axYxb"),
        ("axxb axxxb >axYxxb", "axxb", REFUSED),  # the user's x may be on either side of the Y
        # The session takes back what was committed.
        ("aub >Aub >aub", "ab Ab", "ab"),
        ("aub >Aub >aub >Aub", "ab Ab ab", "Ab"),
        ("axbcdu >axbcxdu >axbcdu", "axbcd axbcxd", "axbcd"),
        ("aub >- >aub", "ab -", "ab"),
        ("- >ab >-", "- ab", "-"),
        # The session stashes the user's edits, and brings them back.
        ("aub >ab >aub", "ab", "ab"),
        ("aub >Aub >ab >Aub", "ab", "Ab"),
        ("aub >ab >aB >auB", "ab aB", "aB"),
        ("aubc >abc abcv >aubcv", "abc", "abc"),
        ("a >ab >a", "ab", "ab"),
        ("ab* >ab >Ab >Ab*", "ab", "Ab"),
        ("aub >aUb aUbv >ab >aUbv", "ab", REFUSED),
        # The user discards or rewrites the session's changes.
        ("abc >AbC abCu", "abc", "abC"),
        ("abc >Abc uabc", "abc", "abc"),
        ("abcd >AbcD abcD >XbcD", "abcd", "XbcD"),
        ("abc >aXbc aYbc", "abc", "aXbc"),
        ("abc >Abc Ubc >UbC", "abc", "AbC"),
        ("abc >- au", "abc", "abc"),
        ("\0bc >\0BC \0BcU", "\0bc", "\0BC"),  # a binary file is never put together from parts
        # The user commits.
        ("aub >Aub >AUb", "ab Aub", "AUb"),
        ("aub >aUb >aUB", "ab aUb", "aUB"),
        ("aubcv >AubcV", "abc abcv", "AbcV"),
        ("abcd >Abcd XbcU", "abcd Xbcd", "Xbcd"),
        ("abcd >AbcD XbcD", "abcd Xbcd", "XbcD"),
        ("- >abc >abcd", "- ab", "abcd"),
        ("abcdefv >Abcdefv >abcdefv", "abcdef Abcdefu", "abcdefu"),
    ],
)
def test_a_commit_has_the_sessions_steps_alone(steps, commits, result):
    steps = [FileStep(blob(word.lstrip(">")), word.startswith(">")) for word in steps.split()]
    with pytest.raises(OverlapError) if result == REFUSED else contextlib.nullcontext():
        assert replay(steps, list(map(blob, commits.split()))) == blob(result)


@pytest.mark.parametrize(
    ("user", "then"),
    [
        *(("absent", then) for then in (Trial.revert, Trial.commit_some_of_the_sessions)),
        *(
            (user, then)
            for user in ("apart", "among")
            for then in (Trial.work, Trial.revert, Trial.stash_and_pop, Trial.commit_some_of_mine)
        ),
    ],
)
def test_among_repeated_lines_a_commit_is_exact_or_is_refused(user, then):
    refused = []
    for seed in range(20):
        trial = Trial(seed, user)
        try:
            for action in (Trial.work, then):
                action(trial)
                made, right = trial.commit()
                assert made == right, seed
        except OverlapError:
            refused.append(seed)
    assert len(refused) <= (10 if user == "among" else 0)
