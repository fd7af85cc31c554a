"""The overview, starting work, automations, usage and settings in the browser."""

import contextlib
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.gateway.site import Gateway
from tests.frontends.gateway.web.browser import Device, box, button, go, open_tab, pick, press, send
from tests.frontends.gateway.web.scene import commit_all
from tests.rig import bash, steps, until

pytestmark = pytest.mark.e2e


def row_of(page, session):
    return page.locator(f".session-row:has(> a[href^='#/s/{session}'])")


@pytest.mark.both_sizes
def test_the_project_changes_only_by_the_users_hand_and_is_never_a_worktree(rig, open_app):
    rig.file("a.txt", "a")
    commit_all(rig.workspace)
    rig.turn(["Done."])
    page = open_app("new")
    pick(page, "Project", str(rig.workspace))
    page.get_by_label("Work in a new worktree").check()
    box(page).fill("Work here.")
    (other := rig.workspace.with_name("other")).mkdir()
    rig.turn(steps(Call("Write", {"path": "m", "content": ""})), session=rig.session(cwd=str(other), mode="ask"))
    expect(page).to_have_title("(1) Moorage")
    rig.model.play(["Here."])
    press(page, "Start")
    expect(page.locator(".markdown")).to_have_text("Here.")
    made = rig.client.call(p.SessionFind(session_id=page.url.rpartition("/")[2]))
    assert (made.project, made.worktree is None) == (str(rig.workspace), False)
    go(page, "new")
    expect(page.locator(".where .path")).to_have_text(str(rig.workspace))
    press(page, "Project: ws")
    expect(page.get_by_role("option").first).to_contain_text(str(rig.workspace))
    assert made.worktree not in page.get_by_role("listbox").inner_text()


def test_slash_new_starts_in_the_project_of_the_session_and_in_a_worktree_if_asked(rig, open_app):
    rig.file("a.txt", "a")
    commit_all(rig.workspace)
    (other := rig.workspace.with_name("other")).mkdir()
    rig.turn(["Done."], session=rig.session(cwd=str(other)))
    rig.turn(["Done."])
    page = open_app("new")
    pick(page, "Project", str(other))
    for flag, is_checked in (("--worktree", True), ("--project", False)):
        go(page, f"s/{rig.sessions[-1]}")
        expect(page.locator(".markdown")).to_have_text("Done.")
        send(page, f"/new {flag}")
        expect(page.locator(".where .path")).to_have_text(str(rig.workspace))
        expect(page.get_by_label("Work in a new worktree")).to_be_checked(checked=is_checked)


@pytest.mark.both_sizes
def test_a_gateway_in_the_home_folder_offers_projects_and_a_goal_is_reached(rig, device, tmp_path):
    (project := Path.home() / "code" / tmp_path.name).mkdir(parents=True)
    (project / "a.txt").write_text("a")
    commit_all(project)
    rig.model.play(steps(bash("touch met"), "Met."))
    with contextlib.closing(Gateway(rig.root.path, cwd=Path.home())) as gateway:
        page = device.pair(rig, gateway, "new")
        press(page, re.compile("^Project: "))
        expect(page.get_by_text(str(project), exact=True).first).to_be_visible()
        assert page.get_by_text(str(Path.home()), exact=True).count() == 0
        page.get_by_role("option", name=str(project)).click()
        page.get_by_label("Set a goal").check()
        page.get_by_label("Check").fill("test -e met")
        send(page, "Make the file.", "Start")
        expect(page.locator(".notice[data-tone=good]")).to_contain_text("Goal achieved")
    assert (project / "met").exists()


def test_a_start_that_is_refused_says_why_and_gives_the_text_back(rig, open_app):
    page = open_app(f"new?project={rig.workspace}/missing")
    send(page, "Do not lose this.", "Start")
    expect(page.get_by_label("Outbox")).to_contain_text(re.compile("Not sent.*missing"))
    press(page, "Cancel, and edit it")
    expect(box(page)).to_have_value("Do not lose this.")


