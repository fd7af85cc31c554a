"""A card in the terminal UI, on the web page and in an editor."""

import asyncio
import contextlib
import shutil

import pytest

from moorage import protocol as p
from moorage.testing import Call
from tests.gateway.site import Gateway, files_holding
from tests.links.machines import MACHINES
from tests.rig import steps

pytestmark = pytest.mark.e2e


def test_the_terminal_ui_leaves_the_composer_free_and_takes_the_code_in_a_dialog(pair):
    from tests.tui.user import opened

    laptop, code = pair.laptop, pair.code()
    card = pair.card(url=pair.gateway.url, reason="The suite is slow here.")

    async def answer():
        async with opened(laptop, session=card.session_id) as user:
            await user.sees(f"Link the machine at {pair.gateway.url}?", "/link answers")
            user.send("One moment.")
            await user.until(lambda: len(laptop.events(p.TurnEnded)) == 2)
            user.send("/link")
            for shown in ("The suite is slow here.", "Its address", "The highest mode"):
                await user.sees(shown)
                user.press("enter")
            await user.sees("Pairing code")
            user.type(code)
            await user.sees("•" * len(code))
            user.press("enter")
            await user.sees("box is linked")
            await user.sees_no("/link answers")

    asyncio.run(answer())
    assert [link.access for link in pair.links()] == ["auto"] and files_holding(laptop.root.path, code) == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_web_page_links_and_then_offers_the_existing_link(pair):
    from playwright.sync_api import expect, sync_playwright

    laptop = pair.laptop
    with sync_playwright() as playwright, contextlib.closing(Gateway(laptop.root.path)) as gateway:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page = browser.new_page()
        page.goto(f"{gateway.url}/#pair={laptop.client.call(p.PairingBegin(mode='full')).code}")
        page.locator(f'.sessions a[href="#/s/{pair.card(hint="<b>the box</b>").session_id}"]').click()
        page.get_by_text("<b>the box</b>", exact=True).last.wait_for()
        page.locator("form.card:not([inert])").get_by_label("Address").fill(pair.gateway.url)
        page.get_by_label("Access").select_option("ask")
        page.get_by_label("Pairing code").fill(pair.code())
        page.get_by_role("button", name="Link", exact=True).click()
        expect(page.locator("form.card")).to_have_count(0)
        assert [link.access for link in pair.links()] == ["ask"]
        page.locator(f'.sessions a[href="#/s/{pair.card().session_id}"]').click()
        page.get_by_role("button", name="Use box (ask)").click()
        assert laptop.next_event(p.CardSettled).status == "linked"


def test_an_editor_is_told_how_to_answer_and_is_asked_for_nothing(pair):
    from tests.acp.editor import Editor

    pair.laptop.model.play(steps(MACHINES, Call("environment_link"), "Asked."))
    with contextlib.closing(Editor(pair.laptop)) as editor:
        editor.new()
        assert stop_reason(editor.start()) == "end_turn"
        assert "`moorage pending` says how to answer" in str(editor.updates()) and editor.requests() == []
