import asyncio
import contextlib
from functools import partial

from moorage import protocol as p
from moorage.client import Client, SessionView
from moorage.testing import Call
from tests.frontends.gateway.site import as_caller
from tests.rig import bash, gated, of_type, refusal, steps


def follow_until(changes, view, holds):
    while not (view.status and holds(view)):
        view.apply(next(changes))


def is_idle(view):
    return view.status.status == "idle" and of_type(view.transcript(), p.TurnEndItem)


def all_pages(rig, limit=200):
    view, session = SessionView(), rig.sessions[-1]
    view.apply(rig.client.call(p.ViewQuery(session_id=session, limit=limit)))
    while view.before is not None:
        view.add_page(rig.client.call(p.ViewQuery(session_id=session, before=view.before, limit=limit)))
    return view


def test_a_follower_sees_live_output_and_ends_with_what_the_pages_hold(rig):
    view, session = SessionView(), rig.session()
    with contextlib.closing(rig.client.follow_view(session)) as changes:
        view.apply(next(changes))
        task = Call("task_create", {"subject": "Look"})
        rig.start(steps(task, bash(f"echo early; {gated()}; echo late"), "Done."), session=session)
        follow_until(changes, view, lambda v: any(c.output == "early\n" for c in of_type(v.transcript(), p.CallItem)))
        assert view.status.activity == "Running a command"
        rig.file("go", "")
        follow_until(changes, view, is_idle)
    _, message, note, call, reply, end = view.transcript()
    assert (message.text, note.label, call.status, reply.text) == ("Do it.", "New task", "ok", "Done.")
    assert (call.output.split(), end.outcome) == (["early", "late"], "completed")
    assert [(panel.summary, panel.rows[0].text) for panel in view.panels] == [("tasks 0/1", "Look")]
    paged = all_pages(rig, limit=2)
    assert (paged.transcript(), paged.panels, paged.status) == (view.transcript(), view.panels, view.status)


def test_a_follower_resumes_after_the_host_dies(own):
    view, session = SessionView(), own.start(steps(bash(gated()), "Done."))
    own.started()
    with contextlib.closing(own.client.follow_view(session)) as changes:
        view.apply(next(changes))
        own.kill_host()
        own.file("go", "")
        later = []
        while not is_idle(view):
            later.append(next(changes))
            view.apply(later[-1])
    updates = of_type(later, p.ViewUpdate)
    assert not any(update.is_reset or of_type(update.items, p.MessageItem) for update in updates)
    assert view.transcript() == all_pages(own).transcript()


def test_a_prompt_carries_the_answer_of_each_choice(rig):
    rig.turn(steps(bash("touch made"), "Done."), mode="ask")
    (prompt,) = all_pages(rig).prompts
    assert (prompt.heading, prompt.body) == ("Run this command?", "touch made")
    rig.client.call(p.InteractionAnswer(interaction_id=prompt.interaction.id, answer=prompt.choices[0].answer))
    rig.wait()
    view = all_pages(rig)
    assert (view.prompts, of_type(view.transcript(), p.PromptItem)[0].status) == ((), "allowed")
    assert rig.file("made").exists()


def test_the_asyncio_client_follows_items(rig):
    rig.turn(["Hello."])

    async def first():
        async with Client(rig.root) as client, contextlib.aclosing(client.follow_view(rig.sessions[-1])) as changes:
            return await anext(changes)

    assert [reply.text for reply in of_type(asyncio.run(first()).items, p.ReplyItem)] == ["Hello."]


def test_a_line_that_is_sent_again_repeats_nothing(rig):
    rig.model.play(["Done."])
    line = p.SlashRun(session_id=rig.session(), line="/goal It is done --check 'true'")
    first = rig.client.call(line)
    assert (rig.idle().goal.check, rig.client.call(line)) == ("true", first)
    assert len(rig.events(p.TurnStarted)) == 1
    notices = of_type(all_pages(rig).transcript(), p.NoticeItem)
    assert [notice.text[:27] for notice in notices] == ["Goal: It is done", "Goal achieved after 1 turn."]


def test_commands_are_listed_with_skills_and_other_lines_come_back(rig):
    rig.file(".agents/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nTidy.")
    listed = rig.client.call(p.SlashList(cwd=str(rig.workspace), environment=rig.environment)).commands
    is_prompt = {command.name: command.is_prompt for command in listed}
    assert (is_prompt["tidy"], is_prompt["goal"], is_prompt["undo"]) == (True, False, False)
    assert rig.client.call(p.SlashRun(line="/tidy now")).send == "/tidy now"
    assert refusal(lambda: rig.client.call(p.SlashRun(line="/goal Done"))).code == "session_needed"


def test_a_command_has_no_more_access_than_its_caller(rig):
    rig.open_to_callers()
    session = rig.session(mode="ask")

    def run(client, line):
        return client.call(p.SlashRun(session_id=session, line=line))

    with as_caller(rig, "read-only") as reader, as_caller(rig, "auto") as driver:
        for line in ("/mode auto", "/goal Done", "/stop", "/fork", "/undo", "/compact", "/rules"):
            assert refusal(partial(run, reader, line)).code == "forbidden", line
        assert "ask  Asks before edits and commands  (current)" in run(reader, "/mode").notices[0].detail
        assert refusal(partial(run, driver, "/mode full")).code == "forbidden"
        assert run(driver, "/MODE auto_edit").settings.mode == "auto-edit"
    assert [event.settings.mode for event in rig.events(p.SessionConfigured)] == ["auto-edit"]


def test_a_follower_that_is_ahead_of_the_log_starts_again(rig):
    rig.turn(["Hello."])
    with contextlib.closing(rig.client.follow_view(rig.sessions[-1], after=10_000)) as changes:
        first = next(changes)
    assert first.is_reset and first.items == tuple(all_pages(rig).transcript())


def test_calls_are_named_in_plain_words(rig):
    calls = [
        Call("load_tools", {"group": "agents"}),
        Call("task_create", {"subject": "Look"}),
        Call("task_update", {"id": "1", "status": "in_progress"}),
        Call("GoalStatus"),
        Call("mcp__my_forge__create_issue", {"subject": "Slow"}),
    ]
    rig.turn(steps(*calls, "Done."))
    shown = of_type(rig.client.call(p.ViewQuery(session_id=rig.sessions[-1])).items, p.CallItem)
    words = [f"{call.label} {call.title}".strip() for call in shown]
    assert words == ["Load tools agents", "New task Look", "Task 1: in progress", "Goal", "my_forge: create issue Slow"]
    assert shown[0].is_quiet
