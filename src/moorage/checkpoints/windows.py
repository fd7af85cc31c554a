"""Decides which turn made a change. A window is open while a command may be changing files.

A change goes to the windows whose commands name its path. If there are none, it goes to the foreground commands that
could have changed anything, and then to the background ones. If there is no such window, no agent made the change.
"""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from moorage.checkpoints.baseline import VisibleFolder
from moorage.checkpoints.versions import FileChange
from moorage.workspace.effects import Effects, is_within

SHORT_JOB_SECONDS = 60  # for this long, a background command counts like a foreground one

# A background command's claim is pending, and may be confirmed when it ends. A contested claim is never confirmed.
Certainty = Literal["sure", "pending", "contested"]


class Author(Struct, frozen=True):
    """A turn, and the folders of its session. Only changes in those folders can be attributed to it."""

    session: str
    turn: str
    folders: tuple[str, ...]

    def covers(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.folders)


class CommandWindow(Struct, kw_only=True):
    """`authors` are the turn that runs the command, followed by the turns of its parent agents.

    A job's window is in the background. So is one that an earlier host opened, since its command's end was not seen.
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
        """A job may run for days, so it counts as destructive only if its command deletes something."""
        return not self.is_job or bool(self.effects.deletes)

    def was_active_at(self, time: float) -> bool:
        """After `chmod +x run.sh && ./run.sh` has run for an hour, it is unlikely to be what changed that file."""
        return not self.is_background or time < self.opened_at + SHORT_JOB_SECONDS


class Claim(Struct, frozen=True):
    author: Author
    source: str
    certainty: Certainty


def claims_on(change: FileChange, windows: Sequence[CommandWindow], place: VisibleFolder) -> list[Claim]:
    """Return the claims of the windows on `place`. Those on overlapping places find the change in their own scans."""
    present = [window for window in windows if window.authors[0].covers(change.path)]
    possible = [window for window in present if not window.effects.is_complete or _names_path(window.effects, change)]
    foreground = [window for window in possible if not window.is_background]
    named = [window for window in possible if _names_path(window.effects, change) and window.was_active_at(change.at)]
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


def _names_path(effects: Effects, change: FileChange) -> bool:
    path, before, after = change.path, change.before, change.after
    if any(is_within(path, target) for target in effects.writes):
        return True
    if after is None:
        return any(is_within(path, target) for target in effects.deletes)
    is_new_folder = after.is_folder and not (before and before.is_folder)
    return is_new_folder and any(is_within(target, path) for target in effects.writes)
