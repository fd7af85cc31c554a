"""Sessions whose engine is an outside agent."""

import contextlib
import json
import sys
from pathlib import Path

import pytest
from acp import schema as s

from moorage import protocol as p
from moorage.testing import Call
from tests.features.hooks.test_hooks import hook
from tests.frontends.acp.editor import check, statuses, stop_reason
from tests.pictures import picture
from tests.rig import FULL_MODE, gated, is_alive, refusal, steps, until

pytestmark = pytest.mark.e2e

LOADS = {"loadSession": True, "promptCapabilities": {"image": True}}


class Outsider:
    """The engine `other`."""

    def __init__(self, rig):
        self.rig, self.folder = rig, rig.workspace.parent / "outsider"
        self.folder.mkdir()
        (self.folder / "heard").touch()
        command = [sys.executable, "-S", str(Path(__file__).with_name("outsider.py")), str(self.folder)]
        self.table = f"[engines.other]\ncommand = {json.dumps(command)}\nenv = {{ GIVEN = 'yes' }}\n"
        rig.configure(self.table)

    def play(self, *prompts, capabilities=LOADS, **script):
        (self.folder / "script").write_text(json.dumps({"prompts": prompts, "capabilities": capabilities, **script}))

    def start(self, text="Do it.", **settings):
        return self.rig.start(None, text, session=self.rig.session(engine="other", **settings))

    def again(self, text="Go on.", **options):
        return self.rig.turn(None, text, session=self.rig.sessions[-1], **options)

    def lines(self):
        return [line.split(" ", 1) for line in (self.folder / "heard").read_text().splitlines()]

    def pids(self):
        return list(dict.fromkeys(int(pid) for pid, _ in self.lines()))

    def heard(self, method=None):
        messages = [json.loads(line) for _, line in self.lines()]
        return [m["params"] for m in messages if m.get("method") == method] if method else messages

    def prompts(self):
        return ["".join(b.get("text", "[image]") for b in params["prompt"]) for params in self.heard("session/prompt")]


@pytest.fixture
def outsider(request):
    made = Outsider(request.getfixturevalue("own" if "own" in request.fixturenames else "rig"))
    yield made
    for message in made.heard():
        check(message, {"ask": "session/request_permission"})


def begun(key, kind, status="in_progress", **fields):
    return ["update", "tool_call", {"toolCallId": key, "title": key, "kind": kind, "status": status, **fields}]


def changed(key, status, **fields):
    return ["update", "tool_call_update", {"toolCallId": key, "status": status, **fields}]


def asks_to_run(command, **given):
    return ["ask", {"toolCallId": "c", "kind": "execute", "title": "Run", "rawInput": {"command": command, **given}}]


def asks_to_edit(path):
    return ["ask", {"toolCallId": "c", "kind": "edit", "content": [{"type": "diff", "path": path, "newText": "x\n"}]}]


def results(rig):
    return [(event.name, event.status, event.text) for event in rig.events(p.ToolFinished)]


def plan(*entries):
    return ["update", "plan", {"entries": [{"content": c, "status": s, "priority": "low"} for c, s in entries]}]


def test_no_part_of_an_engines_own_key_is_shown_live_or_where_a_text_is_cut(rig, outsider):
    key = "sk-" + "Q" * 100
    rig.configure(outsider.table.replace("GIVEN", f"ANTHROPIC_API_KEY = '{key}', GIVEN"))
    work = [
        begun("a", "execute", rawInput={"command": f"echo {'x' * 100} {key}"}),
        changed("a", "in_progress", content=[{"type": "content", "content": {"type": "text", "text": f"{key}\n"}}]),
        begun("b", "execute"),
        changed("b", "in_progress", _meta={"terminal_output": {"data": f"{key} end"}}),
        ["run", f"{gated()}; echo {key} {'x' * 550} >&2; kill $PPID"],
    ]
    outsider.play(work)
    shown = ""
    with contextlib.closing(rig.client.follow(outsider.start())) as items:
        while not shown.endswith("end"):
            shown += item.text if isinstance(item := next(items), p.Delta) else ""
    rig.file("go", "")
    assert shown == "[secret]\n[secret] end"
    assert "[secret] xxx" in rig.wait().error.message and "QQ" not in str(rig.events())


