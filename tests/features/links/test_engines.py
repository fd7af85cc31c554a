"""The tools that an outside agent is lent."""

import asyncio

import pytest

from moorage import protocol as p
from tests.features.engines.test_engines import Outsider
from tests.rig import FULL_MODE, refusal, until


def running(outsider, **settings):
    """The server that a new session's engine is given, once its turn is under way."""
    outsider.play(*[[["await_cancel"]]] * 3)
    count = len(outsider.prompts())
    outsider.start(**settings)
    until(lambda: len(outsider.prompts()) > count, "the prompt")
    return next(iter(outsider.heard("session/new")[-1]["mcpServers"]), None)


def call(rig, server, name, **arguments):
    return rig.client.call(p.LentToolCall(credential=server["env"][0]["value"], name=name, arguments=arguments))


@pytest.mark.settings(FULL_MODE)
def test_each_session_has_a_credential_of_its_own_which_works_only_in_its_turn(pair):
    laptop, outsider = pair.laptop, Outsider(pair.laptop)
    first, second = running(outsider), running(outsider)
    one, same, other = (call(laptop, s, "environment_link", client_request_id="k").text for s in (first, first, second))
    assert one == same != other
    assert [len(laptop.snapshot(session).interactions) for session in laptop.sessions] == [1, 1]
    laptop.stop()
    assert "turn has ended" in call(laptop, second, "environment_link", client_request_id="late").text
    assert laptop.snapshot().interactions == ()
    assert call(laptop, first, "Bash", command="true").is_error
    assert refusal(lambda: call(laptop, {"env": [{"value": "é"}]}, "agent_list")).code == "unauthorized"


def test_an_engine_is_held_to_its_mode_and_its_exact_tool_list(rig):
    outsider = Outsider(rig)
    server = running(outsider, mode="auto")
    assert call(rig, server, "environment_link").text.startswith("capability_denied")
    assert "takes full mode" in call(rig, server, "agent_spawn", prompt="Go.", engine="other").text
    assert "above your own mode" in call(rig, server, "agent_spawn", prompt="Go.", mode="full").text
    assert rig.snapshot().agents == ()
    assert running(outsider, tools=("Read",)) is None


@pytest.mark.e2e
def test_the_official_client_hands_work_to_a_linked_machine_through_that_server(pair):
    from mcp import Client, StdioServerParameters

    pair.link()
    pair.box.model.play(["Built."])
    server = running(Outsider(pair.laptop))
    variables = {variable["name"]: variable["value"] for variable in server["env"]}

    async def use():
        async with Client(StdioServerParameters(command=server["command"], args=server["args"], env=variables)) as mcp:
            names = {tool.name for tool in (await mcp.list_tools()).tools}
            await mcp.call_tool("agent_spawn", {"prompt": "Build.", "name": "b", "machine": "box"})
            return names, (await mcp.call_tool("agent_wait", {})).content[0].text

    names, result = asyncio.run(use())
    assert names >= {"agent_spawn", "agent_send", "agent_cancel", "environment_link", "environment_list"}
    assert result == "Agent b completed.\nBuilt." and pair.laptop.snapshot().queue == ()
