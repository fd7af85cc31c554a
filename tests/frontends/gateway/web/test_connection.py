"""Pairing, and how the page fares when the host, the gateway or the network goes."""

import json
import signal
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from moorage import protocol as p
from moorage.testing import Call
from tests.frontends.gateway.test_mcp import authorize, register
from tests.frontends.gateway.web.browser import box, button, pick, press, send
from tests.frontends.gateway.web.scene import edit
from tests.rig import bash, gated, steps, until

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("size", ["phone"])
def test_a_phone_pairs_runs_a_turn_and_approves_while_a_terminal_watches(rig, gateway, device):
    rig.open_to_callers()
    rig.file("a/a.txt", "old\n")
    rig.model.play(steps(edit("a/a.txt", "old", "new"), bash("cat a/a.txt"), "It is **changed**."))
    page = device.visit(gateway.url)
    page.get_by_label("Pairing code").fill("wrong")
    press(page, "Pair")
    expect(page.locator("form .problem")).to_contain_text("wrong, used or expired")
    expect(page.locator("form .problem code")).to_have_text("moorage pair")
    page.get_by_label("Pairing code").fill(rig.json("pair")["code"].lower())
    press(page, "Pair")
    page.get_by_role("link", name="New", exact=True).click()
    pick(page, "Project", str(rig.workspace))
    pick(page, "Mode", "ask")
    send(page, "Change it.", "Start")
    expect(page.locator(".prompt .added")).to_have_text("+new")
    expect(page.locator(".prompt .name")).to_have_text("a/a.txt")
    watcher = rig.spawn("watch", session := page.url.rpartition("/")[2], "--json")
    seen = (json.loads(line) for line in watcher.stdout)
    assert next(event for event in seen if event["type"] == "interaction.opened")["interaction"]["tool"] == "Edit"
    assert rig.file("a/a.txt").read_text() == "old\n"
    press(page, "Yes")
    assert next(event for event in seen if event["type"] == "interaction.closed")["answer"]["allow"]
    expect(page.locator(".markdown strong")).to_have_text("changed")
    expect(page.locator(".output")).to_have_text("new")
    assert rig.wait(session).status == "completed"


def test_moorage_app_serves_and_opens_a_paired_page_and_pairs_a_browser_once(own, device, tmp_path):
    (opener := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$1" > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/opened'
    )
    opener.chmod(0o755)
    own.environment["BROWSER"] = str(opener)
    runs = []
    for _ in range(2):
        runs.append(own.spawn("app", "--port=0"))
        until((tmp_path / "opened").exists, "the browser")
        address = (tmp_path / "opened").read_text().strip()
        (tmp_path / "opened").unlink()
        assert "pair=" not in address
        expect(device.visit(address).get_by_text("No sessions yet")).to_be_visible()
    assert (runs[1].wait(), runs[0].poll()) == (0, None)
    assert [pairing.access for pairing in own.client.call(p.PairingList()).pairings] == ["full"]


def test_a_token_that_an_earlier_page_stored_still_works(rig, gateway, device):
    token = gateway.request("POST", "/pair", {"code": rig.client.call(p.PairingBegin()).code}).json["token"]
    page = device.visit(gateway.url)
    page.evaluate("token => localStorage.setItem('moorage.token', token)", token)
    page.reload()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def test_the_page_carries_on_through_the_death_of_the_host(own, own_gateway, device):
    session = own.start(steps(bash(f"echo before; {gated()}; echo after | tee -a effect"), "Finished."))
    page = device.pair(own, own_gateway, f"s/{session}")
    expect(page.locator(".output")).to_have_text("before")
    own.kill_host()
    own.file("go", "")
    expect(page.locator(".markdown")).to_have_text(["Finished."])
    expect(page.locator(".output")).to_have_text(["before\nafter"])
    assert own.file("effect").read_text() == "after\n"


@pytest.mark.both_sizes
def test_a_message_sent_offline_waits_through_a_closed_tab_and_arrives_once(rig, gateway, device, open_app):
    rig.turn(["Before."])
    page = open_app()
    page.evaluate("navigator.serviceWorker.ready")
    gateway.kill()
    try:
        expect(page.locator("#offline")).to_contain_text("Reconnecting")
        for text in ("Keep this.", "Not this."):
            send(page, text)
            expect(box(page)).to_have_value("")
        address = page.url
        page.close()
        page, other_tab = device.visit(address), device.visit(address)
        waiting = page.get_by_label("Outbox").locator("li")
        expect(waiting).to_have_text(["Waiting to sendKeep this.", "Waiting to sendNot this."])
        press(waiting.last, "Cancel, and edit it")
        expect(box(page)).to_have_value("Not this.")
        rig.turn(["Meanwhile."], "From the terminal.", session=rig.sessions[-1])
        rig.model.play(["Received."])
    finally:
        gateway.start()
    for tab in (page, other_tab):
        expect(tab.locator(".markdown")).to_have_text(["Before.", "Meanwhile.", "Received."])
        expect(tab.get_by_label("Outbox")).to_have_count(0)
    assert [event.text for event in rig.events(p.UserMessage)] == ["Do it.", "From the terminal.", "Keep this."]


