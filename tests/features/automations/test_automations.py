import contextlib
import threading

import pytest

from moorage import protocol as p
from moorage.features.automations.store import KEPT_DONE
from moorage.testing import Call, Reply
from tests.frontends.gateway.site import as_caller
from tests.rig import refusal, steps, until


def create(rig, **fields):
    return rig.client.call(p.AutomationCreate(prompt="Tick.", environment=rig.environment, **fields))


def runs(rig, automation):
    return rig.client.call(p.AutomationHistory(automation_id=automation.id)).runs[::-1]


def statuses(rig, automation):
    return [run.status for run in runs(rig, automation)]


def current(rig, automation):
    return next(other for other in rig.client.call(p.AutomationList()).automations if other.id == automation.id)


def test_a_timer_keeps_an_idle_host_and_fires_once_through_a_crash(own):
    own.configure("[host]\nidle_exit_seconds = 0.1")
    wake = Call("Automation", {"action": "create", "prompt": "Look again.", "after_seconds": 2.5})
    own.turn(steps(wake, "Later."))
    own.kill_host()
    assert own.model.wait_for_request(3).prompts[-1] == "Look again."
    (automation,) = own.client.call(p.AutomationList()).automations
    until(lambda: statuses(own, automation) == ["completed"], "the run to be recorded")
    assert (automation.status, [m.origin for m in own.events(p.UserMessage)]) == ("done", ["user", "automation"])


def test_a_busy_session_queues_one_run_and_no_more(rig):
    release = threading.Event()
    session = rig.start(lambda _: Reply("Done.", stall=release))
    automation = create(rig, session_id=session, cron="* * * * * *")
    until(lambda: statuses(rig, automation)[:2] == ["open", "skipped"], "a second slot")
    rig.client.call(p.AutomationPause(automation_id=automation.id))
    assert [message.text for message in rig.snapshot().queue] == ["Tick."]
    release.set()
    until(lambda: statuses(rig, automation)[0] == "completed", "the queued run")
    rig.client.call(p.SessionDelete(session_id=session))
    assert refusal(lambda: runs(rig, automation)).code == "not_found"


def test_repeated_failures_pause_it_and_each_run_has_a_new_session(rig):
    rig.model.play(lambda _: Reply("No.", status=400))
    automation = create(rig, cwd=str(rig.workspace), cron="* * * * * *", mode="ask")
    until(lambda: current(rig, automation).status == "paused", "the pause")
    failed = [run for run in runs(rig, automation) if run.status == "failed"]
    assert len({run.session_id for run in failed}) == 3
    assert rig.snapshot(failed[0].session_id).session.mode == "ask"
    assert "3 runs in a row failed" in rig.cli("automations").stderr
    assert rig.cli("automations", "remove", automation.id[:5]).returncode == 0
    assert not list(rig.root.secrets.rglob(f"*{automation.id}*"))


def test_timers_that_have_fired_make_room_for_new_ones(rig):
    session = rig.session()
    paused = create(rig, session_id=session, after_seconds=3600)
    rig.client.call(p.AutomationPause(automation_id=paused.id))
    # These fail as they fire, which spares the turns.
    made = [create(rig, session_id=session, after_seconds=0.001, mode="ask") for _ in range(KEPT_DONE + 1)]
    until(lambda: runs(rig, made[-1]), "the last run")
    made.append(create(rig, session_id=session, after_seconds=3600))
    listed = rig.client.call(p.AutomationList(session_id=session)).automations
    rig.client.call(p.SessionDelete(session_id=session))
    assert [automation.id for automation in listed] == [automation.id for automation in (paused, *made[1:])]


def test_a_run_does_not_enter_a_session_that_has_risen_above_its_mode(rig):
    automation = create(rig, session_id=rig.session(mode="full"), after_seconds=0.01, mode="auto")
    (run,) = until(lambda: runs(rig, automation), "the run")
    assert (run.status, "above auto" in run.detail, rig.model.requests) == ("failed", True, [])


def test_the_agent_manages_its_folders_automations_within_its_mode(rig):
    added = rig.cli("automations", "add", "Tidy", "up", "--cron", "0 3 29 2 *", "--time-zone", "Asia/Tokyo")
    key = added.stdout.strip()

    def act(action, mode, **arguments):
        return rig.use("Automation", {"action": action, **arguments}, mode=mode)

    assert f"{key} [active] cron 0 3 29 2 * in Asia/Tokyo" in act("list", "ask").text
    assert "above yours" in act("delete", "read-only", id=key).text
    assert "[paused]" in act("pause", "full", id=key).text
    raised = create(rig, session_id=rig.session(mode="ask"), after_seconds=3600)
    rig.client.call(p.SessionConfigure(session_id=raised.session_id, mode="full"))
    assert "above yours" in act("resume", "ask", id=raised.id).text
    assert act("delete", "full", id=raised.id).status == "ok"
    assert "[active]" in act("resume", "full", id=key).text
    assert "exactly one schedule" in act("create", "full", prompt="When?").text
    assert act("delete", "full", id=key).status == "ok"
    assert key not in [row["id"] for row in rig.json("automations", "list")]