def test_a_refused_first_message_leaves_no_session_or_worktree_and_can_be_tried_again(own, own_gateway, device):
    own.file("a.txt", "a")
    commit_all(own.workspace)
    own.model.play(["Here."])
    page = device.pair(own, own_gateway, f"new?project={own.workspace}")
    sent = []
    page.on("websocket", lambda line: line.on("framesent", sent.append))
    page.reload()
    page.get_by_label("Work in a new worktree").check()
    binary = {"name": "a.bin", "mimeType": "application/octet-stream", "buffer": bytes(range(256))}
    page.locator("input[type=file]").set_input_files(binary)
    expect(button(page, "Remove a.bin")).to_be_visible()
    send(page, "Read this.", "Start")

    def expect_refusal(tries):
        until(lambda: page.title() and sum('"worktree.remove"' in frame for frame in sent) == tries)
        expect(page.get_by_label("Outbox")).to_contain_text("a.bin cannot be attached")
        until(lambda: not own.client.call(p.WorktreeList()).worktrees)
        assert own.client.call(p.SessionList()).sessions == ()

    expect_refusal(1)
    press(page, "Try again")
    expect_refusal(2)
    press(page, "Cancel, and edit it")
    press(page, "Remove a.bin")
    press(page, "Start")
    expect(page.locator(".markdown")).to_have_text("Here.")
    assert [row.title for row in own.client.call(p.SessionList()).sessions] == ["Read this."]


@pytest.mark.both_sizes
def test_every_list_is_live_and_says_how_work_ended(rig, open_app):
    rig.turn(["Done."], "Doomed.")
    rig.turn([Reply("No.", status=400)], "Failing.")
    doomed, failed = rig.sessions
    waiting = rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), "Asking.", mode="ask")
    page = open_app("")
    expect(row_of(page, failed).locator(".state")).to_have_text("Failed")
    expect(row_of(page, failed).locator(".mark")).to_have_attribute("data-tone", "bad")
    expect(row_of(page, doomed)).to_be_visible()
    rig.client.call(p.SessionDelete(session_id=doomed))
    expect(row_of(page, doomed)).to_have_count(0)
    press(page.locator(".waiting", has_text="Asking."), "Yes")
    expect(row_of(page, waiting)).to_contain_text("Ready to review1 file")
    press(page, "Actions for Asking.")
    page.get_by_role("option", name="Archive").click()
    expect(row_of(page, waiting)).to_have_count(0)
    go(page, "?show=archived")
    expect(row_of(page, waiting)).to_contain_text("Archived")
    rig.client.call(p.SessionDelete(session_id=waiting))
    rig.client.call(p.SessionDelete(session_id=failed))
    expect(row_of(page, waiting)).to_have_count(0)
    made = rig.client.call(p.AutomationCreate(prompt="Tidy up.", cron="0 3 1 1 *", cwd=str(rig.workspace)))
    go(page, "automations")
    state = page.locator(".automation", has_text="Tidy up.").locator(".pill")
    expect(state).to_have_text("Active")
    rig.client.call(p.AutomationPause(automation_id=made.id))
    expect(state).to_have_text("Paused")
    rig.client.call(p.AutomationDelete(automation_id=made.id))
    expect(state).to_have_count(0)


def test_search_shows_projects_pages_and_opens_at_the_match(own, own_gateway, browser):
    own.model.play(lambda _: "Noted.")
    for number in range(60):
        own.start(text=f"Topic {number} is about barnacles.")
    long = own.start(text="A long talk.")
    for number in range(40):
        last = own.send("The barnacles are on the keel." if number == 2 else f"Filler {number}.")
    own.wait(turn=last)
    for size in ("phone", "desktop"):
        device = Device(browser, size)
        page = device.pair(own, own_gateway)
        page.get_by_label("Search sessions").fill("barnacles")
        expect(page.get_by_role("heading", name="61 sessions")).to_be_visible()
        press(page, "Show more")
        expect(page.locator(".session-row")).to_have_count(61)
        expect(row_of(page, long).locator(".tag")).to_have_text("ws")
        row_of(page, long).locator("mark").click()
        expect(page.locator(".match")).to_have_text("The barnacles are on the keel.")
        expect(page.locator(".match")).to_be_in_viewport()
        device.context.close()
        assert device.faults == []


def test_the_palette_opens_renames_and_splits_by_keyboard(rig, open_app):
    rig.turn(["Port side."], "Larboard watch")
    rig.turn(["Other side."], "Starboard watch")
    page = open_app("")
    expect(row_of(page, rig.sessions[0])).to_be_visible()

    def type_into_dialog(text):
        expect(page.locator("dialog input")).to_be_focused()
        page.locator("dialog input").fill(text)
        page.keyboard.press("Enter")

    page.keyboard.press("Control+k")
    type_into_dialog("larboard")
    expect(page.locator(".markdown")).to_have_text("Port side.")
    page.keyboard.press("Control+k")
    type_into_dialog("rename")
    page.get_by_label("Title").fill("Port watch")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Port watch")
    press(page, "Open another session beside it")
    page.get_by_role("option", name="Starboard watch").click()
    expect(page.locator(".markdown")).to_have_text(["Port side.", "Other side."])
    until(lambda: not any(rig.client.call(p.SessionFind(session_id=each)).is_unread for each in rig.sessions))


