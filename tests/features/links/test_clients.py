"""A card on the web page and in an editor."""

import contextlib
import shutil

import pytest

from moorage import protocol as p
from moorage.testing import Call
from tests.features.links.machines import MACHINES
from tests.frontends.gateway.site import Gateway
from tests.rig import steps

pytestmark = pytest.mark.e2e


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_web_page_links_and_then_offers_the_existing_link(pair):
    from playwright.sync_api import expect

    from tests.frontends.gateway.web.browser import chromium

    laptop = pair.laptop
    with chromium() as browser, contextlib.closing(Gateway(laptop.root.path)) as gateway:
        page = browser.new_page()
        page.goto(f"{gateway.url}/#pair={laptop.client.call(p.PairingBegin(mode='full')).code}")
        page.locator(f'.session-links a[href="#/s/{pair.card(hint="<b>the box</b>").session_id}"]').click()
        expect(page.locator(".prompt")).to_contain_text("<b>the box</b>")
        page.get_by_label("Address").fill(pair.gateway.url)
        expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible()
        page.get_by_label("Highest mode there").select_option("ask")
        page.get_by_label("Pairing code").fill(pair.code())
        page.get_by_role("button", name="Link", exact=True).click()
        expect(page.locator(".prompt")).to_have_count(0)
        assert [link.access for link in pair.links()] == ["ask"]
        page.locator(f'.session-links a[href="#/s/{pair.card().session_id}"]').click()
        page.get_by_role("button", name="Use box (ask)").click()
        assert laptop.next_event(p.CardSettled).status == "linked"


def test_an_editor_is_told_how_to_answer_and_is_asked_for_nothing(pair):
    from tests.frontends.acp.editor import Editor, stop_reason

    pair.laptop.model.play(steps(MACHINES, Call("environment_link"), "Asked."))
    with contextlib.closing(Editor(pair.laptop)) as editor:
        editor.new()
        assert stop_reason(editor.start()) == "end_turn"
        assert "`moorage pending` says how to answer" in str(editor.updates()) and editor.requests() == []
