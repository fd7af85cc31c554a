"""Following and driving one session in the browser."""

import contextlib
import re
import socket
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.frontends.gateway.web.browser import box, button, go, open_tab, pick, press, send
from tests.pictures import picture
from tests.rig import bash, files_holding, steps, until

pytestmark = pytest.mark.e2e

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
STORED_KEYS = """async () => {
    const result = request => new Promise(done => request.onsuccess = () => done(request.result));
    const database = await result(indexedDB.open("keyval-store"));
    return result(database.transaction("keyval").objectStore("keyval").count());
}"""
WRITE = Call("Write", {"path": "m", "content": ""})


def attach(page, name, content, kind):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": kind, "buffer": content})
    expect(page.locator(".attachments")).to_contain_text(name)


def test_markup_from_a_model_a_file_or_a_title_stays_text(rig, open_app):
    calls = [
        Call("Write", {"path": "<i id=f>.html", "content": MARKUP}),
        bash("cat *.html"),
        Call("task_create", {"subject": MARKUP}),
    ]
    asking = Call("AskUserQuestion", {"questions": [{"question": MARKUP, "options": [MARKUP]}]})
    targets = ("javascript:window.ran=1", "JaVaScRiPt&#58;x", "data:image/png,x", "/#pair=X", "//a.example")
    links = " ".join(f"[link]({target}) ![link]({target})" for target in targets)
    said = f"{MARKUP} {links} ![plot](https://a.example/p.png) in setup.py\n\n```html\n{MARKUP}\n```"
    rig.start([Reply(said, calls, reasoning=MARKUP), Reply(calls=[asking])], MARKUP)
    page = open_app()
    places = ("h1", ".message", ".markdown p", ".markdown pre", ".patch", ".output", "legend", ".option", ".panel")
    for place in (*places, ".session-links [aria-current]"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    expect(page.locator(".markdown .hljs-name").first).to_have_text("img")
    expect(page.locator(".markdown a")).to_have_attribute("href", "https://a.example/p.png")
    assert page.locator("main :is(img, script, #f), .session-links img").count() == 0
    press(page, "Copy code")
    until(lambda: page.evaluate("navigator.clipboard.readText()") == f"{MARKUP}\n", "the code in the clipboard")
    assert page.evaluate("window.ran") is None


def test_markdown_that_is_too_deep_or_too_costly_is_still_shown(rig, open_app):
    many_cells = ("|a" * 300 + "\n" + "|-" * 300 + "\n" + "x\n" * 300 + "\n") * 50
    session = rig.session()
    for text in (f"{'*' * 5000}deep{'*' * 5000}\n\n{'> ' * 50}quoted", many_cells, "*fine*"):
        rig.turn([text], session=session)
    replies = open_app().locator(".markdown")
    expect(replies).to_contain_text([re.compile(r"deep[\s\S]*quoted"), "|a|a", "fine"])
    expect(replies.last.locator("em")).to_have_text("fine")


def test_an_approval_shows_all_of_its_command_and_says_when_it_needs_full_access(rig, open_app):
    rig.start(steps(bash("echo safe\u202e; touch m", needs=["unsandboxed"]), "Done."), mode="auto")
    page = open_app(access="auto")
    expect(page.locator(".prompt")).to_contain_text("needs full access")
    expect(page.locator(".prompt pre")).to_have_text("echo safe\\u202e; touch m")
    assert button(page, re.compile("^Yes")).count() == 0
    page.get_by_label("Or say what to do").fill("Stay inside.")
    press(page, "No")
    expect(page.locator(".markdown")).to_have_text("Done.")
    assert "Stay inside." in rig.model.requests[-1].results[-1]


def test_it_streams_steers_queues_and_stops_by_keyboard(rig, open_app):
    rig.start([Reply(["Half a 🌊", " *thought*"], stall=threading.Event())])
    page = open_app()
    expect(page.locator(".markdown em")).to_have_text("thought")
    expect(page.locator(".activity")).to_have_text(re.compile(r"Thinking· \d+s"))
    page.keyboard.press("i")
    for words, key in (("Later.", "Enter"), ("Now.", "Control+Enter")):
        page.keyboard.type(words)
        page.keyboard.press(key)
        expect(box(page)).to_have_value("")
    expect(page.locator("[aria-label=Queue] li")).to_have_text(["QueuedLater.", "SteerNow."])
    assert [(message.text, message.steer) for message in rig.snapshot().queue] == [("Later.", False), ("Now.", True)]
    press(page, "Stop")
    expect(page.locator(".transcript")).to_contain_text("Do it.Half a 🌊 thoughtStopped.")
    expect(box(page)).to_have_value("Later.\n\nNow.")


def test_a_secret_is_given_and_never_kept_in_the_browser(rig, open_app):
    secret = [Call("load_tools", {"group": "machines"}), Call("secret_request", {"label": "Key"})]
    rig.start(steps(*secret, bash("echo $MOORAGE_SECRET_KEY | tee got"), "Done."))
    page = open_app()
    page.get_by_label("Key", exact=True).fill("typed-in-the-page")
    assert "typed-in" not in page.evaluate("JSON.stringify(localStorage)")
    page.keyboard.press("Enter")
    expect(page.locator(".output").last).to_have_text("[secret]")
    assert rig.file("got").read_text() == "typed-in-the-page\n"
    assert len(files_holding(rig.root.path, "typed-in-the-page")) == 1


def test_commands_files_and_settings_are_chosen_from_lists(rig, open_app):
    rig.file("src/deep/tide table.py", "")
    rig.turn(["First."])
    page = open_app()
    box(page).press_sequentially("/eff")
    expect(page.get_by_role("option").first).to_contain_text("/effort")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_role("option", name="high", exact=True).click()
    expect(button(page, "Effort: high")).to_be_visible()
    pick(page, "Mode", "auto")
    expect(button(page, "Mode: auto")).to_be_visible()
    send(page, "!echo typed-$((6*7))")
    expect(page.locator(".output")).to_have_text("typed-42")
    rig.model.play(["Second."])
    box(page).press_sequentially("Read @tab")
    page.get_by_role("option", name="tide table.py").click()
    expect(box(page)).to_have_value('Read @"src/deep/tide table.py" ')
    attach(page, "notes.txt", b"High water at six.", "text/plain")
    press(page, "Send")
    expect(page.locator(".markdown")).to_have_text(["First.", "Second."])
    assert "High water at six." in "".join(rig.model.requests[-1].prompts)
    with page.expect_download() as download:
        send(page, "/export")
    assert "Second." in Path(download.value.path()).read_text()


def test_a_failed_turn_is_retried_and_a_message_is_edited_and_sent_again(rig, open_app):
    rig.turn([Reply(calls=[WRITE]), Reply("No.", status=400)], "Make m.")
    page = open_app()
    expect(page.locator(".pane > header .pill")).to_have_text("Failed")
    rig.model.play(["Made."])
    press(page, "Retry")
    expect(page.locator(".markdown")).to_have_text("Made.")
    button(page, "Edit and resend").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("Delete m")
    press(page, "Rewind")
    expect(box(page)).to_have_value("Make m.")
    expect(page.locator(".message")).to_have_count(0)
    assert not rig.file("m").exists()


@pytest.mark.both_sizes
def test_undo_names_its_turn_and_files_and_takes_no_other(rig, open_app):
    rig.turn([Reply(calls=[WRITE]), "Written."], "Write it.")
    rig.turn(["Just talk."], "Talk.", session=rig.sessions[-1])
    page = open_app()
    button(page, "Undo this turn").evaluate("button => { button.click(); setTimeout(() => button.click()) }")
    expect(page.get_by_role("dialog", name="Undo turn 2?")).to_contain_text("Talk.No file changes.")
    button(page, "Undo").evaluate("button => { button.click(); button.click() }")
    expect(page.locator(".message")).to_have_text(["Write it."])
    press(page, "Undo this turn")
    expect(page.get_by_role("dialog", name="Undo turn 1?")).to_contain_text("Delete m")
    rig.turn(["From elsewhere."], "Meanwhile.", session=rig.sessions[-1])
    press(page, "Undo")
    expect(page.locator(".toast[data-tone=bad]")).to_be_visible()
    assert len(rig.events(p.TurnUndone)) == 1
    assert rig.file("m").exists()


@pytest.mark.both_sizes
def test_typed_text_outlasts_back_a_reload_and_a_closed_tab(rig, device, open_app):
    questions = [{"question": "Which?", "options": ["A", "B"]}, {"question": "Why?"}]
    session = rig.start(steps(Call("AskUserQuestion", {"questions": questions}), "Done."))
    page = open_app("new")
    box(page).fill("A first prompt")
    go(page, f"s/{session}")
    page.get_by_label("B", exact=True).check()
    page.get_by_label("Your answer", exact=True).fill("Because.")
    box(page).fill("A draft")
    attach(page, "shot.png", picture((20, 20)), "image/png")
    until(lambda: page.evaluate(STORED_KEYS), "the attachment to be stored")
    page.go_back()
    expect(box(page)).to_have_value("A first prompt")
    page.reload()
    expect(box(page)).to_have_value("A first prompt")
    address = page.url.replace("new", f"s/{session}")
    page.close()
    page = device.visit(address)
    expect(box(page)).to_have_value("A draft")
    expect(page.locator(".attachments")).to_have_text("shot.png")
    press(page, "Answer")
    expect(page.locator(".markdown")).to_have_text("Done.")
    assert rig.events(p.InteractionClosed)[0].answer.answers == ("B", "Because.")


@pytest.mark.both_sizes
def test_a_withdrawn_message_returns_with_its_attachments(rig, open_app):
    rig.start([Reply("Thinking it over", stall=(hold := threading.Event())), "Seen."])
    page = open_app()
    attach(page, "shot.png", picture((20, 20)), "image/png")
    attach(page, "notes.txt", "High 🌊".encode(), "text/plain")
    send(page, "Look.", "Queue")
    press(page, "Withdraw")
    expect(box(page)).to_have_value(re.compile(r"^Look\.$"))
    expect(page.locator(".attachments li")).to_have_count(2)
    hold.set()
    press(page, "Send")
    expect(page.locator(".message img")).to_have_js_property("naturalWidth", 20)
    expect(page.locator(".message .attached")).to_have_text("notes.txt")
    assert "High 🌊" in rig.events(p.UserMessage)[-1].text


@pytest.mark.both_sizes
def test_a_long_session_opens_at_its_end_and_keeps_the_readers_place(rig, open_app):
    rig.session()
    rig.model.play(lambda request: f"Answer to {request.prompts[-1]}")
    for number in range(19):
        rig.send(f"number {number}.")
    rig.wait(turn=rig.send("the last."))
    page = open_app()
    last, early = page.get_by_text("Answer to the last.", exact=True), page.get_by_text("number 4.", exact=True)
    expect(last).to_be_in_viewport()
    assert page.locator(".message").count() < 20
    press(page, "Show earlier")
    expect(page.locator(".message")).to_have_count(20)
    early.evaluate(
        "line => new Promise(done => { line.scrollIntoView(); requestAnimationFrame(() => setTimeout(done)) })"
    )
    place = early.bounding_box()["y"]
    open_tab(page, "Work")
    expect(early).to_have_count(0)
    open_tab(page, "Conversation")
    assert early.bounding_box()["y"] == pytest.approx(place, abs=2)
    press(page, "Latest")
    expect(last).to_be_in_viewport()


@pytest.mark.both_sizes
def test_long_output_shows_its_end_and_its_status(rig, open_app):
    rig.turn(steps(bash("seq 200; echo FAILED; exit 1"), "It failed."))
    page = open_app()
    expect(page.locator(".output pre")).to_have_text(re.compile(r"^19\d\n[\s\S]*200\nFAILED\n.*1"))
    expect(page.locator(".output pre")).to_be_in_viewport(ratio=1)
    expect(page.locator(".fold .pill")).to_have_text("Failed")
    press(page, re.compile("earlier lines"))
    expect(page.locator(".output pre")).to_have_text(re.compile(r"^1\n2\n"))


@pytest.mark.both_sizes
def test_each_child_shows_its_task_its_step_and_its_need(rig, open_app):
    hold = threading.Event()
    children = {"Ponder.": steps(Reply("Hm", stall=hold)), "Write m.": steps(WRITE, "Written."), "Greet.": steps("Hi.")}
    spawns = [Call("agent_spawn", {"prompt": task, "name": task[:5].lower()}) for task in children]
    parent = steps(Call("load_tools", {"group": "agents"}), *spawns, "Waiting.")
    rig.start(lambda asked: next((children[t] for t in children if t in asked.prompts[0]), parent)(asked), mode="ask")
    page = open_app(f"s/{rig.sessions[-1]}/work")
    said = [r"Ponder\.Thinking.*running", r"Write m\.Allow Write m\?.*needs you", r"Greet\.completed"]
    expect(page.locator(".panel li")).to_have_text([re.compile(words) for words in said])
    open_tab(page, "Conversation")
    expect(page.locator(".prompt strong")).to_have_text("write: Allow Write m?")
    press(page, "Yes")
    open_tab(page, "Work")
    press(page, re.compile("^write"))
    expect(page.locator(".markdown")).to_have_text("Written.")
    assert rig.file("m").exists()


def test_a_job_has_a_live_terminal_and_a_sandboxed_servers_port_is_a_link(rig, open_app):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    rig.file("index.html", "Served from the sandbox")
    command = f"read -p 'Name? ' name; echo hello $name; python3 -m http.server -b 127.0.0.1 {port}"
    rig.turn(steps(bash(command, run_in_background=True, pty=True), "Started."), mode="auto")
    page = open_app()
    press(page.locator(".rail"), re.compile("^read"))
    expect(page.locator(".terminal")).to_contain_text("Name?")
    page.get_by_label("Type into the job").press_sequentially("Ada\n")
    expect(page.locator(".terminal")).to_contain_text("hello Ada")
    link = page.get_by_role("link", name=f"Port {port}").get_attribute("href")

    def is_served():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    until(is_served, "the port to be published")
    assert page.request.get(link).text() == "Served from the sandbox"
    press(page, "Stop the job")
    expect(page.locator(".job .pill")).to_have_text("stopped")