@pytest.mark.settings(FULL_MODE)
def test_an_engines_own_key_is_masked_in_other_sessions_too(rig, outsider):
    rig.configure(outsider.table.replace("GIVEN", "ANTHROPIC_API_KEY = 'sk-only-for-the-engine', GIVEN"))
    assert "ANTHROPIC_API_KEY = '[secret]'" in rig.use("Bash", {"command": f"cat {rig.root.config}"}).text


def test_its_updates_become_events_and_its_changes_can_be_undone(rig, outsider):
    rig.environment["OPENAI_API_KEY"] = key = "sk-only-for-this-test"
    its_own = "sk-only-for-the-engine"
    rig.configure(outsider.table.replace("GIVEN", f"ANTHROPIC_API_KEY = '{its_own}', GIVEN"))
    diff = {"type": "diff", "path": str(rig.file("made")), "newText": "yes\n"}
    output = {"type": "content", "content": {"type": "text", "text": f"```sh\nout {key} {its_own}\n```"}}
    work = [
        ["say", "Hm.", "agent_thought_chunk"],
        plan(("First", "in_progress"), ("Second", "pending")),
        ["say", "Starting."],
        begun("a", "execute", "pending"),
        changed("a", "in_progress", rawInput={"command": ["echo", "a b"]}),
        begun("b", "edit", content=[diff]),
        ["run", "echo $GIVEN > made"],
        ["update", "news_of_tomorrow", {}],
        changed("b", "completed", content=[{"type": "hologram"}]),
        changed("a", "failed", content=[output]),
        changed("a", "completed"),
        begun("c", "other", name="mystery"),
        plan(("First", "completed")),
        ["update", "usage_update", {"used": 1, "size": 9, "cost": {"amount": 0.25, "currency": "USD"}}],
        ["say", "All "],
        ["say", "done."],
    ]
    outsider.play(work, [["say", "Afresh."]])
    rig.file("p.png", picture((8, 8)))
    done = rig.cli("run", "--engine", "other", "--image", "p.png", "Do it.")
    assert (done.returncode, done.stdout) == (0, "All done.\n")
    assert "• Bash echo 'a b'\n• Edit made\n" in done.stderr
    rig.sessions.append(rig.json("sessions", "list", "--here")[0]["id"])
    first = rig.events(p.AssistantMessage)[0]
    assert (first.text, first.reasoning) == ("Starting.", "Hm.")
    assert json.loads(first.calls[0].arguments) == {"command": "echo 'a b'"}
    assert results(rig)[:2] == [("Edit", "ok", ""), ("Bash", "error", "out [secret] [secret]")]
    assert results(rig)[2][:2] == ("mystery", "unknown") and "+++ made\n" in rig.events(p.ToolFinished)[0].diff
    assert [task.status for task in rig.snapshot().tasks] == ["completed", "cancelled"]
    (row,) = rig.client.call(p.UsageQuery(session_id=rig.sessions[-1])).rows
    assert (row.connection, row.input, row.output, row.cost) == ("other", 7, 2, 0.25)
    assert json.loads(rig.cli("inspect", "--request", "last").stdout) == outsider.heard("session/prompt")[0]
    assert rig.file("made").read_text() == "yes\n" and rig.model.requests == []
    assert rig.cli("undo").returncode == 0 and not rig.file("made").exists()
    assert outsider.again("Another way.").answer == "Afresh."
    assert outsider.prompts() == ["Do it.[image]", "Another way."] and len(outsider.heard("session/new")) == 2


