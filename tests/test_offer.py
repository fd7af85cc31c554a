from tests.offer import offered, pinned


def test_nothing_that_was_offered_is_taken_away_and_nothing_is_added_unawares():
    now = offered()
    assert sorted(pinned() - now) == [], "programs that were written against a release rely on these"
    assert sorted(now - pinned()) == [], "if these are meant to be public for ever, run `make docs`"
