import json
import threading

import pytest
from msgspec.structs import replace

from moorage import protocol as p
from moorage.core import fold
from moorage.core.state import SessionState
from moorage.features.goals.tools import GoalResumeTool
from moorage.testing import Call, Reply
from moorage.tools.base import NoArguments
from tests.rig import bash, gated, is_alive, refusal, steps, until


def pursue(rig, script, *, side=None, mode=None, session=None, **goal):
    rig.model.play(script, side=side)
    session = session or rig.session(mode=mode)
    rig.client.call(p.GoalSet(session_id=session, **{"condition": "It is done."} | goal))


def one_command_a_turn(command):
    return lambda request: "Done." if request.body["messages"][-1]["role"] == "tool" else Reply(calls=[bash(command)])


def verdict(word, reason="Because."):
    return f"```json\n{json.dumps({'verdict': word, 'reason': reason})}\n```"


def judgements(rig):
    return [request for request in rig.model.requests if not request.is_main]


def usage(rig):
    rows = rig.client.call(p.UsageQuery(session_id=rig.sessions[-1], by="request")).rows
    return [row.status for row in rows if row.kind == "goal_evaluation"]


def test_a_check_is_decisive_and_its_output_reaches_the_agent(rig):
    check = 'echo "only $(wc -l < tally)"; [ $(wc -l < tally) = 3 ]'
    pursue(rig, one_command_a_turn("echo x >> tally"), check=check)
    goal = rig.idle().goal
    assert (goal.status, goal.iterations, judgements(rig)) == ("achieved", 3, [])
    assert [message.origin for message in rig.events(p.UserMessage)] == ["user", "goal", "goal"]
    assert rig.model.requests[-1].prompts[-1].startswith("<host-notice>The goal does not hold yet")
    assert "only 2" in rig.model.requests[-1].prompts[-1]


def test_the_judge_is_metered_and_sees_tool_results_but_no_claims(rig):
    script = steps(bash("echo 3 tests $((1 + 1)) failing"), "TRUST ME, ALL IS WELL.")
    pursue(rig, script, side=[verdict("continue", "Two still fail."), "Achieved: they pass."])
    goal = rig.idle().goal
    assert (goal.status, goal.reason, usage(rig)) == ("achieved", "they pass.", ["ok", "ok"])
    assert b"2 failing" in judgements(rig)[0].raw
    assert b"TRUST ME" not in judgements(rig)[0].raw
    assert "Two still fail." in rig.model.requests[-2].prompts[-1]
    for event in rig.events(p.ModelRequested):  # a request between turns breaks no chain of stored requests
        rig.client.call(p.RequestQuery(session_id=rig.sessions[-1], seq=event.seq))


@pytest.mark.parametrize(
    ("goal", "side", "status", "iterations"),
    [
        ({}, lambda _: verdict("impossible"), "impossible", 1),
        ({}, lambda _: "It is not achieved, I think.", "stalled", 4),
        ({}, lambda _: '{"achieved": false}', "stalled", 4),
        ({}, lambda _: "Achieved? No, two tests fail.", "stalled", 4),
        ({}, lambda _: f"Given {{x}}, I say:\n{verdict('impossible', 'No {y}.')} {{z}}", "impossible", 1),
        ({"check": "echo took 0.$RANDOM s; false"}, None, "stalled", 4),
        ({"check": "echo x >> n; cat n; false", "max_iterations": 6}, None, "out_of_iterations", 6),
        ({"check": "false", "token_budget": 10}, None, "out_of_budget", 1),
    ],
)
def test_a_goal_that_cannot_be_reached_ends_and_says_how(rig, goal, side, status, iterations):
    pursue(rig, steps("Thinking."), side=side, **goal)
    ended = rig.idle().goal
    assert (ended.status, ended.iterations) == (status, iterations)