def test_it_is_kept_between_turns_and_a_fork_gets_a_session_of_its_own(rig, outsider):
    outsider.play([["run", gated()], ["say", "One."]], [["say", "Two."]], [["say", "Three."]], [["say", "Four."]])
    session = outsider.start()
    rig.started()
    rig.send("Steered.", steer=True)
    rig.send("Queued.")
    rig.file("go", "")
    assert rig.idle().turn.answer == "Three." and len(rig.events(p.TurnStarted)) == 2
    rig.sessions.append(rig.client.call(p.SessionFork(session_id=session)).id)
    assert outsider.again().answer == "Four."
    *before, forked = outsider.prompts()
    assert before == ["Do it.", "Steered.", "Queued."]
    assert "[user] Queued.\n\n[engineer] Three.</host-notice>\n\nGo on." in forked
    assert (len(outsider.pids()), outsider.heard("session/load")) == (2, [])
    assert "compacts its own" in refusal(lambda: rig.client.call(p.SessionCompact(session_id=session))).message
    assert "cost limit" in refusal(lambda: outsider.again(limits=p.Limits(max_cost=1))).message
    rig.client.call(p.SessionDelete(session_id=session))
    until(lambda: [is_alive(pid) for pid in outsider.pids()] == [False, True], "the engine to be ended")


def test_its_permission_requests_are_judged_by_the_mode_and_the_rules(rig, outsider):
    rig.configure(f'{outsider.table}[permissions]\nallow = ["Bash(make*)"]\ndeny = ["Bash(rm*)", "Read(.env)"]')
    cases = [
        ("full", asks_to_run("touch m"), "ok"),
        ("full", asks_to_run("true && rm m"), "denied"),
        ("auto", asks_to_edit("m"), "ok"),
        ("auto", asks_to_edit(".env"), "denied"),
        ("auto", asks_to_edit(".git/config"), "denied"),
        ("auto", asks_to_edit("../m"), "ask"),
        ("auto", asks_to_run("touch m"), "ask"),
        ("auto", asks_to_run("make all"), "ok"),
        ("auto", asks_to_run("make all", cwd="/"), "ask"),
        ("auto", ["ask", {"toolCallId": "c", "kind": "edit"}], "ask"),
        ("ask", asks_to_edit("m"), "ask"),
        ("ask", asks_to_run("ls"), "ok"),
        ("read-only", asks_to_edit("m"), "denied"),
        ("read-only", asks_to_run("touch m"), "denied"),
        ("read-only", ["ask", {"toolCallId": "c", "kind": "switch_mode"}], "ask"),
    ]
    outsider.play(*([step] for _, step, _ in cases), [asks_to_run("touch m")])
    rig.session(engine="other")
    for mode, step, outcome in cases:
        is_asked = outsider.again(mode=mode).status == "waiting"
        assert ("ask" if is_asked else results(rig)[-1][1]) == outcome, (mode, step)
        if is_asked:
            assert rig.stop().status == "cancelled"
    assert outsider.again(mode="ask", limits=p.Limits(unattended=True)).status == "completed"
    assert results(rig)[-1] == ("Bash", "denied", "reject_once") and len(outsider.pids()) == 1
    assert [warning.topic for warning in rig.events(p.HostWarning)] == ["engine"]


