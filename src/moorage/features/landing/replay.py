"""Works out what one file would hold without the user's uncommitted edits. It does no I/O.

It follows the working file through every step, beside the session's *own* version: what a commit would have held at
that moment. A step of the session changes both, and a step of anyone else changes only the working file. The walk goes
forward, so a later step never changes an earlier result, and an earlier commit is found again by its content.
"""

import contextlib
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from moorage.features.landing.blobs import (
    GitBlob,
    OverlapError,
    agreed,
    are_apart,
    detour,
    difference,
    distance,
    is_between,
    line_counts,
    merged,
)

MAX_PLACES_TRIED = 8  # for a commit that holds no version of the walk

_WORD = re.compile(rb"[\w\x80-\xff]")


class FileStep(NamedTuple):
    """The working file after a change, or None if it is gone. The first step is the file as the session found it."""

    working: GitBlob | None
    is_sessions: bool


class _Pair(NamedTuple):
    """The two differ by the user's uncommitted edits."""

    working: GitBlob | None
    own: GitBlob | None


class _State(NamedTuple):
    """`now` is None while the session's edits overlap the user's.

    `base` is the last pair that had all the user's edits. It stays behind if the session takes one out, as `git stash`
    does, so that the edit is still the user's when it comes back.
    """

    step: FileStep
    now: _Pair | None
    base: _Pair | None

    @classmethod
    def of(cls, step: FileStep, own: GitBlob | None) -> "_State":
        return cls(step, _Pair(step.working, own), _Pair(step.working, own))


def replay(steps: Sequence[FileStep], commits: Sequence[GitBlob | None]) -> GitBlob | None:
    """Return the last of `commits` with the session's changes. They are git's versions from the first step on."""
    first = max((n for n, commit in enumerate(commits) if commit == steps[0].working), default=0)
    head = commits[first]
    is_all_sessions = head == steps[0].working and all(step.is_sessions for step in steps[1:])
    if is_all_sessions and (commits[-1] == head or _is_mix_of(commits[-1], steps)):
        return steps[-1].working
    states = _walk(_State.of(steps[0], head), steps[1:], head)
    for commit in commits[first + 1 :]:
        with contextlib.suppress(OverlapError):  # a later commit may settle it
            if commit != head:
                states = _after_commit(states, head, commit)
                head = commit
    if head != commits[-1] or (last := states[-1].now) is None:
        raise OverlapError
    return last.own


def _walk(start: _State, steps: Sequence[FileStep], head: GitBlob | None) -> list[_State]:
    states = [start]
    for step in steps:
        state = _after_session(states[-1], step) if step.is_sessions else _after_user(states[-1], step, head)
        if step.working == head and state.now != (head, head):
            now = _Pair(head, head)
            state = _State(step, now, states[-1].base if step.is_sessions else now)
        states.append(state)
    return states


def _after_session(state: _State, step: FileStep) -> _State:
    if state.base is None:
        return _State(step, None, None)
    for pair in filter(None, dict.fromkeys([state.base, state.now])):
        with contextlib.suppress(OverlapError):
            now = _Pair(step.working, step.working and merged(pair.working, step.working, pair.own))
            if not _takes_users_lines(state.base, now):
                return _State(step, now, now if _has_same_edits(state.base, now) else state.base)
    return _State(step, None, state.base)


def _after_user(state: _State, step: FileStep, head: GitBlob | None) -> _State:
    if state.base and state.base != state.now:
        with contextlib.suppress(OverlapError):
            base = state.base._replace(working=merged(state.step.working, step.working, state.base.working))
            now = state.now and state.now._replace(working=step.working)
            state = _after_session(_State(step, now, base), step)
            if state.now is None or agreed(*state.now, head) == state.now.own:
                return state
    if state.now is None or state.base is None:
        return _State(step, None, None)
    return _State.of(step, agreed(step.working, state.now.own, head))


def _after_commit(states: list[_State], head: GitBlob | None, commit: GitBlob | None) -> list[_State]:
    """Find the state in which a commit was made, and walk on from there."""
    steps = [state.step for state in states]
    for number, (step, now, _) in enumerate(states):
        if now and now.own == commit:
            return _walk(states[number], steps[number + 1 :], commit)
        # A step of the user's may stand for many saves, with a commit of the whole file among them.
        is_passed = number and not step.is_sessions and is_between(steps[number - 1].working, commit, step.working)
        if is_passed or commit == step.working:
            return _walk(_State.of(step, commit), steps[number + 1 :], commit)
    # The commit has only some of the edits, as after `git add -p`. So its place is guessed, and the guess is checked.
    known = [(number, state.now) for number, state in enumerate(states) if state.now]
    nearest = sorted(known, key=lambda each: distance(each[1].own, commit))[:MAX_PLACES_TRIED]
    for number, now in [*nearest, *known[-1:]]:
        with contextlib.suppress(OverlapError):
            own = agreed(*now, commit)
            own = own if is_between(head, commit, own) else merged(head, commit, own)
            walk = _walk(_State.of(steps[number], own), steps[number + 1 :], commit)
            if (end := walk[-1].now) and _is_sound(end, now, states, head, commit):
                return walk
    raise OverlapError


def _is_sound(end: _Pair, start: _Pair, states: list[_State], head: GitBlob | None, commit: GitBlob | None) -> bool:
    """Check a walk from a guessed place against the walk without the commit, which `states` are."""
    changes = ((old.step, new.step) for old, new in pairwise(states) if new.step.is_sessions)
    touched = {line for old, new in changes for line in difference(old.working, new.working)}
    if not touched.issuperset(difference(end.own, commit)):
        return False
    if (old := states[-1].now) is None:
        return True
    if detour(commit, end.own, end.working) > detour(head, old.own, old.working):
        return False
    if not detour(old.own, end.own, end.working):  # it differs only by edits that the working file has
        return True
    is_apart = all(are_apart(start.own, commit, state.now.own) for state in states if state.now)
    return is_apart and end.own == merged(start.own, commit, old.own)


def _is_mix_of(commit: GitBlob | None, steps: Sequence[FileStep]) -> bool:
    """Whether a commit has no line that the file never had, and lacks none that it always had."""
    seen = [set(line_counts(step.working)) for step in steps]
    return set.intersection(*seen) <= set(line_counts(commit)) <= set.union(*seen)


def _has_same_edits(old: _Pair, new: _Pair) -> bool:
    """Whether the user's edits are all still there: taking the session's out again gives the old working file."""
    with contextlib.suppress(OverlapError):
        return merged(new.own, old.own, new.working) == old.working
    return False


def _takes_users_lines(old: _Pair, new: _Pair) -> bool:
    """Whether a line of the user's has passed into the own version, as when the session moves it."""
    if old.working == old.own:
        return False
    lost = (line_counts(old.working) - line_counts(old.own)) - (line_counts(new.working) - line_counts(new.own))
    return any(map(_WORD.search, lost & (line_counts(new.own) - line_counts(old.own))))
