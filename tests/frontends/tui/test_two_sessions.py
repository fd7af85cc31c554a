"""From two prompts to a pull request, through the installed command on a real terminal."""

from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.features.landing.project import Project
from tests.frontends.tui.test_program import console
from tests.rig import bash

# What the agent runs, and then says, when a message holds these words.
WORK = {
    "Use a capital": ("sed -i 's/^one$/One/' a.txt", "Capitalised."),
    "Spell the first": ("sed -i 's/^line 1$/one/' a.txt", "Spelt."),
    "Add a greeting": ("echo hello > greeting", "Greeted."),
    "Shout it": ("echo HELLO > greeting", "Shouted."),
}


def agent(request):
    said = (text for text in reversed(request.prompts) if not text.startswith("<host-notice>"))
    command, answer = next(work for text in said for words, work in WORK.items() if words in text)
    return answer if request.body["messages"][-1]["role"] == "tool" else Reply(calls=[bash(command)])


def ask(terminal, keys, wanted):
    terminal.type(keys)
    terminal.until(lambda: wanted in terminal.text and "esc stops" not in terminal.text)


@pytest.mark.e2e
def test_two_sessions_in_worktrees_are_reviewed_rewound_committed_and_published(rig):
    project = Project(rig)
    project.edit("line 10", "my own work")
    rig.model.play(agent, side=lambda _: "Spell out the first line")
    with console(rig, "--mode", "auto", "--worktree") as terminal:
        terminal.until("scripted/model")
        ask(terminal, "Spell the first line\r", "Spelt.")
        terminal.type("/new --worktree\r")
        terminal.until(lambda: "Spelt." not in terminal.text)
        ask(terminal, "Add a greeting\r", "Greeted.")
        ask(terminal, "Shout it\r", "Shouted.")
        second, first = rig.client.call(p.SessionList(limit=2)).sessions
        assert len({first.cwd, second.cwd, str(rig.workspace)}) == 3

        ask(terminal, f"/resume {first.id}\r", "Spelt.")
        ask(terminal, "/diff\r", "2 + one")
        ask(terminal, "jc", "Comment on a.txt:2")
        ask(terminal, "Use a capital.\r", "1 unsent comment")
        ask(terminal, "s", "Capitalised.")
        ask(terminal, "/diff\r", "2 + One")
        ask(terminal, "q", "Ask anything")

        ask(terminal, f"/resume {second.id}\r", "Shouted.")
        ask(terminal, "/rewind\r", "Rewind to before which prompt?")
        ask(terminal, "\r", "greeting")
        terminal.until("Cancel")
        ask(terminal, "\r", "Undid turn 2")
        assert Path(second.cwd, "greeting").read_text() == "hello\n"
        terminal.until("\u203a Shout it")
        ask(terminal, "\x15", "Ask anything")

        ask(terminal, f"/resume {first.id}\r", "Capitalised.")
        ask(terminal, "/diff\r", "2 + One")
        ask(terminal, "C", "Spell out the first line")
        ask(terminal, "\r", "Committed 1 file")
        ask(terminal, "/pr\r", "Push and open a pull request")
        ask(terminal, "\r", "https://github.test/team/app/pull/1")

    (pull,) = project.state["pulls"]
    assert pull["title"] == "Spell out the first line"
    assert project.changes(f"-C {project.remote} diff main {pull['headRefName']}") == ["-line 1", "+One"]
    assert (project.changes("diff HEAD"), project.subjects("HEAD")) == (["-line 10", "+my own work"], ["Start"])