def test_a_person_answers_its_requests_from_any_client(rig, outsider, editor):
    touch = asks_to_run("touch m")
    modes = {"currentModeId": "plan", "availableModes": [{"id": m, "name": m} for m in ("plan", "default", "yolo")]}
    outsider.play([touch], [touch, touch], [asks_to_edit("m")], opened={"modes": modes})
    outsider.start(mode="ask")
    assert (rig.asked().detail, rig.asked().rules) == ("touch m", ("Bash(touch m)",))
    rig.answer(rig.asked(), allow=False)
    assert rig.wait().status == "completed"
    given = s.McpServerStdio(name="docs", command="serve", args=["-v"], env=[s.EnvVariable(name="A", value="1")])
    editor.reopen("load", rig.sessions[-1], mcp_servers=[given])
    prompting = editor.start()
    editor.asked().choose("allow_always")
    assert stop_reason(prompting) == "end_turn"
    assert [text for _, _, text in results(rig)] == ["reject_once", "allow_once", "allow_once"]
    assert outsider.heard("session/load")[0]["mcpServers"][:-1] == [given.model_dump(exclude_none=True)]
    assert statuses(editor.calls()[1]) == ["pending", "in_progress", "completed"]
    assert outsider.again().status == "waiting"
    rig.client.call(p.SessionConfigure(session_id=rig.sessions[-1], mode="full"))
    assert rig.wait().status == "completed" and results(rig)[-1][:2] == ("Edit", "ok")
    until(lambda: [params["modeId"] for params in outsider.heard("session/set_mode")] == ["default", "default", "yolo"])


@pytest.mark.parametrize(("first", "back"), [("default", "default"), ("careful", "careful"), ("yolo", "default")])
def test_it_is_not_left_in_a_higher_mode_when_it_has_none_like_ours(rig, outsider, first, back):
    modes = {"currentModeId": first, "availableModes": [{"id": name, "name": name} for name in (back, "yolo")]}
    outsider.play([], [], opened={"modes": modes}, capabilities={"promptCapabilities": None})
    assert rig.wait(outsider.start(mode="full")).status == outsider.again(mode="read-only").status == "completed"
    assert [params["modeId"] for params in outsider.heard("session/set_mode")][-1:] == [back]


def test_a_refused_mode_gives_way_to_the_highest_lower_one_and_never_to_a_higher(rig, outsider):
    offered = [{"id": name, "name": name} for name in ("default", "autoEdit", "yolo")]
    opened = {"modes": {"currentModeId": "default", "availableModes": offered}}
    outsider.play([], opened=opened, refused_modes=["yolo"])
    assert rig.wait(outsider.start(mode="full")).status == "completed"
    assert "Untrusted. It runs in its mode autoEdit" in rig.events(p.HostWarning)[-1].text
    outsider.play([], [], opened=opened, refused_modes=["default"])
    assert outsider.again(mode="read-only").error.code == "engine_failed"


def test_if_it_dies_the_turn_fails_clearly_and_the_next_reloads_its_session(rig, outsider):
    dying = [
        ["say", "About to."],
        begun("a", "execute"),
        ["run", "sleep 60 & echo $! > left; echo Oops >&2; kill -9 $PPID"],
    ]
    outsider.play(dying, [["say", "Back."]], dying, [["say", "Anew."]])
    turn = rig.wait(outsider.start())
    assert (turn.status, turn.error.code) == ("failed", "engine_died")
    assert "The engine other was killed by signal 9 (it last said: Oops)" in turn.error.message
    assert results(rig)[0][1] == "unknown"
    until(lambda: not is_alive(int(rig.file("left").read_text())), "the end of what the engine left")
    assert outsider.again().answer == "Back." and outsider.prompts() == ["Do it.", "Go on."]
    assert outsider.heard("session/load")[0]["sessionId"] == rig.events(p.EngineAttached)[0].engine_session_id
    assert outsider.again().status == "failed"
    outsider.play(*[[]] * 3, [["say", "Anew."]], errors={"session/load": {"code": -32002, "message": "Lost"}})
    assert outsider.again().answer == "Anew." and "[engineer] Back." in outsider.prompts()[-1]
    assert "Lost. It starts afresh" in rig.events(p.HostWarning)[-1].text


