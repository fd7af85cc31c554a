import pytest

from moorage import protocol as p
from moorage.root import is_locked
from moorage.testing import Reply, ScriptedModel
from tests.frontends.tui.user import opened
from tests.rig import bash, gated


async def test_a_first_run_leads_through_set_up_and_then_sends_the_prompt(rig):
    rig.root.config.write_text("")
    with ScriptedModel(["Ahoy."], key="right-key") as model:
        async with opened(rig, prompt="Hello.") as user:
            await user.sees("Choose a provider")
            for typed, step in (
                ("another", "A name for the server"),
                ("local-setup", "Its address"),
                ("no address", "base_url"),
                (model.url, "The key for"),
                ("wrong-key", "Nothing was kept."),
            ):
                user.app.screen.focused.clear()
                user.send(typed)
                await user.sees(step)
            user.paste("right-key")
            await user.sees("•••")
            assert "right-key" not in user.screen
            user.press("enter")
            await user.sees("Choose a model", "local-setup/model")
            user.press("enter")
            await user.sees("Ahoy.")
    assert rig.client.call(p.ConfigQuery()).values["model"] == "local-setup/model"


async def test_a_missing_sandbox_is_shown_with_its_cause(rig):
    rig.without_a_sandbox()
    async with opened(rig, mode="auto") as user:
        await user.sees("auto · no sandbox", "No permissions")


@pytest.mark.e2e
async def test_a_host_restart_is_a_brief_notice_and_a_stopped_host_stays_stopped(own):
    async with opened(own, [Reply(calls=[bash(f"echo early; {gated()}")]), "Done.", "Back."], prompt="Go.") as user:
        await user.sees("  early")
        user.type("my draft")
        own.kill_host()
        await user.sees("The host restarted.")
        own.file("go", "")
        await user.sees("Done.")
        assert (user.draft, user.screen.count("  early")) == ("my draft", 1)
        assert own.wait(user.session).status == "completed"
        own.stop_host()
        await user.sees("The host is not running")
        assert not is_locked(own.root.host_lock)
        user.press("enter")
        await user.sees("Back.")
