"""Each request begins with the one before, whatever changes short of a compaction."""

from itertools import pairwise

import pytest

from moorage import protocol as p
from moorage.providers.formats import FORMATS
from moorage.testing import Call, Reply
from tests.features.mcp.support import Sloppy, load, outside_tools, serve
from tests.providers.vendors import check_types
from tests.rig import bash, steps

MODELS = {"anthropic": "claude-opus-5-5", "openai-responses": "gpt-6.2-sol", "gemini": "gemini-3.8-flash"}


def breaks(rig):
    requests = [request for request in rig.model.requests if request.is_main]
    return sum(not later.raw.startswith(earlier.raw[:-2]) for earlier, later in pairwise(requests))


def through(name, **arguments):
    return Call("call_tool", {"name": name, "arguments": arguments})


@pytest.mark.parametrize("api", FORMATS)
@pytest.mark.e2e
def test_twenty_steps_that_load_two_groups_and_leave_plan_mode_keep_their_prefix_and_thinking(rig, api):
    serve(rig, api=api, top='permissions.allow = ["mcp__docs"]', tools=[{"name": "look"}])
    calls = [Call("Glob", {"pattern": f"*.{n}"}) for n in range(19)]
    calls[2], calls[3] = load("memory"), through("memory_search", query="x")
    calls[6], calls[7] = Call("ProposePlan", {"plan": "Do."}), Call("Write", {"file_path": "f", "content": "x"})
    calls[10], calls[11], calls[12] = load(), through("mcp__docs__look"), Call("mcp__docs__look")
    script = steps(*(Reply(calls=[call], reasoning=f"Thought {n}.") for n, call in enumerate(calls)), "Done.")
    rig.start(script, mode="read-only", model=f"scripted/{MODELS.get(api, 'model')}")
    rig.answer(rig.asked())
    assert (rig.wait().steps, breaks(rig)) == (20, 0)
    assert [result.text for result in rig.events(p.ToolFinished) if result.status != "ok"] == []
    last = rig.model.requests[-1]
    check_types(api, last.body)
    assert last.raw.count(b"Thought ") == 19 or last.raw.count(b'"sig000') == 19
    assert {"memory_save", "mcp__docs__look"} <= set(last.tools) and "ProposePlan" not in last.tools
    assert last.prompts == ["Do it."] and "Mode: auto." in last.results[6]


def test_changes_between_turns_are_appended_across_a_restart_and_a_compaction_takes_them_in(own):
    own.file("AGENTS.md", "Use tabs.")
    own.turn(["Yes."], "x" * 5000, mode="auto")
    session = own.sessions[-1]
    own.file("AGENTS.md", "Use spaces.")
    serve(own)
    own.turn(["Yes."], session=session, mode="read-only")
    told = own.model.requests[-1].prompts[-1]
    assert all(text in told for text in ("Use spaces.", "Mode: read-only", "ProposePlan", "docs"))
    own.kill_host()
    own.turn(["Yes."], session=session)
    assert (breaks(own), own.model.requests[-1].prompts[-1]) == (0, "Do it.")

    own.client.call(p.SessionCompact(session_id=session))
    own.wait()
    own.turn(["Yes."], session=session)
    last = own.model.requests[-1]
    assert b"Use tabs." not in last.raw and "Use spaces." in last.body["messages"][0]["content"]
    assert "ProposePlan" in [tool["function"]["name"] for tool in last.body["tools"]]


def test_instructions_that_are_switched_off_leave_the_request(rig):
    rig.file("AGENTS.md", "Use tabs.")
    rig.turn(["Yes."], mode="auto")
    rig.configure("[instructions]\nenabled = false")
    rig.turn(["Yes."], session=rig.sessions[-1])
    assert b"Use tabs." not in rig.model.requests[-1].raw


def test_a_tool_that_is_called_through_call_tool_obeys_its_own_rules_and_list(rig):
    rig.configure('[permissions]\ndeny = ["Bash(touch *)"]')
    calls = [through("Bash", command="touch m"), through("memory_save", text="x"), Call("call_tool"), bash("true")]
    rig.turn(steps(*calls, "Done."), mode="auto")
    assert [result.status for result in rig.events(p.ToolFinished)] == ["denied", "error", "error", "ok"]


def test_after_an_undo_a_request_extends_the_one_before_the_undone_turn_with_its_thinking(rig):
    rig.configure(api="anthropic")
    rig.turn([Reply(calls=[load("memory")], reasoning="Kept."), "Yes."], mode="auto")
    session, before = rig.sessions[-1], rig.model.requests[-1]
    rig.turn([Reply(calls=[load("machines")]), "Yes."], session=session)
    assert rig.cli("undo", session).returncode == 0
    rig.turn(["Yes."], session=session)
    last = rig.model.requests[-1]
    assert last.raw.startswith(before.raw[:-2]) and b"Kept." in last.raw and "environment_list" in last.tools


def test_the_hit_rate_is_shown_for_each_request(rig):
    rig.turn([Reply("Yes.", usage=p.Usage(input=250, cache_read=750))], mode="auto")
    assert "1,000     75%" in rig.cli("inspect", rig.sessions[-1]).stdout


def test_a_server_whose_tools_change_keeps_the_prefix(rig):
    serve(rig, tools=[{"name": "old"}])
    rig.turn(steps(load(), "Yes."), mode="auto")
    rig.configure(Sloppy(rig, "other", tools=[{"name": "new"}]).table().replace('"other"', '"docs"', 1))
    rig.turn(["Yes."], session=rig.sessions[-1])
    assert (outside_tools(rig), breaks(rig)) == (["mcp__docs__new"], 0)
