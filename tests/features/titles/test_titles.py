import threading
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.config.connections import Connections
from moorage.config.schema import Config, Price
from moorage.features.titles.feature import is_cheap
from moorage.providers.prices import ModelFacts, PriceTier
from moorage.runtime.attempt import ModelTarget
from moorage.testing import Reply
from tests.rig import refusal

PROMPT = "The login test fails about one time in ten, so find out why and fix it."


def with_title_model(rig, extra=""):
    model = rig.client.call(p.SessionPreview(cwd=str(rig.workspace))).model
    rig.configure(f'[titles]\nmodel = "{model}"\n{extra}')


def generate(rig):
    return rig.client.call(p.TitleGenerate(session_id=rig.sessions[-1])).title


def test_a_title_is_written_once_during_the_turn_and_is_metered(rig):
    with_title_model(rig)
    release = threading.Event()
    rig.model.play([Reply("Done.", stall=release)], side=['**"Flaky login test."**\nIt is short.'])
    session = rig.start(text=PROMPT)
    assert [generate(rig), generate(rig)] == ["Flaky login test"] * 2
    release.set()
    assert rig.wait().answer == "Done."
    assert {row.key: row.requests for row in rig.client.call(p.UsageQuery(session_id=session, by="kind")).rows} == {
        "main": 1,
        "title": 1,
    }


def test_a_prompt_that_a_hook_blocks_is_not_sent_for_a_title(rig):
    with_title_model(rig, '[[hooks.UserPromptSubmit]]\ncommand = "sleep 0.3; exit 2"')
    rig.start(["Done."], PROMPT)
    generate(rig)
    assert (rig.wait().status, rig.model.requests) == ("failed", [])


@pytest.mark.parametrize("case", ["an unknown server", "turned off", "a short prompt", "unattended"])
def test_no_request_is_made_for(rig, case):
    if case != "an unknown server":
        with_title_model(rig, "generate = false" if case == "turned off" else "")
    prompt = "Fix it." if case == "a short prompt" else PROMPT
    rig.turn(["Done."], prompt, limits=p.Limits(unattended=case == "unattended"))
    assert (generate(rig), len(rig.model.requests)) == (prompt, 1)


def test_a_run_asks_for_no_title_even_with_a_model_for_it(rig):
    with_title_model(rig)
    rig.model.play(["Done."])
    assert (rig.cli("run", PROMPT).returncode, len(rig.model.requests)) == (0, 1)


def test_rename_with_no_title_asks_the_sessions_model_and_a_failure_changes_nothing(rig):
    rig.model.play(["Done."], side=[Reply("Down.", status=500), "Sure! " * 20, "Login fix"])
    rig.turn(text=PROMPT)

    def rename():
        return rig.client.call(p.SlashRun(line="/rename", session_id=rig.sessions[-1]))

    assert [refusal(rename).code, refusal(rename).code] == ["no_title"] * 2
    assert (rig.snapshot().session.title, rig.snapshot().session.attention) == (PROMPT, "finished")
    assert "Login fix" in rename().notices[0].text


@pytest.mark.parametrize(
    ("variables", "price", "expected"),
    [
        ({}, Price(3, 15), True),
        ({}, Price(15, 75), False),
        ({}, None, False),
        ({"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, Price(3, 15), False),
    ],
)
def test_only_a_low_known_price_at_the_providers_own_address_is_cheap(variables, price, expected):
    endpoint = Connections(Config(), Path("config.toml"), {"ANTHROPIC_API_KEY": "not-a-key", **variables}, ()).endpoint(
        None
    )
    facts = ModelFacts(tariffs=(PriceTier(0, 0, price),) if price else ())
    assert is_cheap(ModelTarget(endpoint, facts), 0) is expected
