"""Drives the web app in a real Chromium. The tests, the screenshots and the benchmark share this."""

import contextlib
import re
import shutil
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from moorage import protocol as p
from tests.rig import PATIENCE

SIZES = {
    "phone": {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True},
    "desktop": {"viewport": {"width": 1440, "height": 900}},
}
EXPECTED_NOISE = re.compile("WebSocket connection|Failed to load resource|does not support the Push API")

expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def chromium():
    """It can resolve no name, so nothing in it reaches beyond this machine, not even its push service."""
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class Device:
    """One browser profile. Any error in its console, and any request to another site, ends up in `faults`."""

    def __init__(self, browser, size, **options):
        self.context = browser.new_context(**{**SIZES[size], "reduced_motion": "reduce", **options})
        self.context.set_default_timeout(PATIENCE * 1000)
        self.faults = []
        self.context.on("weberror", lambda error: self.faults.append(error.error.stack))
        self.context.on("console", self._note_console)
        self.context.on("request", self._note_request)

    def _note_console(self, line):
        if line.type == "error" and not EXPECTED_NOISE.search(line.text):
            self.faults.append(line.text)

    def _note_request(self, request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost", None):
            self.faults.append(request.url)

    def visit(self, url):
        page = self.context.new_page()
        page.goto(url)
        return page

    def pair(self, rig, gateway, path="", access="full"):
        page = self.visit(f"{gateway.url}/#pair={rig.client.call(p.PairingBegin(mode=access)).code}")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        go(page, path)
        return page


def go(page, path):
    page.evaluate("path => location.hash = path", f"#/{path}")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=isinstance(name, str) or None)


def press(scope, name):
    button(scope, name).click()


def pick(page, chip, option):
    """Opens one of the lists beside a message box, and chooses from it."""
    press(page, re.compile(f"^{chip}: "))
    page.get_by_role("option").filter(has=page.get_by_text(option, exact=True)).click()


def open_tab(page, name):
    page.locator(".tabs").get_by_role("link", name=name).click()


def box(page):
    return page.get_by_label("Message", exact=True)


def send(page, text, verb="Send"):
    box(page).fill(text)
    press(page.locator(".composer"), verb)
