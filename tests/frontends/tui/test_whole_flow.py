"""From two prompts to a pull request, in the real program on a pseudo-terminal."""

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.features.landing.project import Project
from tests.frontends.tui.console import Console
from tests.rig import BIN, bash

COMMANDS = {
    "Spell the first": "sed -i 's/^line 1$/won/' a.txt",
    "Wrong word.": "sed -i 's/^won$/one/' a.txt",
    "Add a note": "echo note > note.txt",
    "Spoil it": "rm b.txt",
}


def script(request):
    prompt = next(text for text in reversed(request.prompts) if any(start in text for start in COMMANDS))
    asked = next(start for start in COMMANDS if start in prompt)
    is_done = request.body["messages"][-1]["role"] == "tool"
    return f"Did: {asked}" if is_done else Reply(calls=[bash(COMMANDS[asked])])


@pytest.mark.e2e
def test_two_sessions_in_worktrees_are_reviewed_rewound_and_landed(own):
    project = Project(own)
    own.model.play(script, side=lambda _: "Spell the first number")
    with Console([BIN / "moorage", "--mode", "auto"], own.workspace, own.environment) as console:

        def press(keys, *expected):
            console.type(keys)
            for text in expected:
                console.until(text)

        def ask(keys, reply):
            press(keys, f"Did: {reply}")
            console.until(lambda: "Ask anything" in console.text and "esc stops" not in console.text)

        console.until("Ask anything")
        press("/new --worktree\r", "new worktree")
        ask("Spell the first\r", "Spell the first")
        press("/new --worktree\r", "new worktree")
        ask("Add a note\r", "Add a note")
        ask("Spoil it\r", "Spoil it")
        press("\x1b\x1b", "Rewind to before which prompt?")
        press("\r", "restore  b.txt")
        press("\r", "Undid turn 2", "\u203a Spoil it")
        press("\x03\x13", "ctrl+o rename", "⎇", "Spell the first")
        press("Spell")
        console.until(lambda: "Add a note" not in console.text)
        press("\r", "Did: Spell the first")
        press("/diff\r", "M a.txt", "+ won")
        press("c", "Comment on a.txt")
        press("Wrong word.\r", "1 unsent comment")
        ask("s", "Wrong word.")
        press("/diff\r", "+ one")
        press("\x1b", "Ask anything")
        press("/commit\r", "Commit 1 file", "Spell the first number")
        press("\r", "Committed 1 file")
        console.until(lambda: "esc stops" not in console.text)
        press("/pr\r", "Push and open a pull request", "Spell the first number")
        press("\r", "Opened the pull request https://github.test/team/app/pull/1")

    rows = {row.title: row for row in own.client.call(p.SessionList()).sessions}
    landed, rewound = rows["Spell the first"], rows["Add a note"]
    assert project.subjects(landed.branch, remote=True) == ["Spell the first number", "Start"]
    assert project.changes(f"-C {project.remote} show {landed.branch}") == ["-line 1", "+one"]
    assert len(project.state["pulls"]) == 1
    assert project.git(f"git -C {rewound.worktree} status --short") == "?? note.txt"
    assert project.git("git status --short") == ""