def test_a_stop_is_put_to_it_and_a_limit_is_kept(rig, outsider):
    outsider.play(
        [["say", "Half"], begun("a", "execute"), ["run", "touch ready"], ["await_cancel"]],
        [begun("a", "read", "completed"), ["await_cancel"]],
        *([["stop", reason]] for reason in (*["max_tokens"] * 5, "refusal", "max_turn_requests", "cancelled")),
    )
    outsider.start()
    rig.next_event(p.ToolDispatched)
    assert rig.stop().status == "cancelled" and results(rig)[0][1] == "cancelled"
    assert outsider.again(limits=p.Limits(max_steps=1)).error.code == "max_steps"
    assert [outsider.again().error.code for _ in range(3)] == ["output_limit", "filtered", "max_steps"]
    assert outsider.again().status == "cancelled" and len(outsider.pids()) == 1


def test_one_that_ignores_a_stop_is_killed(rig, outsider):
    outsider.play([begun("a", "execute"), ["run", gated()]], [["say", "Back."]])
    outsider.start()
    command = rig.started()
    rig.next_event(p.ToolDispatched)
    assert rig.stop().status == "cancelled" and results(rig)[0][1] == "unknown"
    assert outsider.again().answer == "Back."
    until(lambda: not is_alive(command), "the command's end")


def test_its_turn_goes_on_when_the_host_dies_and_is_recorded_once(own, outsider):
    first = [["say", "Before."], begun("a", "execute"), changed("a", "completed", rawOutput="one")]
    slow = [begun("b", "execute"), ["run", f"{gated()}; echo x >> made"], changed("b", "completed", rawOutput="two")]
    outsider.play([*first, ["say", "Between."], *slow, asks_to_run("touch m"), ["say", "After."]], [["say", "Again."]])
    outsider.start(mode="auto")
    own.started()
    until(lambda: len(own.events(p.ToolDispatched)) == 2)
    own.kill_host()
    own.file("go", "")
    asked = own.asked()
    own.kill_host()
    assert own.asked() == asked
    own.answer(asked)
    assert own.wait().answer == "After."
    assert [(event.status, event.text) for event in own.events(p.ToolFinished)] == [
        ("ok", text) for text in ("one", "two", "allow_once")
    ]
    assert [said.text for said in own.events(p.AssistantMessage)] == ["Before.", "Between.", "", "After."]
    assert (own.file("made").read_text(), len(own.events(p.InteractionOpened))) == ("x\n", 1)
    assert "made" in own.client.call(p.SessionDiff(session_id=own.sessions[-1])).turns[0].files
    assert outsider.again().answer == "Again." and (len(outsider.prompts()), len(outsider.pids())) == (2, 1)
    own.stop_host()
    until(lambda: not any(map(is_alive, outsider.pids())), "the engine to end")


def test_its_turn_and_its_open_request_outlast_a_planned_stop_and_can_be_stopped_after_it(own, outsider):
    outsider.play([asks_to_run("touch m"), begun("a", "execute"), ["await_cancel"]])
    outsider.start(mode="auto")
    asked = own.asked()
    own.stop_host()
    own.answer(asked)
    until(lambda: len(own.events(p.ToolDispatched)) == 2)
    own.kill_host()
    assert own.stop().status == "cancelled"
    assert [event.status for event in own.events(p.ToolFinished)] == ["ok", "cancelled"]
    assert sum(message.get("id") == "ask" for message in outsider.heard()) == 1


def test_it_ends_with_the_keeper_and_its_turn_is_not_sent_again(own, outsider):
    outsider.play([begun("a", "execute"), ["run", gated()]], [["say", "Back."]])
    outsider.start()
    command = own.started()
    own.next_event(p.ToolDispatched)
    own.kill_host(keeper_too=True)
    assert own.wait().error.code == "engine_died" and results(own)[0][1] == "unknown"
    until(lambda: not is_alive(command), "what the engine left to be ended")
    assert outsider.again().answer == "Back." and len(outsider.prompts()) == 2


