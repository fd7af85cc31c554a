import asyncio

import pytest

from moorage import protocol as p
from tests.rig import files_holding

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("is_in_link", [False, True])
def test_the_terminal_ui_leaves_the_composer_free_and_takes_the_code_in_a_dialog(pair, is_in_link):
    from tests.frontends.tui.user import opened

    laptop, code = pair.laptop, pair.code()
    card = pair.card(url=pair.gateway.url, reason="The suite is slow here.")

    async def answer():
        async with opened(laptop, session=card.session_id) as user:
            await user.sees(f"Link the machine at {pair.gateway.url}?", "/link answers")
            user.send("One moment.")
            await user.until(lambda: len(laptop.events(p.TurnEnded)) == 2)
            user.send("/link")
            await user.sees("The suite is slow here.")
            user.press("enter")
            await user.sees("The machine's address")
            user.send(f"/#pair={code}" if is_in_link else "")
            await user.sees("The highest mode")
            user.press("enter")
            if not is_in_link:
                await user.sees("Pairing code")
                user.type(code)
                await user.sees("•" * len(code))
                user.press("enter")
            await user.sees("box is linked")
            await user.sees_no("/link answers")

    asyncio.run(answer())
    assert [link.access for link in pair.links()] == ["auto"] and files_holding(laptop.root.path, code) == []
