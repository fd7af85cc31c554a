"""Tasks, skills, goals, child agents and MCP servers, through an editor."""

import signal
import threading

import pytest
from acp import schema as s

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.mcp.support import Sloppy
from tests.frontends.acp.editor import failure, shown, statuses, stop_reason
from tests.rig import FULL_MODE, bash, gated, steps, until

AGENTS = Call("load_tools", {"group": "agents"})
SPAWN = Call("agent_spawn", {"prompt": "Child.", "name": "scout"})


def family(parent, child):
    return lambda request: (child if request.prompts[0].startswith("Child.") else parent)(request)


def test_the_task_ledger_is_the_plan(editor):
    editor.new()
    calls = [
        *(Call("task_create", {"subject": subject}) for subject in ("Port", "Test", "Ship")),
        Call("task_update", {"id": "1", "status": "in_progress"}),
        Call("task_update", {"id": "3", "status": "blocked", "reason": "No key"}),
    ]
    editor.prompt([Reply(calls=calls), "Done."])
    plan = editor.updates("plan")[-1]
    entries = [(entry["content"], entry["status"]) for entry in plan["entries"]]
    assert entries == [("Port", "in_progress"), ("Test", "pending"), ("Ship (blocked: No key)", "pending")]
    editor.lines.clear()
    editor.reopen("resume", editor.session)
    assert editor.until(lambda: editor.updates("plan")) == [plan]


def test_skills_are_commands(rig, editor):
    rig.file(
        ".agents/skills/ship/SKILL.md", "---\nname: ship\ndescription: Ship it\nargument-hint: [tag]\n---\nTag first."
    )
    editor.new()
    (update,) = editor.until(lambda: editor.updates("available_commands_update"))
    assert {"name": "ship", "description": "Ship it", "input": {"hint": "[tag]"}} in update["availableCommands"]
    editor.prompt(["Done."], "/ship v2")
    assert b"Tag first." in rig.model.requests[0].raw
    rig.file(".agents/skills/test/SKILL.md", "---\nname: test\ndescription: Test it\n---\nRun them.")

    def offered_in_a_new_session():
        editor.new()
        return str(editor.until(lambda: editor.updates("available_commands_update")))

    until(lambda: "Test it" in offered_in_a_new_session(), "the new skill")


def test_a_prompt_lasts_as_long_as_its_goal_and_a_cancel_pauses_that(rig, editor):
    editor.new()
    rig.model.play(["One.", "Two."], side=["Continue: not yet.", "Achieved: it holds."])
    assert editor.prompt(None, "/goal All is well") == "end_turn"
    assert editor.said() == "One.\n\nTwo.\n\nGoal achieved after 2 turns. it holds.\n\n"
    assert editor.updates("user_message_chunk") == []
    rig.model.play(["Three."], side=[Reply(stall=threading.Event())])
    prompting = editor.start(None, "/goal More")
    rig.model.wait_for_request(6)
    editor.cancel()
    assert stop_reason(prompting) == "cancelled" and rig.snapshot().goal.status == "paused"
    editor.prompt(None, "/goal clear")
    assert rig.snapshot().goal is None


def test_a_goal_takes_a_check_as_in_the_terminal(rig, editor):
    editor.new()
    assert editor.prompt(steps(bash("touch done"), "Made."), "/goal It is made --check test -e done") == "end_turn"
    goal = rig.snapshot().goal
    assert (goal.condition, goal.check, goal.status) == ("It is made", "test -e done", "achieved")


def test_resuming_a_goal_whose_turn_did_the_work_ends_the_prompt_with_no_turn(rig, editor):
    editor.new()
    rig.model.play(steps(bash(gated()), "Made."))
    session = rig.sessions[-1]
    rig.client.call(p.GoalSet(session_id=session, condition="It began.", check="test -e started"))
    rig.started()
    rig.client.call(p.GoalPause(session_id=session))
    rig.file("go", "")
    rig.idle()
    assert editor.prompt(None, "/goal resume") == "end_turn"
    assert (rig.snapshot().goal.status, len(rig.events(p.TurnStarted))) == ("achieved", 1)


def test_a_side_question_is_answered_before_its_prompt_ends(editor):
    editor.new()
    editor.prompt(["Done."], "Do it.")
    assert editor.prompt(["Because."], "/btw Why?") == "end_turn"
    assert "Because." in editor.said()


