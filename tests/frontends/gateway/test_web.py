"""The web app in a real Chromium. Any error in the console, and any request to another site, fails the test."""

import json
import re
import shutil
import signal
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.gateway.test_mcp import authorize, register
from tests.pictures import picture
from tests.rig import PATIENCE, bash, files_holding, gated, steps

pytestmark = [pytest.mark.e2e, pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")]

PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
EXPECTED_NOISE = re.compile("WebSocket connection|Failed to load resource")

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def visit(browser):
    contexts, faults = [], []

    def visit(url, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda asked: urlsplit(asked.url).hostname == "127.0.0.1" or faults.append(asked.url))
        page.goto(url)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert [fault for fault in faults if not EXPECTED_NOISE.search(fault)] == []


@pytest.fixture
def open_session(rig, gateway, visit):
    def open_session(access="full", **options):
        page = visit(f"{gateway.url}/#pair={rig.client.call(p.PairingBegin(mode=access)).code}", **options)
        page.locator(f'.sessions a[href="#/s/{rig.sessions[-1]}"]').click()
        return page

    return open_session


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_phone_pairs_runs_a_turn_and_approves_while_a_terminal_watches(rig, gateway, visit):
    rig.open_to_callers()
    rig.file("a/a.txt", "old\n")
    edit = Call("Edit", {"path": "a/a.txt", "old_string": "old", "new_string": "new"})
    rig.model.play(steps(edit, bash("cat a/a.txt"), "It is **changed**."))
    page = visit(gateway.url, **PHONE)
    page.get_by_label("Pairing code").fill("wrong")
    press(page, "Pair")
    expect(page.locator("form .problem")).to_contain_text("wrong, used or expired")
    expect(page.locator("form .problem code")).to_have_text("moorage pair")
    page.get_by_label("Pairing code").fill(rig.json("pair")["code"].lower())
    press(page, "Pair")
    page.get_by_role("link", name="New", exact=True).click()
    page.get_by_label("What should the agent do?").fill("Change it.")
    page.get_by_label("Folder").fill(str(rig.workspace))
    page.get_by_label("Mode", exact=False).first.select_option("ask")
    press(page, "Start")
    expect(page.locator(".card .diff .added")).to_have_text("+new")
    expect(page.locator(".card summary .subject")).to_have_text("a/a.txt")
    expect(page.locator(".card .note code")).to_contain_text("Edit")
    watcher = rig.spawn("watch", session := page.url.rpartition("/")[2], "--json")
    seen = (json.loads(line) for line in watcher.stdout)
    assert next(event for event in seen if event["type"] == "interaction.opened")["interaction"]["tool"] == "Edit"
    assert rig.file("a/a.txt").read_text() == "old\n"
    press(page, "Allow")
    assert next(event for event in seen if event["type"] == "interaction.closed")["answer"]["allow"]
    expect(page.locator(".markdown strong")).to_have_text("changed")
    expect(page.locator("pre.output")).to_have_text("new")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert rig.wait(session).status == "completed"
    page.get_by_role("link", name="Changes").click()
    expect(page.locator(".diff .removed")).to_have_text("-old")
    expect(page.locator("summary .subject")).to_have_text("a/a.txt")
    press(page, "Undo last turn")
    expect(page.locator("#toasts")).to_contain_text("1 file restored")
    assert rig.file("a/a.txt").read_text() == "old\n"


def test_the_page_carries_on_through_the_death_of_the_host_and_of_the_gateway(own, own_gateway, visit):
    session = own.start(steps(bash(f"echo before; {gated()}; echo after | tee -a effect"), "Finished.", "Again."))
    page = visit(own.json("pair", "--access", "full")["link"])
    page.goto(f"{own_gateway.url}/#/s/{session}")
    expect(page.locator("pre.output")).to_have_text("before")
    own.kill_host()
    own.file("go", "")
    expect(page.locator(".markdown")).to_have_text(["Finished."])
    own_gateway.kill()
    expect(page.locator("#offline")).to_be_visible()
    own.turn(["Meanwhile."], "From the terminal.", session=session)
    own.model.play(["Received."])
    page.get_by_label("Message").fill("Typed while it was down.")
    page.keyboard.press("Enter")
    own_gateway.start()
    expect(page.locator(".markdown")).to_have_text(["Finished.", "Meanwhile.", "Received."])
    expect(page.locator(".message")).to_have_text(["Do it.", "From the terminal.", "Typed while it was down."])
    expect(page.locator("pre.output")).to_have_text(["before\nafter"])
    assert own.file("effect").read_text() == "after\n"


def test_after_sleep_a_connection_that_only_looks_open_is_replaced(rig, gateway, open_session):
    rig.turn(["Before."])
    page = open_session()
    expect(page.locator(".markdown")).to_have_text(["Before."])
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        rig.turn(["While it slept."], session=rig.sessions[-1])
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
        expect(page.locator("#offline")).to_be_visible()
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator(".markdown")).to_have_text(["Before.", "While it slept."])


