"""Commits while the user and the agent stash, restore, switch branches and edit."""

import pytest

from moorage import protocol as p
from moorage.features.landing.replay import GitBlob, is_superseded, replay, without_detours, without_discarded
from tests.features.landing.test_commit import ONE, commit
from tests.features.undo.helpers import LINES, work
from tests.rig import refusal

MINE = ["-line 9", "+mine"]


def blobs(words):
    """Each word is a file, and each of its letters a line. A dash is no file."""
    return [
        None if word == "-" else GitBlob(0o100644, "".join(f"{letter}\n" for letter in word).encode())
        for word in words.split()
    ]


@pytest.mark.parametrize(
    ("versions", "kept"),
    [
        ("aub ab aub", "aub aub"),  # git has "ab", and u is the user's line
        ("aub Aub Ab Aub", "aub Aub Aub"),
        ("aub ab aB auB", "aub auB"),
        ("aub aUb ab aUb", "aub aUb aUb"),
        ("a ab a", "a a"),  # the user deleted a line
        ("aub Aub aub", "aub Aub aub"),
        ("aub ab abX", "aub ab abX"),  # the user's line does not come back
        ("aub - aub", "aub - aub"),
    ],
)
def test_versions_in_which_the_users_edits_were_set_aside_are_dropped(versions, kept):
    assert without_detours(blobs(versions), *blobs("ab")) == blobs(kept)


def test_a_change_of_mode_is_the_sessions_unless_the_user_made_it_first():
    plain, edited = blobs("aub Aub")
    runnable = [edited._replace(mode=0o100755)]
    assert without_detours([plain, edited, *runnable], *blobs("ab")) == [plain, edited, *runnable]
    assert without_detours([*runnable, edited, *runnable], *blobs("ab")) == runnable * 2


def test_a_line_added_in_one_place_does_not_hide_that_a_like_line_was_committed_in_another():
    assert [replay(blobs("axbcd axbcxd axbcxD"), *blobs("abcxd"))] == blobs("abcxD")
    assert [replay(blobs("axbcxd abcxd axbcxd"), *blobs("abcxxd"))] == blobs("axbcxxd")


@pytest.mark.parametrize(
    ("new", "working", "result"),
    [
        ("AbC", "abCu", "abC"),
        ("Abc", "uabc", "abc"),
        ("aXbc", "aYbc", "aXbc"),
        ("Abc", "Ubc", "Abc"),
        ("-", "au", "abc"),
    ],
)
def test_only_changes_that_the_working_file_has_lost_count_as_discarded(new, working, result):
    assert [without_discarded(*blobs(f"{new} abc {new} {working}"))] == blobs(result)


@pytest.mark.parametrize(("last", "working", "result"), [("Abcd", "XbcU", True), ("AbcD", "XbcD", False)])
def test_a_change_is_superseded_only_if_none_of_it_is_left_to_commit(last, working, result):
    assert is_superseded(blobs(f"abcd {last}"), *blobs(f"Xbcd {working}")) == result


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
    for name in ("b.txt", "c.txt"):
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