def test_a_goal_that_is_resumed_is_a_prompt_like_any_other(rig, connect):
    editor = connect(rig)

    def at_work(words):
        prompting = editor.start([Reply(words, stall=threading.Event())], words)
        editor.until(lambda: editor.said().endswith(words))
        editor.lines.clear()
        return prompting

    editor.new()
    assert failure(lambda: editor.prompt(None, "/goal resume")).data == {"code": "not_found"}
    for words in ("/goal All is well", "/goal resume"):
        prompting = at_work(words)
        editor.cancel()
        assert stop_reason(prompting) == "cancelled" and rig.snapshot().goal.status == "paused"
    rig.model.play(["One.", "Two."], side=["Continue: not yet.", "Achieved: it holds."])
    assert editor.prompt(None, "/goal Resume") == "end_turn" and "Two.\n\nGoal achieved" in editor.said()
    at_work("/goal More")
    editor.cancel()
    at_work("/goal resume")
    editor.kill(signal.SIGKILL)
    assert rig.idle().goal.status == "paused"


def test_a_childs_approval_is_asked_under_the_root_after_its_call_is_announced(rig, editor):
    editor.new("ask")
    child = steps(Call("Write", {"path": "m", "content": "made"}), "Written.")
    prompting = editor.start(family(lambda r: steps(AGENTS, SPAWN, f"Over {len(r.prompts)}.")(r), child))
    asked = editor.asked()
    *_, announced = editor.calls()
    assert asked.fields["session_id"] == editor.session
    assert asked.fields["tool_call"].tool_call_id == announced[0]["toolCallId"]
    assert (announced[0]["title"], statuses(announced)) == ("Write m (scout)", ["pending"])
    editor.until(lambda: "Over 1." in editor.said())
    asked.choose("allow_once")
    assert stop_reason(prompting) == "end_turn" and rig.file("m").exists()
    assert statuses(editor.calls()[-1]) == ["pending", "in_progress", "completed"]
    assert editor.said().endswith("Over 2.") and "Written." not in editor.said()


def test_a_cancel_stops_the_children_of_a_turn_that_has_ended(rig, editor):
    editor.new()
    prompting = editor.start(family(steps(AGENTS, SPAWN, "Over."), steps(bash(gated()))))
    rig.started()
    rig.next_event(p.TurnEnded)
    editor.cancel()
    assert stop_reason(prompting) == "cancelled"
    assert [agent.status for agent in rig.idle().agents] == ["cancelled"]


def test_another_clients_stop_between_turns_cancels_the_prompt(rig, editor):
    editor.new()
    prompting = editor.start(family(steps(AGENTS, SPAWN, "Over."), steps(bash(gated()))))
    rig.started()
    rig.next_event(p.TurnEnded)
    rig.stop()
    assert stop_reason(prompting) == "cancelled"


def test_the_editors_mcp_servers_are_connected_beside_the_users_own(rig, editor):
    own, given = Sloppy(rig, "own"), Sloppy(rig, "given")
    rig.configure(own.table(), top='permissions.allow = ["mcp__own", "mcp__given"]')
    program, *words = given.command
    editor.new(mcp_servers=[s.McpServerStdio(name="given", command=program, args=words, env=[])])

    def use(name):
        editor.lines.clear()
        calls = [
            Reply(calls=[Call("load_tools", {"group": name})]),
            Reply(calls=[Call(f"mcp__{name}__echo", {"text": "hi"})]),
        ]
        assert editor.prompt([*calls, "Done."]) == "end_turn"
        last = editor.calls()[-1][-1]
        return last["status"] == "completed" and "hi" in shown(last)

    assert use("given") and use("own")
    editor.reopen("resume", editor.session, mcp_servers=[])
    assert use("own") and not use("given")


def test_a_server_of_the_editors_that_cannot_be_used_does_not_stop_the_session(rig, editor):
    params = {"cwd": str(rig.workspace), "mcpServers": [{"name": "odd", "type": "pigeon"}]}
    editor.session = editor.exchange("session/new", params)["result"]["sessionId"]
    assert editor.prompt(["Done."]) == "end_turn" and "odd, from the editor, is left out" in editor.said()


@pytest.mark.settings(FULL_MODE)
def test_an_open_link_card_does_not_hold_a_prompt_whose_children_have_ended(rig, editor):
    editor.new()
    card = (Call("load_tools", {"group": "machines"}), Call("environment_link"))
    prompting = editor.start(family(steps(AGENTS, SPAWN, *card, "Over."), steps(bash(gated()), "Done.")))
    rig.next_event(p.TurnEnded)
    rig.file("go", "")
    assert stop_reason(prompting) == "end_turn" and rig.snapshot().session.status == "waiting"
    rig.stop()
