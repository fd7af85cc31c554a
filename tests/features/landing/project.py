"""A repository with a remote in a folder, and a stand-in forge."""

import json
import sys
from pathlib import Path

from tests.features.undo.helpers import LINES, git
from tests.rig import until


class Project:
    def __init__(self, rig):
        self.rig = rig
        self.remote, self.forge = rig.workspace.parent / "remote.git", rig.workspace.parent / "forge"
        self.forge.mkdir()
        script(self.forge / "gh", Path(__file__).with_name("gh.py").read_text(), f"{sys.executable} -IS")
        (self.forge / "state.json").write_text('{"pulls": []}')
        rig.environment["PATH"] = f"{self.forge}:{rig.environment['PATH']}"
        for name, content in {"a.txt": LINES, "b.txt": LINES, ".gitignore": "*.log\n"}.items():
            rig.file(name, content)
        self.git(
            f"""git init -qb main; git config user.name Ada; git config user.email ada@example.com
            git add .; GIT_COMMITTER_DATE=2020-01-01T12:00 git commit -qm Start
            git init -q --bare {self.remote}
            git remote add origin {self.remote}; git push -q origin main"""
        )

    def git(self, commands):
        return git(self.rig, commands).strip()

    def call(self, kind, **fields):
        return self.rig.client.call(kind(session_id=self.rig.sessions[-1], **fields))

    def edit(self, old, new, name="a.txt"):
        self.rig.file(name, self.rig.file(name).read_text().replace(f"{old}\n", f"{new}\n"))

    def changes(self, command):
        """The lines that a git command's diff adds and removes."""
        lines = self.git(f"git {command} -U0").splitlines()
        return [line for line in lines if line[:1] in ("+", "-") and line[:3] not in ("+++", "---")]

    def hook(self, name, body):
        script(self.rig.file(f".git/hooks/{name}"), body)

    def subjects(self, branch, *, remote=False):
        return self.git(f"git {f'-C {self.remote}' * remote} log --format=%s {branch}").splitlines()

    @property
    def state(self):
        return json.loads((self.forge / "state.json").read_text())

    def change_forge(self, pull=None, **fields):
        state = self.state | fields
        for each in state["pulls"][-1:]:
            each.update(pull or {})
        (self.forge / "changed.json").write_text(json.dumps(state))
        (self.forge / "changed.json").replace(self.forge / "state.json")

    def calls(self, *start):
        lines = (self.forge / "calls").read_text().split("\n")[:-1] if (self.forge / "calls").exists() else []
        return [words for words in map(json.loads, lines) if words[: len(start)] == list(start)]

    def after_more_polls(self):
        polls = len(self.calls("api"))
        until(lambda: len(self.calls("api")) > polls + 1, "two polls")


def script(path, body, interpreter="/bin/sh"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!{interpreter}\n{body}\n")
    path.chmod(0o755)