def test_under_a_cost_limit_the_agent_starts_an_automation_only_with_the_users_word(rig):
    rig.configure("[connections.scripted.models.model]\nprice = {input = 0, output = 1}")
    limit, session = p.Limits(max_cost=2), rig.session()
    again = Call("Automation", {"action": "create", "prompt": "Again.", "after_seconds": 0.01})
    rig.start([Reply(calls=[again]), "Later.", Reply(calls=[again])], session=session, limits=limit)
    asked = rig.asked()
    assert "limit of $2.00 does not cover" in asked.detail and asked.detail.endswith("once: Again.")
    rig.answer(asked)
    rig.model.wait_for_request(3)
    assert rig.asked().id != asked.id  # its run is under the limit too, and so cannot start the next unasked
    rig.stop()

    paused = create(rig, session_id=session, every_seconds=3600)
    rig.client.call(p.AutomationPause(automation_id=paused.id))
    resume, unattended = {"action": "resume", "id": paused.id}, p.Limits(max_cost=2, unattended=True)
    assert rig.use("Automation", resume, session=session, limits=unattended).status == "denied"
    rig.client.call(p.SessionDelete(session_id=session))


@pytest.mark.e2e
def test_a_cost_limit_holds_across_runs_and_resuming_renews_it(rig):
    rig.configure("models.model = { price = { input = 1000, output = 0 } }")
    rig.model.play(lambda _: Reply("Done.", usage=p.Usage(input=1000)))
    automation = create(rig, cwd=str(rig.workspace), cron="* * * * * *", max_cost=1.5)
    until(lambda: current(rig, automation).status == "paused", "the pause")
    assert "cost limit of $1.50" in current(rig, automation).reason and len(rig.model.requests) == 2
    limits = [rig.events(p.TurnStarted, run.session_id)[0].limits for run in runs(rig, automation) if run.session_id]
    assert [limit.max_cost for limit in limits] == [1.5, 0.5]
    rig.client.call(p.AutomationPause(automation_id=automation.id, paused=False))
    rig.model.wait_for_request(3)
    rig.client.call(p.AutomationDelete(automation_id=automation.id))


def test_running_one_now_happens_once_and_leaves_its_schedule_and_pause_alone(rig):
    release = threading.Event()
    rig.model.play(lambda _: Reply("Done.", stall=release))
    automation = create(rig, cwd=str(rig.workspace), schedule="2035-01-01")
    paused = rig.client.call(p.AutomationPause(automation_id=automation.id))
    fire = p.AutomationFire(automation_id=automation.id[:6])
    run = rig.client.call(fire)
    assert rig.client.call(fire) == run
    assert "still waiting or running" in rig.cli("automations", "run", automation.id).stderr
    release.set()
    assert rig.wait(run.session_id).answer == "Done."
    rig.wait(rig.cli("automations", "run", automation.id).stdout.strip())
    until(lambda: statuses(rig, automation) == ["completed"] * 2, "both runs")
    assert (current(rig, automation), len(rig.model.requests)) == (paused, 2)


def test_an_edit_changes_only_what_it_names_and_a_subscriber_sees_it(rig):
    rig.model.play(["Done."])
    automation = create(rig, cwd=str(rig.workspace), schedule="2035-01-01 in Asia/Tokyo", max_cost=2)
    with contextlib.closing(rig.client.follow_query(p.AutomationList())) as lists:
        next(lists)
        edited = rig.json(
            "automations", "edit", automation.id, "--prompt", "Tock.", "--mode", "ask", "--max-cost", "none"
        )
        assert (edited["nextAt"], edited["maxCost"]) == (automation.next_at, None)
        assert "Tock." in [each.prompt for each in next(lists).automations]
    session = rig.client.call(p.AutomationFire(automation_id=automation.id)).session_id
    assert (rig.idle(session).session.mode, rig.model.requests[0].prompts[-1]) == ("ask", "Tock.")
    rig.client.call(p.AutomationPause(automation_id=automation.id))
    said = rig.cli("automations", "edit", automation.id, "--schedule", "weekdays at 7am").stdout
    assert "runs weekdays at 7:00 (Asia/Tokyo). It is paused." in said
    before = current(rig, automation)
    assert (
        "is not a schedule"
        in rig.cli("automations", "edit", automation.id, "--prompt", "X", "--schedule", "soon").stderr
    )
    assert current(rig, automation) == before


def test_a_limited_caller_edits_only_its_own_automations(rig):
    rig.open_to_callers()
    fields = {"cwd": str(rig.workspace), "schedule": "2035-01-01", "mode": "auto"}
    owners = create(rig, **fields)
    with as_caller(rig, "auto") as caller:
        call = caller.call
        own = call(p.AutomationCreate(prompt="Tick.", **fields))
        assert call(p.AutomationEdit(automation_id=own.id, prompt="Mine.")).prompt == "Mine."
        assert refusal(lambda: call(p.AutomationEdit(automation_id=own.id, mode="full"))).code == "forbidden"
        assert refusal(lambda: call(p.AutomationEdit(automation_id=owners.id, prompt="Mine."))).code == "forbidden"


def test_a_preview_gives_the_next_runs(rig):
    preview = rig.client.call(p.SchedulePreview(schedule="daily at 9", time_zone="UTC"))
    first = preview.upcoming[0]
    assert (first % 86400, preview.upcoming) == (9 * 3600, (first, first + 86400, first + 2 * 86400))
    assert len(rig.client.call(p.SchedulePreview(schedule="in 5 minutes")).upcoming) == 1