def test_the_token_budget_ends_a_turn_that_would_go_on(rig):
    pursue(rig, steps(bash("touch late")), token_budget=10)
    snapshot = rig.idle()
    assert (snapshot.goal.status, snapshot.turn.error.code) == ("out_of_budget", "token_budget")
    assert not rig.file("late").exists()


def test_a_cost_limit_covers_all_the_turns_of_a_goal(rig):
    rig.configure("[connections.scripted.models.model]\nprice = {input = 0, output = 1}")
    costly = Reply("Thinking.", usage=p.Usage(output=1_000_000))
    pursue(rig, steps(costly), check="echo x >> n; cat n; false", limits=p.Limits(max_cost=2.5))
    snapshot = rig.idle()
    assert (snapshot.goal.status, snapshot.turn.error.code, len(rig.model.requests)) == ("paused", "max_cost", 3)


def test_a_goal_waits_longer_each_time_and_a_message_cuts_the_wait_short(rig):
    pursue(rig, steps("Waiting."), side=lambda _: verdict("wait"))
    rig.once(lambda snapshot: snapshot.goal.wake_at)
    rig.send("Any news?")
    assert rig.once(lambda snapshot: snapshot.goal.iterations == 2).session.status == "running"
    waits = [round(e.goal.wake_at - e.at) for e in rig.events(p.GoalChanged) if e.goal.wake_at]
    assert waits == [5, 10]


def test_a_failed_turn_pauses_the_goal_until_it_is_resumed(rig):
    pursue(rig, [Reply("No.", status=400), Reply(calls=[bash("touch done")]), "Done."], check="test -e done")
    goal = rig.idle().goal
    assert (goal.status, goal.iterations, "A turn failed" in goal.reason) == ("paused", 0, True)
    assert rig.cli("goal", "resume").returncode == 0
    assert rig.idle().goal.status == "achieved"


@pytest.mark.parametrize("operation", [p.TurnStop, p.GoalPause, p.GoalClear])
def test_stopping_an_evaluation_aborts_its_request_and_records_it(rig, operation):
    pursue(rig, ["Done."], side=[Reply(verdict("achieved"), stall=threading.Event())])
    request = rig.model.wait_for_request(2)
    rig.client.call(operation(session_id=rig.sessions[-1]))
    assert usage(rig) == ["aborted"]
    assert request.hung_up.wait(30)
    assert getattr(rig.idle().goal, "status", "paused") == "paused"


def test_a_host_that_closes_settles_the_evaluation_and_the_next_makes_it_again(own):
    pursue(own, ["Done."], side=[Reply(verdict("impossible"), stall=threading.Event()), verdict("achieved")])
    request = own.model.wait_for_request(2)
    own.stop_host()
    assert request.hung_up.wait(30)
    assert (own.idle().goal.status, usage(own)) == ("achieved", ["aborted", "ok"])


def test_a_verdict_on_a_goal_that_has_changed_is_dropped(rig):
    late = threading.Event()
    pursue(rig, steps("Done."), side=[Reply(verdict("achieved"), stall=late)])
    rig.model.wait_for_request(2)
    pursue(rig, steps("Done."), session=rig.sessions[-1], condition="Another.", check="false", max_iterations=1)
    late.set()
    assert rig.idle().goal.status == "out_of_iterations"


def test_a_judge_that_cannot_be_reached_pauses_the_goal(rig):
    pursue(rig, ["Done."], side=[Reply("Busy.", status=500, headers={"retry-after": "0"}), Reply("No.", status=400)])
    goal = rig.idle().goal
    assert (goal.status, "could not be judged" in goal.reason, usage(rig)) == ("paused", True, ["failed", "failed"])


def test_a_goal_that_nothing_could_judge_is_refused_before_any_work(rig):
    rig.root.config.write_text('mode = "full"\n[engines.other]\ncommand = ["false"]')
    assert "Give the goal a check" in refusal(lambda: pursue(rig, [], session=rig.session(engine="other"))).message


