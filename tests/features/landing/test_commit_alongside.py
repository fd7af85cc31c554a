"""Commits while the user and the agent stash, restore, switch branches and edit."""

import pytest

from moorage import protocol as p
from tests.features.landing.test_commit import ONE, commit
from tests.features.undo.helpers import LINES, redo, undo, work
from tests.rig import refusal

MINE = ["-line 9", "+mine"]


def test_an_undo_and_a_redo_of_a_committed_turn_are_committed(rig, project):
    project.edit("line 9", "mine")
    work(rig, f"{ONE}; mv b.txt c.txt; echo x > new")
    first = commit(project).commit
    undo(rig)
    assert commit(project).files == ("a.txt", "b.txt", "c.txt", "new")
    assert (project.git("git diff origin/main HEAD"), project.changes("diff HEAD")) == ("", MINE)
    redo(rig)
    commit(project)
    assert (project.git(f"git diff {first} HEAD"), project.changes("diff HEAD")) == ("", MINE)


def test_an_undo_is_committed_with_later_turns_but_not_what_it_could_not_take_back(rig, project):
    work(rig, ONE)
    commit(project)
    work(rig, "sed -i 's/^line 1$/one/' b.txt")
    project.edit("line 2", "mine", "b.txt")
    assert undo(rig, turns=2).kept == ("b.txt",)
    work(rig, "echo x > new")
    made = commit(project)
    assert (made.files, made.left_out, project.changes("show")) == (("a.txt", "new"), (), ["-one", "+line 1", "+x"])


def test_stashed_edits_stay_the_users_when_no_commit_is_older_than_the_session(rig, project):
    project.git("GIT_COMMITTER_DATE=2090-01-01T12:00 git commit -q --amend -m Start")
    project.edit("line 9", "mine")
    for command in (ONE, "git stash -q", "git stash pop -q"):
        work(rig, command)
    commit(project)
    assert (project.changes("show"), project.changes("diff")) == (["-line 1", "+one"], MINE)


def test_a_moved_file_takes_further_commits_without_the_users_edits(rig, project):
    project.edit("line 9", "mine")
    work(rig, f"{ONE}; mv a.txt c.txt; git mv b.txt d.md")
    commit(project)
    work(rig, "echo 'line 5' | tee -a c.txt d.md")
    commit(project)
    assert (project.changes("show"), project.changes("diff")) == (["+line 5"] * 2, MINE)


@pytest.mark.e2e
def test_the_users_work_that_the_agent_stashed_and_brought_back_is_not_committed(rig, project):
    rig.file(".gitattributes", "*.up filter=same\n")
    project.git(
        r"""git config filter.same.clean cat; echo x | tee gone tool big.up; git add .
        GIT_COMMITTER_DATE=2020-01-02T12:00 git commit -qm More; rm gone; chmod +x tool; echo mine >> big.up"""
    )
    project.edit("line 9", "mine")
    rig.use("Read", {"file_path": "a.txt"}, mode="auto")
    rig.use("Edit", {"file_path": "a.txt", "old_string": "line 1\n", "new_string": "one\n"}, session=rig.sessions[-1])
    work(rig, "git stash -q")
    assert project.git("git status -s") == ""
    work(rig, "git stash pop -q")
    assert (commit(project).files, project.changes("show")) == (("a.txt",), ["-line 1", "+one"])
    for command in ("git stash -q", "echo more >> a.txt; git commit -qam More", "git stash pop -q"):
        work(rig, command)
    assert refusal(lambda: commit(project)).code == "nothing_to_commit"
    work(rig, "echo more >> big.up")
    assert "big.up also has changes of yours" in refusal(lambda: commit(project)).message


def test_the_users_work_that_a_revert_brought_back_is_not_committed(rig, project):
    project.edit("line 9", "mine")
    work(rig, "git show HEAD:a.txt > a.txt; echo x > new")
    project.call(p.ReviewRevert, path="a.txt")
    assert (commit(project).files, project.changes("diff")) == (("new",), MINE)


@pytest.mark.e2e
def test_a_committed_move_that_is_reverted_is_committed_as_a_move_back(rig, project):
    project.edit("line 9", "mine")
    work(rig, "mv a.txt c.txt; echo more >> b.txt")
    commit(project)
    for name in ("b.txt", "a.txt"):  # a moved file is found by its old name too
        project.call(p.ReviewRevert, path=name)
    assert commit(project).files == ("a.txt", "b.txt", "c.txt")
    assert (project.git("git diff origin/main HEAD"), project.changes("diff")) == ("", MINE)


@pytest.mark.e2e
def test_changes_that_stayed_on_another_branch_are_not_committed_again(rig, project):
    project.git("git checkout -qb other")
    work(rig, f"{ONE}; rm b.txt")
    commit(project)
    project.git("git checkout -q main")
    for name in ("a.txt", "b.txt"):
        project.edit("line 9", "mine", name)
    work(rig, "echo x > new")
    assert (commit(project).files, project.changes("diff")) == (("new",), MINE * 2)


def test_a_hunk_that_the_user_discarded_is_neither_committed_nor_staged(rig, project):
    project.edit("line 9", "mine")
    project.git("git add a.txt")
    work(rig, f"{ONE}; echo more >> a.txt")
    project.edit("one", "line 1")
    commit(project)
    assert [project.changes(each) for each in ("show", "diff --cached", "diff")] == [["+more"], MINE, []]


def test_a_line_that_the_user_has_rewritten_and_committed_blocks_nothing(rig, project):
    work(rig, f"{ONE}; echo x > new")
    project.edit("one", "uno")
    project.git("git commit -qam Uno")
    project.edit("line 9", "mine")
    assert (commit(project).files, project.changes("diff")) == (("new",), MINE)


def test_what_the_user_saves_while_the_message_is_drafted_stays_theirs(rig, project):
    def draft(_):
        project.edit("line 9", "mine")
        return "Spell one"

    work(rig, ONE)
    rig.model.play([], side=draft)
    commit(project, None)
    assert refusal(lambda: commit(project)).code == "nothing_to_commit"
    assert project.changes("diff") == MINE


def test_nothing_is_committed_while_a_stash_has_left_conflicts(rig, project):
    project.git("echo mine >> a.txt; git stash -q; echo other >> a.txt; git commit -qam Other; git stash pop || true")
    work(rig, ONE)
    assert "unresolved conflicts" in refusal(lambda: commit(project)).message
    assert project.git("git status -s") == "UU a.txt"


def test_the_flags_of_the_index_stay_and_modes_count_only_if_git_trusts_them(rig, project):
    project.git("git update-index --skip-worktree a.txt; git update-index --assume-unchanged b.txt")
    project.git("git config core.filemode false")
    work(rig, "echo more | tee -a a.txt b.txt new; chmod +x b.txt new")
    commit(project)
    assert project.git("git ls-files -v").splitlines() == ["H .gitignore", "S a.txt", "h b.txt", "H new"]
    assert project.git("git show --summary --format=") == "create mode 100644 new"
    assert project.git("git show HEAD:a.txt") == LINES + "more"