def test_a_child_agent_shows_in_the_tree_and_asks_through_its_parent(rig, open_session):
    parent = steps(
        Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Write.", "name": "scribe"}), "Done."
    )
    child = steps(Call("Write", {"path": "m", "content": ""}), "Written.")
    rig.start(lambda request: (child if "Write." in request.prompts[0] else parent)(request), mode="ask")
    page = open_session("ask")
    expect(page.locator(".card")).to_contain_text("From the agent scribe")
    press(page, "Allow")
    page.get_by_role("link", name="Agents").click()
    expect(page.locator(".tree .pill")).to_have_text("completed")
    page.get_by_role("link", name="scribe").click()
    expect(page.locator(".markdown")).to_have_text("Written.")
    assert rig.file("m").exists()


def test_markup_from_a_model_a_file_or_a_title_stays_text(rig, open_session):
    calls = [
        Call("Write", {"path": "<i id=f>.html", "content": MARKUP}),
        bash("cat *.html"),
        Call("task_create", {"subject": MARKUP}),
    ]
    asking = Call("AskUserQuestion", {"questions": [{"question": MARKUP, "options": [MARKUP]}]})
    said = f"{MARKUP} [link](javascript:window.ran=1) ![picture](https://a.example/p.png)\n\n```html\n{MARKUP}\n```"
    rig.start([Reply(said, calls, reasoning=MARKUP), Reply(calls=[asking])], MARKUP)
    page = open_session()
    for place in (
        "h1",
        ".message",
        ".markdown[data-formatted] p",
        ".markdown pre",
        ".diff",
        "pre.output",
        "legend",
        ".choice",
    ):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator(".sessions [aria-current]")).to_contain_text(MARKUP)
    assert page.locator("#page :is(img, script, #f, [href^=javascript]), .sessions img").count() == 0
    page.get_by_role("link", name="Tasks").click()
    expect(page.locator(".task")).to_have_text(MARKUP)
    assert page.evaluate("window.ran") is None


def test_an_approval_shows_all_of_its_command_and_says_when_it_needs_full_access(rig, open_session):
    rig.start(steps(bash("echo safe\u202e; touch m", needs=["unsandboxed"]), "Done."), mode="auto")
    page = open_session("auto")
    expect(page.locator(".card")).to_contain_text("needs full access")
    expect(page.locator(".card pre")).to_have_text("echo safe\\u202e; touch m")
    assert page.get_by_role("button", name="Allow").count() == 0
    page.get_by_label("Or say what to do").fill("Stay inside.")
    press(page, "Deny")
    expect(page.locator(".markdown")).to_have_text("Done.")
    assert "Stay inside." in rig.model.requests[-1].results[-1]


def test_it_streams_steers_queues_and_stops_by_keyboard(rig, open_session):
    rig.start([Reply("Half a *thought*", stall=threading.Event())])
    page = open_session()
    expect(page.locator(".markdown em")).to_have_text("thought")
    page.keyboard.press("i")
    for words, key in (("Later.", "Enter"), ("Now.", "Control+Enter")):
        page.keyboard.type(words)
        page.keyboard.press(key)
        expect(page.get_by_label("Message")).to_have_value("")
    expect(page.locator(".queue li")).to_have_text(["QueuedLater.", "SteerNow."])
    assert [(message.text, message.steer) for message in rig.snapshot().queue] == [("Later.", False), ("Now.", True)]
    press(page, "Stop")
    expect(page.locator(".transcript")).to_have_text("Do it.Half a thoughtStopped.")
    expect(page.get_by_label("Message")).to_have_value("Later.\n\nNow.")
    page.reload()
    expect(page.get_by_label("Message")).to_have_value("Later.\n\nNow.")


def test_a_question_and_a_secret_are_answered_and_an_image_is_sent(rig, open_session):
    asking = Call(
        "AskUserQuestion", {"questions": [{"question": "Which?", "options": ["A", "B"]}, {"question": "Why?"}]}
    )
    secret = [Call("load_tools", {"group": "machines"}), Call("secret_request", {"label": "Key"})]
    rig.start(steps(asking, *secret, bash("echo $MOORAGE_SECRET_KEY | tee got"), "Done."))
    page = open_session()
    page.get_by_label("B", exact=True).check()
    page.get_by_label("Your answer", exact=True).fill("Because.")
    press(page, "Answer")
    page.get_by_label("Key").fill("typed-in-the-page")
    page.keyboard.press("Enter")
    expect(page.locator("pre.output").last).to_have_text("[secret]")
    assert rig.events(p.InteractionClosed)[0].answer.answers == ("B", "Because.")
    assert (
        rig.file("got").read_text() == "typed-in-the-page\n"
        and len(files_holding(rig.root.path, "typed-in-the-page")) == 1
    )
    rig.wait()
    page.locator("input[type=file]").set_input_files(rig.file("shot.png", picture((20, 20))))
    press(page, "Send")
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 20)