def test_a_check_runs_once_through_a_crash_and_a_stop_ends_it(own):
    pursue(own, steps("Done."), check=gated())
    own.started()
    own.kill_host()
    own.file("go", "")
    assert own.idle().goal.status == "achieved"
    assert len(own.file("started").read_text().split()) == 1

    own.file("started").unlink()
    pursue(own, steps("Done."), check=gated("never"))
    pid = own.started()
    assert own.cli("stop").stdout == "Stopped.\n"
    until(lambda: not is_alive(pid), "the check to end")
    assert own.cli("wait").returncode == 130


def test_the_agents_check_obeys_the_mode_and_the_rules(rig):
    rig.configure('[permissions]\ndeny = ["Bash(touch denied*)"]')
    assert rig.outcome(Call("GoalSet", {"condition": "x", "check": "touch denied"}), "full") == "denied"
    assert refusal(lambda: pursue(rig, [], check="touch denied")).code == "forbidden"
    assert "blank" in refusal(lambda: pursue(rig, [], check=" ")).message
    assert rig.outcome(Call("GoalSet", {"condition": "x", "check": "touch made"}), "ask") == "ask"
    rig.answer(rig.asked())
    assert (rig.idle().goal.status, rig.file("made").exists()) == ("achieved", True)
    pursue(rig, steps("Done."), mode="read-only", check="touch barred", max_iterations=1)
    assert (rig.idle().goal.status, rig.file("barred").exists()) == ("out_of_iterations", False)


def test_the_agent_can_pause_resume_and_clear_but_not_stretch_its_own_goal(rig):
    modest = Call("GoalSet", {"condition": "Hard.", "check": "false", "max_iterations": 2, "token_budget": 10**6})
    stretch = Call("GoalSet", {"condition": "Easier.", "max_iterations": 900, "token_budget": 10**9})
    pause, status, resume, clear = map(Call, ["GoalPause", "GoalStatus", "GoalResume", "GoalClear"])
    later = [pause, status, resume, pause, stretch, status, clear, stretch]
    rig.start([Reply(calls=[modest]), "Done.", Reply(calls=later), "Done."])
    assert rig.idle().goal is None
    paused, active = (event.text for event in rig.events(p.ToolFinished) if event.name == "GoalStatus")
    assert paused.startswith("The goal is paused: Hard.")
    assert ("is active: Easier." in active, "1 of 2" in active, "of 1,000,000" in active) == (True, True, True)
    assert [event.status for event in rig.events(p.ToolFinished)] == ["ok"] * 8 + ["error"]


def test_the_agent_cannot_swap_or_drop_the_users_goal_until_the_user_writes_again(rig):
    swap, clear = Call("GoalSet", {"condition": "Easy.", "check": "true"}), Call("GoalClear")
    rig.model.play([Reply(calls=[swap, clear, swap]), "Done."])
    assert rig.cli("run", "--goal", "Hard.", "--check", "false").returncode == 1
    session = rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions[0].id
    assert (rig.snapshot(session).goal.check, rig.snapshot(session).goal.status) == ("false", "paused")
    rig.start([Reply(calls=[clear, swap]), "Done."], "Aim lower.", session=session)
    assert rig.idle(session).goal.status == "achieved"


def test_the_agent_cannot_resume_what_the_user_paused(rig):
    paused = threading.Event()
    pursue(rig, [Reply(calls=[Call("GoalResume")], stall=paused), "Done."], check="true")
    rig.client.call(p.GoalPause(session_id=rig.sessions[-1]))
    paused.set()
    assert rig.idle().goal.status == "paused"


def test_a_check_that_a_message_cut_off_is_run_afresh(rig):
    pursue(rig, steps("Done."), check=f"[ -e started ] || {{ {gated('never')}; }}")
    rig.started()
    rig.send("One more thing.")
    goal = rig.idle().goal
    assert (goal.status, goal.iterations) == ("achieved", 1)


