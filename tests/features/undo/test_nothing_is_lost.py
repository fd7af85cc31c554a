"""Two sessions, a user, undo and redo in a random order. No content gets beyond reach unless the user removes it."""

import random

import pytest

from moorage.client import MoorageError
from moorage.testing import Call
from tests.features.undo.helpers import LINES, git, redo, trashed, tree, turn_with_a_pause, undo
from tests.rig import bash

NAMES = ("tracked", "other", "d/tracked", "d/e/new", ".env", "data/db")


class World:
    def __init__(self, rig, seed):
        self.rig, self.random, self.edits = rig, random.Random(seed), 0
        self.owed = set()  # the contents that must stay within reach
        for name in ("tracked", "d/tracked", ".env", "data/db"):
            rig.file(name, f"{name}\n{LINES}")
        rig.file(".gitignore", ".env\ndata/\n")
        git(rig, "git init -q; git add .; git commit -qm 1")
        self.sessions = [rig.session(mode="auto"), rig.session(mode="auto")]
        self.look()

    def contents(self):
        return {content for _, content in tree(self.rig.workspace).values() if content is not None}

    def look(self):
        self.owed |= self.contents()

    def fresh(self):
        self.edits += 1
        return f"edit {self.edits}"

    def user_edits(self):
        self.look()
        before, name = self.contents(), self.random.choice(NAMES)
        if not self.rig.file(name).exists():
            self.rig.file(name, f"{self.fresh()}\n{LINES}")
        elif self.random.random() < 0.2:
            self.rig.file(name).unlink()
        else:
            lines = self.rig.file(name).read_text().splitlines(keepends=True)
            lines[self.random.randrange(len(lines))] = f"{self.fresh()}\n"
            self.rig.file(name, "".join(lines))
        self.owed -= before - self.contents()
        self.look()

    def call(self):
        name, other, line = self.random.choice(NAMES), self.random.choice(NAMES), self.random.randrange(20)
        command = self.random.choice(
            [
                f"mkdir -p d/e data; echo {self.fresh()} > {name}",
                f"sed -i 's/^line {line}$/{self.fresh()}/' {name}",
                f"mv {name} {other}",
                f"rm {name}",
                "rm -r d",
                "git clean -fdx",
                "git reset --hard",
            ]
        )
        edit = Call("Edit", {"path": name, "old_string": f"line {line}\n", "new_string": f"{self.fresh()}\n"})
        return self.random.choice([edit, bash(command), bash(f'sh -c "{command}"')])

    def agent_works(self):
        meanwhile = self.random.choice([self.look, self.user_edits])
        turn_with_a_pause(self.rig, [self.call()], meanwhile, [self.call()], self.random.choice(self.sessions))


def has_reverted(how, rig, session, turns=1):
    try:
        return bool(how(rig, session, turns=turns))
    except MoorageError as error:
        assert error.code == "not_found", error
        return False


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.e2e) for seed in range(1, 22))])
def test_no_content_that_was_on_disk_gets_beyond_reach(rig, seed):
    world = World(rig, seed)
    for _ in range(30):
        action = world.random.choice(["agent", "agent", "agent", "user", "undo", "undo", "redo"])
        if action in ("undo", "redo"):
            session, turns = world.random.choice(world.sessions), world.random.choice([1, 1, 2])
            has_reverted(undo if action == "undo" else redo, rig, session, turns)
        else:
            world.agent_works() if action == "agent" else world.user_edits()
        world.look()
    for session in world.sessions:
        while has_reverted(undo, rig, session):
            world.look()
    assert len(world.owed) > 8
    assert world.owed - world.contents() - {content for _, content in trashed(rig)} == set()
