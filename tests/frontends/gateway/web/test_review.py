"""Reviewing and landing a session's changes in the browser."""

import re

import pytest
from playwright.sync_api import expect

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.landing.project import Project
from tests.frontends.gateway.web.browser import button, go, open_tab, press
from tests.rig import bash, steps

pytestmark = pytest.mark.e2e


@pytest.mark.both_sizes
def test_kinds_of_change_are_marked_and_many_files_are_fetched_as_they_show(rig, size, device, open_app):
    for name in ("a-gone.txt", "a-old.txt"):
        rig.file(name, f"All about {name}\n" * 5)
    few = "rm a-gone.txt; mv a-old.txt a-moved.txt; echo new > a-new.txt; printf '\\0\\1' > a.bin"
    rig.turn(steps(bash(f"{few}; mkdir many; for n in $(seq 100 395); do seq $n > many/$n.txt; done"), "Done."))
    sent = []
    device.context.on("page", lambda page: page.on("websocket", lambda line: line.on("framesent", sent.append)))
    page = open_app(f"s/{rig.sessions[-1]}/changes")
    expect(page.locator(".toolbar")).to_contain_text("300 files")
    marks = {
        "a-gone.txt": "Deleted",
        "a-moved.txt": "a-old.txt → a-moved.txtRenamed",
        "a-new.txt": "New",
        "a.bin": "Binary",
    }
    for path, mark in marks.items():
        expect(page.locator(f"[data-path='{path}'] .heading")).to_contain_text(mark)
    expect(page.locator("[data-path='a-new.txt'] .added")).to_have_text("+new")
    assert 0 < sum('"review.file"' in frame for frame in sent) < 10
    if size == "phone":
        press(page, "List the files")
    page.get_by_role("searchbox", name="Filter the files").fill("395")
    press(page, re.compile("395.txt"))
    expect(page.locator("[data-path='many/395.txt'] .added").first).to_be_in_viewport()


def test_a_diff_is_commented_on_reverted_committed_and_becomes_a_pull_request(rig, open_app):
    project = Project(rig)
    rig.turn(steps(bash("sed -i '1s/.*/first/' a.txt b.txt"), "Changed."))
    page = open_app(f"s/{rig.sessions[-1]}/changes")
    press(page, "Two columns")
    first = page.locator("[data-path='a.txt']")
    expect(first.locator(".pair").first.locator(".removed + .added")).to_have_text("+first")
    press(first, "Comment on new line 1")
    button(first, "Comment on new line 2").click(modifiers=["Shift"])
    page.get_by_label("Comment on lines 1 to 2").fill("Shout it.")
    page.reload()
    press(page, "Save")
    rig.model.play([Reply(calls=[bash("sed -i s/first/FIRST/ a.txt")]), "Shouted."])
    press(page, "Send 1 comment")
    press(page, "Send to the agent")
    expect(page.locator(".markdown").last).to_have_text("Shouted.")
    assert re.search(r"a\.txt.*Shout it\.", rig.events(p.UserMessage)[-1].text, re.DOTALL)
    open_tab(page, "Changes")
    expect(first.locator(".added")).to_have_text("+FIRST")
    press(page.locator("[data-path='b.txt']"), "Revert this hunk")
    press(page, "Revert")
    expect(page.locator(".file")).to_have_count(1)
    press(page, "Commit")
    expect(page.get_by_label("Commit message")).to_have_value("Notes.")  # the scripted model's draft
    page.get_by_label("Commit message").fill("Shout the first line")
    press(page.get_by_role("dialog"), "Commit")
    expect(page.locator("#toasts")).to_contain_text("Committed")
    assert project.git("git status --porcelain; git show --format=%s --name-only") == "Shout the first line\n\na.txt"
    press(page, "Pull request")
    press(page, "Push and open")
    expect(page.locator(".pull-request h2")).to_contain_text("Shout the first line")
    failed = {"__typename": "CheckRun", "name": "lint", "status": "COMPLETED", "conclusion": "FAILURE"}
    project.change_forge({"statusCheckRollup": [failed]})
    page.get_by_label("Watch it").click()
    expect(page.locator(".pull-request .panel-row")).to_have_text("lintfailed")
    rig.client.call(p.PullRequestUnwatch(session_id=rig.sessions[-1]))


@pytest.mark.parametrize("size", ["phone"])
def test_a_finger_comments_on_a_range_of_lines(rig, open_app):
    rig.turn(steps(bash("seq 5 > a.txt"), "Done."), mode="auto")
    page = open_app(f"s/{rig.sessions[-1]}/changes")
    button(page, "Comment on lines").tap()
    for line in (2, 4):
        target = button(page, f"Comment on new line {line}")
        assert target.bounding_box()["height"] >= 44
        target.tap()
    page.get_by_label("Comment on lines 2 to 4").fill("Fewer,\nplease.")
    button(page, "Comment on new line 5").tap()
    expect(page.get_by_label("Comment on line 5", exact=True)).to_be_visible()
    button(page, "Save").first.tap()
    expect(page.locator(".comment.saved")).to_be_visible()
    (comment,) = rig.client.call(p.CommentList(session_id=rig.sessions[-1])).comments
    assert (comment.line, comment.end_line, comment.text) == (2, 4, "Fewer,\nplease.")


def test_edits_that_overlap_the_sessions_are_committed_only_by_choice(rig, open_app):
    project = Project(rig)
    project.edit("line 1", "mine")
    rig.turn(steps(bash("sed -i s/mine/ours/ a.txt"), "Changed."), mode="auto")
    page = open_app(f"s/{rig.sessions[-1]}/changes")
    press(page, "Commit")
    commit = button(page.get_by_role("dialog"), "Commit")
    expect(commit).to_be_disabled()
    page.get_by_label("Commit my edits to a.txt too").check()
    commit.click()
    expect(page.locator("#toasts")).to_contain_text("Committed")
    assert project.changes("show") == ["-line 1", "+ours"]


def test_a_worktrees_changes_are_applied_to_its_project(rig, open_app):
    Project(rig)
    worktree = rig.client.call(p.WorktreeCreate(cwd=str(rig.workspace)))
    rig.turn(steps(bash("echo new > c.txt"), "Done."), session=rig.session(cwd=worktree.cwd))
    page = open_app(f"s/{rig.sessions[-1]}/changes")
    press(page, "Apply")
    press(page.get_by_role("dialog"), "Apply")
    expect(page.locator("#toasts")).to_contain_text("Applied 1 file")
    assert rig.file("c.txt").read_text() == "new\n"


def test_a_scroll_event_that_arrives_after_its_page_was_left_is_ignored(rig, open_app, device):
    rig.turn([Reply(calls=[Call("Write", {"path": "a.txt", "content": "a"})]), "Done."])
    page = open_app()
    left = [page.locator(".scrolls:has(.transcript)").element_handle()]
    open_tab(page, "Changes")
    left.append(page.locator(".scrolls:has(.file)").element_handle())
    go(page, "usage")
    expect(page.locator(".file, .transcript")).to_have_count(0)
    for scroller in left:
        scroller.evaluate("box => box.dispatchEvent(new Event('scroll'))")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert device.faults == []