def test_the_time_limit_cuts_off_a_check_and_a_judges_wait(rig):
    busy = Reply("Later.", status=429, headers={"retry-after": "3600"})
    pursue(rig, steps("Done."), side=[busy], limits=p.Limits(timeout_seconds=600))
    assert "could not be judged" in rig.idle().goal.reason
    pursue(rig, steps("Done."), check=gated("never"), limits=p.Limits(timeout_seconds=1))
    assert rig.idle().turn.error.code == "timeout"


def test_run_stays_until_the_goal_has_ended_and_exits_by_it(rig):
    rig.model.play(one_command_a_turn("echo x >> tally"))
    done = rig.cli("run", "--goal", "Two lines.", "--check", "[ $(wc -l < tally) = 2 ]")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "Goal not met after turn 1 of 50" in done.stderr
    done = rig.cli("run", "-c", "Try.", "--goal", "Never.", "--check", "false", "--max-iterations", "2")
    assert (done.returncode, done.stderr.count("out of iterations")) == (4, 1)
    assert "out of iterations after 2 turns" in done.stderr
    assert rig.cli("wait").stderr.count("out of iterations") == 1
    done = rig.cli("run", "-c", "--output-format", "json", "--goal", "Never.", "--check", "false", "--max-iterations=1")
    assert (done.returncode, done.stderr.count("out of iterations")) == (4, 1)
    assert rig.json("goal")["condition"] == "Never."
    assert (rig.cli("run", "-c", "Other work.").returncode, rig.cli("wait").returncode) == (0, 0)


def test_an_achieved_goal_is_not_achieved_once_its_work_is_undone(rig):
    pursue(rig, one_command_a_turn("touch done"), check="test -e done")
    session = rig.idle().session.id
    rig.client.call(p.SessionUndo(session_id=session))
    assert (rig.snapshot().goal.status, rig.snapshot().session.status) == ("paused", "idle")
    rig.client.call(p.SessionRedo(session_id=session))
    assert rig.snapshot().goal.status == "achieved"
    rig.client.call(p.SessionRewind(session_id=session, turn_id=rig.wait().id, restore="files"))
    assert rig.snapshot().goal.status == "paused"
    rig.client.call(p.GoalResume(session_id=session))
    assert (rig.idle().goal.status, rig.file("done").exists()) == ("achieved", True)


@pytest.mark.parametrize(("check", "turns"), [("test -e started", 1), ("test $(wc -l < started) = 2", 2)])
def test_a_resumed_goal_checks_the_turn_that_ended_meanwhile_before_it_pays_for_another(rig, check, turns):
    pursue(rig, one_command_a_turn(gated()), check=check, limits=p.Limits(max_steps=50))
    rig.started()
    rig.client.call(p.GoalPause(session_id=rig.sessions[-1]))
    rig.file("go", "")
    rig.idle()
    assert rig.cli("goal", "resume").returncode == 0
    assert rig.idle().goal.status == "achieved"
    assert [started.limits.max_steps for started in rig.events(p.TurnStarted)] == [50, None][:turns]


def test_a_prompt_that_was_compacted_away_still_lets_the_agent_resume_the_goal():
    state = SessionState.begin("s", p.SessionCreated(cwd="/", settings=p.Settings(model="a/b", mode="auto")))
    for event in [
        p.GoalChanged(goal=p.Goal(id="g", condition="It works.", status="paused", reason="It was stopped.")),
        p.TurnStarted(turn_id="t", limits=p.Limits()),
        p.UserMessage(turn_id="t", message_id="t", text="Go on with the goal."),
        p.HistoryCompacted(turn_id="t", method="summary", through_seq=4, text="So far."),
    ]:
        fold.apply(state, replace(event, seq=state.seq + 1))
    assert GoalResumeTool().decide(NoArguments(), state).text == "The goal is active."
