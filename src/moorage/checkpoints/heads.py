"""Records where a repository's HEAD moved. Undo never moves HEAD itself, but tells the user how to move it back."""

import shlex

from msgspec import Struct

from moorage.core.text import clean


class Head(Struct, frozen=True):
    """A detached HEAD has no `branch`, and a branch with no commit yet has no `commit`."""

    branch: str = ""
    commit: str = ""

    def __str__(self) -> str:
        return " at ".join(filter(None, (self.branch, self.commit[:8]))) or "nothing"


class MovedHead(Struct, frozen=True):
    repository: str
    before: Head
    after: Head

    def describe(self) -> str:
        moved = f"Git's HEAD in {self.repository} moved from {self.before} to {self.after}, and undo leaves it there."
        if not self.before.commit:
            return clean(moved)
        commit = self.before.commit[:12]
        if not self.before.branch:
            command = f"git update-ref --no-deref HEAD {commit} && git reset"
        elif self.before.branch != self.after.branch:
            command = f"git symbolic-ref HEAD {shlex.quote('refs/heads/' + self.before.branch)} && git reset {commit}"
        else:
            command = f"git reset {commit}"
        return clean(f"{moved} To move it back without changing any file, run: {command}")
