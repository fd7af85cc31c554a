import pytest

from moorage import protocol as p
from moorage.features.review.api import MAX_COMMENT_CHARACTERS
from tests.features.landing.project import Project
from tests.features.undo.helpers import LINES, work
from tests.frontends.tui.user import opened

pytestmark = pytest.mark.e2e

CHANGES = "sed -i 's/^line 1$/one/; s/^line 18$/eighteen/' a.txt; mv b.txt c.txt; printf 'a\\0' > image; echo x > x.log"


@pytest.fixture
def project(rig):
    made = Project(rig)
    work(rig, CHANGES, "Spell the numbers")
    return made


@pytest.mark.parametrize("columns", [80, 160])
async def test_files_are_marked_and_comments_go_to_the_agent(rig, project, columns):
    async with opened(rig, ["Fixed."], session=rig.sessions[0], size=(columns, 24)) as user:
        user.send("/diff")
        await user.sees(
            "Whole session · 4 files +2 -2", "M a.txt", "R c.txt", "A image", "binary", "\u203a  2 - line 1"
        )
        user.press("v", "down", "down", "c")
        await user.sees("Comment on a.txt:2-3")
        user.send("Use digits.")
        await user.sees("┃ Use digits.", "1 unsent comment")
        user.press("n", "c", *"Rest")  # as commands, these would revert the file and send the comments
        await user.sees("Comment on a.txt:19 (before the change)")
        user.send(" my case.")
        await user.sees("2 unsent comments")
        user.press("right")
        await user.sees("c.txt  renamed from b.txt", "No line has changed.")
        user.press("s")
        await user.sees("Fixed.", "Ask anything")
    assert "a.txt:2-3\n```diff\n+one\n line 2\n```\nUse digits." in rig.model.requests[-1].prompts[-1]


async def test_a_comment_may_have_many_lines_and_is_edited_whole(rig, project):
    def comments():
        return [comment.text for comment in project.call(p.CommentList).comments]

    async with opened(rig, session=rig.sessions[0]) as user:
        user.send("/diff")
        await user.sees("4 files")
        user.press("c")
        await user.sees("Comment on a.txt:2")
        user.press(*"Like this:", "ctrl+j")
        user.send(LINES)
        await user.sees("1 unsent comment")
        assert comments() == [f"Like this:\n{LINES.strip()}"]
        user.press("down", "c")
        await user.sees("empty it to drop it")
        user.send("x" * MAX_COMMENT_CHARACTERS)
        await user.sees(f"and may have {MAX_COMMENT_CHARACTERS:,}.")
        user.press("backspace", "!", "enter")
        await user.until(lambda: comments() == [f"Like this:\n{LINES.strip()}!"])


async def test_a_long_paste_reaches_the_commit_message_whole(rig, project):
    rig.model.play([], side=["Spell the numbers out"])
    async with opened(rig, session=rig.sessions[0]) as user:
        user.send("/commit")
        await user.sees("Spell the numbers out")
        user.press("ctrl+j", "ctrl+j")
        user.send(LINES)
        await user.sees("Committed 4 files")
    assert project.git("git log -1 --format=%b").strip() == LINES.strip()


async def test_a_hunk_is_reverted_after_asking_and_one_turn_can_be_shown(rig, project):
    work(rig, "echo later > later", "Add one more")
    async with opened(rig, session=rig.sessions[0]) as user:
        user.send("/diff")
        await user.sees("5 files")
        user.press("n", "r")
        await user.sees("Revert this hunk of a.txt?")
        user.press("enter")
        await user.sees("Reverted. `moorage trash restore", "5 files +2 -1")
        assert rig.file("a.txt").read_text() == LINES.replace("line 1\n", "one\n")
        user.press("t")
        await user.sees("Add one more")
        user.press("down", "enter")
        await user.sees("Turn 2 · 1 file +1", "1 + later")


async def test_a_drafted_message_is_edited_and_comes_back_after_a_hook_fails(rig, project):
    project.hook("pre-commit", "[ -e .git/once ] || { touch .git/once; echo Lint failed; exit 1; }")
    rig.model.play([], side=["Spell the numbers out"])
    async with opened(rig, session=rig.sessions[0]) as user:
        user.send("/commit")
        await user.sees("Commit 4 files to main", "Left out x.log: git ignores it.", "Spell the numbers out")
        user.send(", at last")
        await user.sees("Nothing was committed:", "Lint failed")
        user.send("/commit")
        await user.sees("Spell the numbers out, at last")
        user.press("enter")
        await user.sees("Committed 4 files to main as ")
        await user.sees_no("esc stops")
        user.send("/pr")
        await user.sees("Push and open a pull request", "Ready for review")
        user.press("tab", "tab", "tab", "enter")
        await user.sees("Opened the pull request https://github.test/team/app/pull/1", "Watching the pull request.")
    project.call(p.PullRequestUnwatch)
    assert [(pull["title"], pull["isDraft"]) for pull in project.state["pulls"]] == [
        ("Spell the numbers out, at last", True)
    ]
