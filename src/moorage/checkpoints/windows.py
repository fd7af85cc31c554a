"""Whose change is it? A window is open while a command may be changing files, and each change is offered to them.

A change goes to the windows that name its path. Failing that, it goes to the foreground commands that could have
changed anything, and then to the background ones. With no such window, it is not an agent's.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from moorage.checkpoints.baseline import VisibleFolder
from moorage.checkpoints.versions import FileChange
from moorage.workspace.effects import Effects, is_within

SHORT_JOB_SECONDS = 60  # for this long, a background command counts like a foreground one

# A pending claim is a background command's, and may be confirmed when that ends. A contested one never is.
Certainty = Literal["sure", "pending", "contested"]


class Author(Struct, frozen=True):
    """A turn, and the folders of its session. It answers only for changes in those."""

    session: str
    turn: str
    folders: tuple[str, ...]

    def covers(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.folders)


class CommandWindow(Struct, kw_only=True):
    """`authors` are the turn that runs the command, and then the turns of its parent agents.

    A job's window is in the background. So is any window that an earlier host opened, since nobody saw when its command
    ended.
    """

    id: str
    authors: tuple[Author, ...]
    places: tuple[VisibleFolder, ...]
    effects: Effects
    opened_at: float
    is_job: bool = False
    is_background: bool = False

    @property
    def may_destroy(self) -> bool:
        """A job may run for days, so it is taken to destroy things only if its text says so."""
        return not self.is_job or bool(self.effects.deletes)

    def was_active_at(self, time: float) -> bool:
        """After `chmod +x run.sh && ./run.sh` has run for an hour, a change to that file is hardly its own."""
        return not self.is_background or time < self.opened_at + SHORT_JOB_SECONDS


class Claim(Struct, frozen=True):
    author: Author
    source: str
    certainty: Certainty


def claims_on(change: FileChange, windows: Sequence[CommandWindow], place: VisibleFolder) -> list[Claim]:
    """Those of the windows on `place`. The windows of overlapping places find the change in their own baselines."""
    present = [window for window in windows if window.authors[0].covers(change.path)]
    possible = [window for window in present if not window.effects.is_complete or _names(window.effects, change)]
    foreground = [window for window in possible if not window.is_background]
    named = [window for window in possible if _names(window.effects, change) and window.was_active_at(change.at)]
    mentioned = [window for window in foreground if change.path in window.effects.mentions]
    candidates = named or mentioned or foreground
    claims = []
    for window in candidates or possible:
        for author in window.authors if place in window.places else ():
            is_agreed = all(author in other.authors for other in candidates)
            certainty: Certainty = "pending" if not candidates else "sure" if is_agreed else "contested"
            if author.covers(change.path):
                claims.append(Claim(author, window.id, certainty))
    return claims


def _names(effects: Effects, change: FileChange) -> bool:
    path = change.path
    before = change.before
    after = change.after
    if any(is_within(path, target) for target in effects.writes):
        return True
    if after is None:
        return any(is_within(path, target) for target in effects.deletes)
    is_new_folder = after.is_folder and not (before and before.is_folder)
    return is_new_folder and any(is_within(target, path) for target in effects.writes)