def test_after_sleep_a_connection_that_only_looks_open_is_replaced(rig, gateway, device, open_app):
    device.context.clock.install()
    rig.turn(["Before."])
    page = open_app()
    expect(page.locator(".markdown")).to_have_text(["Before."])
    gateway.process.send_signal(signal.SIGSTOP)
    try:
        rig.turn(["While it slept."], session=rig.sessions[-1])
        page.clock.run_for(40_000)
        expect(page.locator("#offline")).to_contain_text("Reconnecting")
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_empty()
    expect(page.locator(".markdown")).to_have_text(["Before.", "While it slept."])


def test_a_request_made_while_the_socket_closes_is_sent_on_the_next_one(rig, device, open_app):
    device.context.add_init_script("""globalThis.WebSocket = class extends WebSocket {
        constructor(...given) { super(...given); globalThis.lastSocket = this; }
    }""")
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    yes = button(open_app(), "Yes")
    expect(yes).to_be_enabled()
    assert yes.evaluate("yes => (lastSocket.close(), yes.click(), lastSocket.readyState === WebSocket.CLOSING)")
    expect(yes.page.locator(".markdown")).to_have_text(["Done."])
    assert device.faults == []


def test_a_message_waits_for_the_user_if_the_outbox_fails_after_storing_it(rig, device, open_app):
    rig.turn(["Before."])
    rig.model.play(["Received."])
    page = open_app()
    page.evaluate("""() => {
        const put = IDBObjectStore.prototype.put;
        globalThis.mend = () => IDBObjectStore.prototype.put = put;
        IDBObjectStore.prototype.put = function (value, key) {
            if (key === "moorage.outbox" && value[0]?.state !== "waiting") throw new Error("The disk is full.");
            return put.call(this, value, key);
        };
    }""")
    send(page, "Keep this.")
    expect(page.get_by_label("Outbox")).to_contain_text("The disk is full.")
    page.evaluate("void mend()")
    press(page.get_by_label("Outbox"), "Try again")
    expect(page.locator(".markdown")).to_have_text(["Before.", "Received."])
    assert device.faults == []


def test_a_notification_that_the_browser_no_longer_allows_is_dropped(rig, device, open_app):
    device.context.grant_permissions(["notifications"])
    session = rig.session(mode="ask")
    page = open_app("settings")
    expect(page.get_by_text("Web Push is not available")).to_be_visible()
    expect(page.locator(f".session-links [href$='{session}']")).to_be_visible()  # only a change is announced
    page.evaluate("""() => {
        const show = ServiceWorkerRegistration.prototype.showNotification;
        ServiceWorkerRegistration.prototype.showNotification = function (title, options) {
            return show.call(this, title, options).finally(() => setTimeout(() => globalThis.wasTried = true));
        };
    }""")
    device.context.clear_permissions()
    until(lambda: page.evaluate("Notification.permission") != "granted", "the permission to end")
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), session=session)
    until(lambda: page.evaluate("globalThis.wasTried"), "the notification")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert device.faults == []


def test_a_read_only_device_follows_and_is_sent_away_when_it_is_revoked(rig, open_app):
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    page = open_app(access="read-only")
    expect(page.locator(".prompt")).to_contain_text("cannot answer")
    assert page.locator(".dock").get_by_role("button").count() == 0
    rig.client.call(p.PairingRevoke(pairing_id=rig.client.call(p.PairingList()).pairings[-1].id))
    expect(page.locator(".welcome")).to_contain_text("was revoked")
    assert page.evaluate("localStorage.length") == 0


def test_a_push_is_shown_by_the_worker_and_an_open_page_tells_without_one(rig, gateway, device, open_app):
    device.context.grant_permissions(["notifications"])
    earlier = rig.session(mode="ask")
    page = open_app("settings")
    expect(page.get_by_text("Web Push is not available")).to_be_visible()
    expect(page.locator(f".session-links [href$='{earlier}']")).to_be_visible()  # only a change is announced
    # Chromium can drop a notification if it is asked for the list of them while that one is being shown.
    record = """() => {
        const show = ServiceWorkerRegistration.prototype.showNotification;
        ServiceWorkerRegistration.prototype.showNotification = async function (title, options) {
            await show.call(this, title, options);
            globalThis.shown = `${title}: ${options.body} ${options.data}`;
        };
    }"""
    (worker,) = device.context.service_workers
    for scope in (page, worker):
        scope.evaluate(record)
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), "Needs a hand.", session=earlier)
    assert until(lambda: page.evaluate("globalThis.shown")) == f"Needs you: Needs a hand. #/s/{earlier}"
    expect(page).to_have_title("(1) Moorage")
    pushed = json.dumps({"sessionId": "abc", "title": "Fix it", "text": "Needs an approval"})
    devtools = device.context.new_cdp_session(page)
    devtools.send("ServiceWorker.enable")
    devtools.send("ServiceWorker.deliverPushMessage", {"origin": gateway.url, "registrationId": "0", "data": pushed})
    assert until(lambda: worker.evaluate("globalThis.shown")) == "Needs an approval: Fix it #/s/abc"


def test_the_consent_page_sends_the_browser_back_with_a_grant(rig, gateway, device):
    callback = f"http://127.0.0.1:{urlsplit(rig.model.url).port}/callback"
    client_id = register(gateway, callback).json["client_id"]
    page = device.visit(gateway.url + authorize(gateway, client_id, redirect_uri=callback).headers["location"])
    page.get_by_label("Pairing code").fill(rig.client.call(p.PairingBegin()).code)
    with page.expect_request(f"{callback}?*") as back:
        press(page, "Allow")
    assert parse_qs(urlsplit(back.value.url).query).keys() == {"code", "state"}