def test_sessions_that_need_a_person_come_first_and_raise_a_notification(rig, open_session):
    earlier = rig.session(mode="ask")
    rig.turn(["Done."])
    page = open_session(permissions=["notifications"])
    # Chromium can drop a notification if it is asked for the list of them while that one is being shown.
    page.evaluate("""() => {
        const show = ServiceWorkerRegistration.prototype.showNotification;
        ServiceWorkerRegistration.prototype.showNotification = async function (title, options) {
            await show.call(this, title, options);
            if (title === "Needs you") document.documentElement.dataset.needsYou = options.body;
        };
    }""")
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), "Needs a hand.", session=earlier)
    rig.wait(earlier)
    rig.turn(["Done."], "The latest.")
    expect(page.locator(".sessions")).to_contain_text("The latest.")
    expect(page.locator(".sessions a").first).to_contain_text("Needs a hand.")
    expect(page).to_have_title(re.compile(r"\(\d+\) Moorage"))
    expect(page.locator("html")).to_have_attribute("data-needs-you", "Needs a hand.")


def test_a_read_only_device_follows_and_is_sent_away_when_it_is_revoked(rig, open_session):
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    page = open_session("read-only")
    expect(page.locator(".card")).to_contain_text("cannot answer")
    assert page.locator("#page").get_by_role("button").count() == 0
    rig.client.call(p.PairingRevoke(pairing_id=rig.client.call(p.PairingList()).pairings[-1].id))
    expect(page.locator(".welcome")).to_contain_text("was revoked")
    assert page.evaluate("localStorage.length") == 0


def test_goals_automations_and_usage_have_their_pages(rig, open_session):
    rig.turn(["Done."])
    page = open_session()
    rig.model.play(steps(bash("touch met"), "Met."))
    page.get_by_role("link", name="Tasks").click()
    page.get_by_label("Keep working until").fill("The file is there")
    page.get_by_label("Check").fill("test -e met")
    press(page, "Set the goal")
    expect(page.locator(".panel .pill")).to_have_text("achieved")
    page.get_by_role("link", name="Automations").click()
    page.get_by_text("New automation").click()
    page.get_by_label("Prompt").fill("Tidy up.")
    page.get_by_label("Cron expression").fill("0 3 1 1 *")
    page.get_by_label("Folder").fill(str(rig.workspace))
    press(page, "Create")
    press(panel := page.locator(".panel", has_text="Tidy up."), "Pause")
    expect(panel.locator(".pill")).to_have_text("paused")
    (automation,) = (one for one in rig.client.call(p.AutomationList()).automations if one.cwd == str(rig.workspace))
    assert (automation.prompt, automation.cron, automation.status) == ("Tidy up.", "0 3 1 1 *", "paused")
    rig.client.call(p.AutomationDelete(automation_id=automation.id))
    page.get_by_role("link", name="Usage").click()
    page.locator(".chart").first.locator("li").last.click()
    expect(page.locator(".axis output").first).to_have_text(re.compile(r": [1-9]"))


def test_a_long_session_opens_at_its_end_and_can_be_read_back(rig, open_session):
    session = rig.session()
    rig.model.play(lambda request: f"Answer to {request.prompts[-1]}")
    for number in range(110):
        rig.send(f"number {number}.")
    rig.wait(turn=rig.send("the last."))
    page = open_session()
    expect(page.locator(".markdown").last).to_be_in_viewport()
    assert page.locator(".message").count() < 111
    press(page, "Show earlier")
    expect(page.locator(".message")).to_have_count(len(rig.events(p.UserMessage, session)))


def test_the_consent_page_sends_the_browser_back_with_a_grant(rig, gateway, visit):
    callback = f"http://127.0.0.1:{urlsplit(rig.model.url).port}/callback"
    client_id = register(gateway, callback).json["client_id"]
    page = visit(gateway.url + authorize(gateway, client_id, redirect_uri=callback).headers["location"])
    page.get_by_label("Pairing code").fill(rig.client.call(p.PairingBegin()).code)
    with page.expect_request(f"{callback}?*") as back:
        press(page, "Allow")
    assert parse_qs(urlsplit(back.value.url).query).keys() == {"code", "state"}


def test_a_kept_rule_is_listed_and_dropped(rig, open_session):
    rig.start(steps(bash("rm -f m"), "Done."), mode="ask")
    rig.answer(rig.asked(), scope="project")
    page = open_session(**PHONE)
    page.get_by_role("link", name="Rules").click()
    press(page, "Drop Bash(rm -f m)")
    expect(page.get_by_text("No rules are kept")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert rig.json("trust")["allow"] == []