def test_an_automation_is_scheduled_edited_and_run(rig, open_app):
    rig.turn(lambda _: "Done.")
    page = open_app("automations")
    press(page, "New automation")
    page.get_by_label("Prompt", exact=True).fill("Sweep up.")
    pick(page, "Project", str(rig.workspace))
    for repeat in ("daily", "interval", "weekly"):
        page.get_by_label("Repeat").select_option(repeat)
    page.get_by_label("Day").select_option("friday")
    page.get_by_label("Time").fill("17:30")
    press(page, "Create")
    card = page.locator(".automation", has_text="Sweep")
    expect(card.locator("h2")).to_contain_text(re.compile("Friday.*17:30"))
    press(card, "Edit")
    page.get_by_label("Prompt", exact=True).fill("Sweep the deck.")
    press(page, "Save")
    expect(card).to_contain_text("Sweep the deck.")
    press(card, "Run now")
    expect(card.get_by_label("Runs").last).to_contain_text("completed")
    (made,) = (one for one in rig.client.call(p.AutomationList()).automations if one.cwd == str(rig.workspace))
    assert made.cron.startswith("30 17 * * ")
    press(card, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(card).to_have_count(0)


def test_usage_by_session_has_titles_whole_trees_and_exact_tokens(rig, open_app):
    used = p.Usage(input=1111, cache_read=222, output=33)
    calls = [Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Help out.", "name": "aide"})]
    parent = steps(*(Reply(calls=[call], usage=used) for call in calls), Reply("Done.", usage=used))
    rig.start(lambda asked: Reply("Hi.", usage=used) if "Help out." in asked.prompts[0] else parent(asked), "Count me.")
    rig.idle()
    requests = len(rig.model.requests)
    page = open_app("usage")
    expect(page.locator(".chart")).to_have_attribute("aria-valuetext", re.compile(r"[1-9][\d,]* tokens"))
    with contextlib.suppress(AssertionError):
        expect(button(page, re.compile("^Show all"))).to_be_visible(timeout=1)
        press(page, re.compile("^Show all"))
    figures = [f"{requests * number:,}" for number in (1, 1111, 222, 0, 33)]
    expect(page.get_by_role("row", name="Count me.").locator("td")).to_have_text([*figures, "unknown"])
    assert page.get_by_role("row", name="Help out.").count() == 0


def test_settings_change_the_host_within_the_pairings_access(own, own_gateway, browser, device):
    own.start(steps(bash("rm -f m"), "Done."), mode="ask")
    own.answer(own.asked(), scope="project")
    phone = Device(browser, "phone").pair(own, own_gateway, "settings/rules", access="auto")
    expect(phone.get_by_text("These settings need full access")).to_be_visible()
    page = device.pair(own, own_gateway, "settings/rules")
    press(page, "Drop Bash(rm -f m)")
    expect(page.get_by_text("No rules are kept")).to_be_visible()
    page.get_by_label("Kind").select_option("deny")
    page.get_by_label("Rule", exact=True).fill("Bash(git push *)")
    press(page, "Add the rule")
    expect(button(page, "Drop Bash(git push *)")).to_be_visible()
    open_tab(page, "Models")
    pick(page, "Mode", "ask")
    expect(button(page, "Mode: ask")).to_be_visible()
    press(page, re.compile("^Set key for scripted", re.IGNORECASE))
    page.get_by_label("API key").fill("a-made-up-key")
    press(page, "Save")
    expect(page.get_by_text("Its key is kept by the host")).to_be_visible()
    open_tab(page, "MCP")
    press(page, "Add a server")
    page.get_by_label("Name").fill("notes")
    page.get_by_label("Command or address").fill("no-such-program 'two words'")
    press(page, "Add")
    press(page, "Check notes")
    expect(page.locator(".list .pill")).to_have_text("Broken")
    expect(button(page, "Remove notes")).to_be_visible()
    written = own.root.config.read_text()
    assert all(text in written for text in ('mode = "ask"', '"Bash(git push *)"', '["two words"]'))
    open_tab(page, "Devices")
    press(page, re.compile("^Revoke "))
    press(page.get_by_role("dialog"), "Revoke")
    expect(phone.locator(".welcome")).to_contain_text("was revoked")
    phone.context.close()
