"""Random edits to one file by a session and its user, for which the right commit is known from who made each edit."""

import random
from dataclasses import dataclass
from itertools import count

from moorage.features.landing.blobs import GitBlob
from moorage.features.landing.replay import FileStep, replay

REPEATED = ("", "}", "x", "y")


@dataclass
class Line:
    """The flags tell which versions have it. `own` is the one with the session's edits alone."""

    text: str
    zone: int | None
    first: bool = True
    working: bool = True
    own: bool = True
    committed: bool = True


class Trial:
    """The file has four zones of repeated lines, with a few other lines between them.

    The `user` makes no edits ("absent"), edits the zones that the session leaves alone ("apart"), or puts new lines
    anywhere among the session's ("among").
    """

    def __init__(self, seed, user):
        self.random, self.user, self.numbers = random.Random(seed), user, count()
        self.lines = []
        for zone in range(4):
            self.lines += [Line(self.random.choice(REPEATED), zone) for _ in range(self.random.randint(2, 7))]
            self.lines += [Line(f"between {next(self.numbers)}", None) for _ in range(4 * (user == "apart"))]
        self.steps, self.commits = [FileStep(self.version("working"), False)], [self.version("committed")]

    def version(self, flag):
        return GitBlob(0o100644, "".join(f"{line.text}\n" for line in self.lines if getattr(line, flag)).encode())

    def work(self):
        for is_sessions in self.random.sample([True, True, False, self.random.random() < 0.5], 4):
            for _ in range(self.random.randint(1, 2) * (is_sessions or self.user != "absent")):
                self._edit(is_sessions)
            self._note(is_sessions)

    def _edit(self, is_sessions):
        zones = ((0, 2) if is_sessions else (1, 3)) if self.user == "apart" else range(4)
        at = self.random.choice([at for at, line in enumerate(self.lines) if line.zone in zones])
        line, is_among = self.lines[at], self.user == "among" and not is_sessions
        if not is_among and line.working and line.own and self.random.random() < 0.6:
            line.working, line.own = False, not is_sessions
        for _ in range(self.random.randint(0, 2)):
            text = f"mine {next(self.numbers)}" if is_among else self.random.choice(REPEATED)
            self.lines.insert(at, Line(text, line.zone, first=False, own=is_sessions, committed=False))

    def _note(self, is_sessions):
        if self.version("working") != self.steps[-1].working:
            if not (is_sessions or self.steps[-1].is_sessions):
                self.steps.pop()  # only the last of the user's saves is seen
            self.steps.append(FileStep(self.version("working"), is_sessions))

    def commit(self):
        """Return the version that Moorage commits, and the right one."""
        self.commits.append(replay(self.steps, self.commits))
        for line in self.lines:
            line.committed = line.own
        return self.commits[-1], self.version("own")

    def revert(self):
        for line in self.lines:
            if line.working == line.own:
                line.working = line.own = line.first
        self._note(True)

    def stash_and_pop(self):
        self.work()
        self.steps += [FileStep(self.commits[-1], True), FileStep(self.version("working"), True)]
        self.work()

    def commit_some_of_mine(self):
        for line in self.lines:
            if line.working != line.own and self.random.random() < 0.5:
                line.own = line.committed = line.working
        self.commits.append(self.version("committed"))
        self.work()

    def commit_some_of_the_sessions(self):
        self.work()
        for line in self.lines:
            if self.random.random() < 0.5:
                line.committed = line.own
        self.commits.append(self.version("committed"))