def test_its_model_can_be_chosen_and_a_wrong_set_up_says_what_to_do(rig, outsider):
    choices = [{"group": "g", "name": "G", "options": [{"value": name, "name": name} for name in ("small", "large")]}]
    option = {
        "id": "m",
        "name": "M",
        "type": "select",
        "category": "model",
        "currentValue": "small",
        "options": choices,
    }
    outsider.play([], opened={"configOptions": [option]})
    assert rig.wait(outsider.start(model="large")).status == "completed"
    assert [params["value"] for params in outsider.heard("session/set_config_option")] == ["large"]
    assert "no model larg. Did you mean large?" in outsider.again(model="larg").error.message
    outsider.play(errors={"session/new": {"code": -32000, "message": "Authentication required"}})
    assert "is not signed in" in rig.wait(outsider.start()).error.message
    for command, words in (
        ("'unclosed", "Set its `command` in [engines.other]"),
        ("sh -c 'echo usage: no >&2; exit 2'", "exited with status 2 (it last said: usage: no)"),
    ):
        rig.configure(f"[engines.other]\ncommand = {json.dumps(command)}")
        assert words in rig.wait(outsider.start()).error.message
    bare = rig.session(engine="codex", environment=rig.environment | {"PATH": str(rig.workspace)})
    assert "npm install -g @agentclientprotocol/codex-acp" in rig.turn(session=bare).error.message
    assert "Did you mean other?" in refusal(lambda: rig.session(engine="othr")).message


def test_it_pursues_a_goal_and_can_be_a_child_agent(rig, outsider):
    outsider.play([["say", "Not yet."]], [["run", "touch done"]], [["say", "From the child."]])
    rig.client.call(p.GoalSet(session_id=rig.session(engine="other"), condition="Finish.", check="test -e done"))
    assert rig.idle().goal.status == "achieved" and outsider.prompts()[1].startswith("<host-notice>")
    spawn = Call("agent_spawn", {"prompt": "Look.", "name": "scout", "engine": "other"})
    rig.start(steps(Call("load_tools", {"group": "agents"}), spawn, Call("agent_wait"), "Over."))
    rig.answer(rig.asked())  # an engine has no sandbox
    rig.idle()
    assert b"From the child." in rig.model.requests[-1].raw and outsider.prompts()[2].endswith("Look.")


def test_the_hooks_of_a_start_a_prompt_and_an_end_run_for_an_engine(rig, outsider):
    guard = hook("UserPromptSubmit", "! grep -q merger || { echo Not that.; exit 2; }")
    rig.configure(outsider.table + guard + hook("SessionStart", "echo Use tabs.") + hook("SessionEnd", ": > ended"))
    outsider.play([["say", "Done."]])
    refused = rig.wait(outsider.start("Tell me of the merger.", mode="auto"))
    assert (refused.error.code, outsider.heard()) == ("blocked_by_hook", [])
    assert outsider.again().status == "completed"
    (prompt,) = outsider.prompts()
    assert "Use tabs." in prompt and "merger" not in prompt
    rig.client.call(p.HooksFinish(session_id=rig.sessions[-1]))
    assert rig.file("ended").exists()


def test_a_guard_hook_sees_what_an_engine_asks_for_and_the_hooks_that_cannot_run_are_named(rig, outsider):
    guard = hook("PreToolUse", "echo No pushing.; exit 2", only_if="Bash(git push*)")
    rig.configure(f'{outsider.table}{guard}{hook("PostToolUse", "true")}[permissions]\nallow = ["Bash(git *)"]')
    outsider.play([asks_to_run("git push")], [asks_to_run("git fetch")])
    rig.wait(outsider.start(mode="auto"))
    outsider.again()
    assert [result.status == "denied" for result in rig.events(p.ToolFinished)] == [True, False]
    warned = " ".join(warning.text for warning in rig.events(p.HostWarning))
    assert all(text in warned for text in ("No pushing.", "see only the calls", "PostToolUse do not run"))
