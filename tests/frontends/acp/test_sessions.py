"""Opening, listing, configuring and closing sessions from an editor."""

import json
import time

from acp import schema as s

from moorage import protocol as p
from moorage.core import events as ev
from moorage.frontends.acp.agent import PAGE_ROWS
from moorage.testing import Call, Reply
from tests.frontends.acp.editor import failure, statuses, stop_reason
from tests.pictures import picture
from tests.rig import bash, gated, steps


def values(options):
    return {option.id: option.current_value for option in options}


def test_signing_in_is_offered_in_the_form_that_the_editor_has(rig, connect):
    rig.root.config.write_text("")
    editor = connect(rig, capabilities={"auth": {"terminal": True}})
    (method,) = editor.hello.auth_methods
    assert (method.type, method.args, editor.hello.protocol_version) == ("terminal", ["--login"], 1)
    assert failure(editor.new).code == failure(lambda: editor.call("authenticate", method_id=method.id)).code == -32000
    assert rig.cli("acp", *method.args).stderr == rig.cli("login").stderr != ""
    rig.configure()
    editor.call("authenticate", method_id=method.id)
    assert editor.new()
    (plain,) = editor.call("initialize", protocol_version=7).auth_methods
    *_, answer = (line["result"] for line in editor.lines if "result" in line)  # the commands may be announced after it
    assert "type" not in answer["authMethods"][0] and "moorage login" in plain.description
    older = s.ClientCapabilities(field_meta={"terminal-auth": True})
    (legacy,) = editor.call("initialize", protocol_version=1, client_capabilities=older).auth_methods
    assert legacy.field_meta["terminal-auth"]["args"][-1] == "login"


def test_commands_are_announced_a_moment_after_the_new_session(editor):
    began = time.monotonic()
    editor.new()
    (update,) = editor.until(lambda: editor.updates("available_commands_update"))
    assert time.monotonic() - began >= 0.1
    assert next(line for line in editor.lines if editor.session in json.dumps(line))["result"]["sessionId"]
    assert {"compact", "goal", "undo"} <= {command["name"] for command in update["availableCommands"]}


def test_loading_replays_it_all_before_the_reply_and_resuming_replays_nothing(rig, editor):
    rig.configure("[connections.scripted.models.model]\ncontext_window = 90000")
    script = [Reply("Looking.", [bash("echo seen")], reasoning="Hm."), "Done."]
    session = rig.start(script, "From a terminal.", images=(picture((8, 8)),))
    rig.wait()
    rig.turn([Reply("No.", status=400)], "Again.", session=session)
    assert editor.reopen("load", session).modes.current_mode_id == "auto"
    replied = next(number for number, line in enumerate(editor.lines) if "modes" in line.get("result", {}))
    assert [line["params"]["update"]["sessionUpdate"] for line in editor.lines[:replied] if "params" in line] == [
        *("user_message_chunk", "user_message_chunk", "agent_thought_chunk", "agent_message_chunk"),
        *("tool_call", "tool_call_update", "tool_call_update", "agent_message_chunk"),
        *("user_message_chunk", "agent_message_chunk", "session_info_update", "usage_update"),
    ]
    assert editor.updates()[1]["content"]["type"] == "image"
    assert editor.said().startswith("Looking.Done.The turn failed: ")
    editor.lines.clear()
    editor.reopen("resume", session)
    assert editor.prompt(["More."]) == "end_turn"
    assert (editor.said(), editor.calls()) == ("More.", [])
    assert failure(lambda: editor.reopen("load", "ffff0000")).code == -32002


def test_a_session_opens_only_in_its_own_folder(rig, editor, tmp_path):
    session = rig.session()
    (tmp_path / "alias").symlink_to(rig.workspace)
    for method in ("load_session", "resume_session"):
        wrong = editor.begin(method, session_id=session, cwd=str(tmp_path), additional_directories=[str(tmp_path)])
        error = failure(wrong.result)
        assert error.code == -32602 and f"works in {rig.workspace}, and not in {tmp_path}." in str(error)
        assert editor.call(method, session_id=session, cwd=f"{tmp_path}/alias/").modes
    assert rig.snapshot().settings.add_dirs == ()


def test_a_folder_that_the_editor_no_longer_passes_is_closed_to_the_agent(rig, editor, tmp_path):
    dropped, kept, also_mine, added = (tmp_path / name for name in ("dropped", "kept", "also-mine", "added"))
    for folder in (dropped, kept, also_mine, added):
        folder.mkdir()

    def write(name):
        editor.prompt([Reply(calls=[bash(f"for to in {dropped} {kept}; do touch $to/{name}; done")]), "Done."])
        return [(folder / name).exists() for folder in (dropped, kept)]

    session = editor.new("auto", additional_directories=[str(dropped), str(kept), str(also_mine)])
    assert write("before") == [True, True]
    first_turn = rig.events(ev.TurnStarted)[0].turn_id
    rig.client.call(p.SessionConfigure(session_id=session, add_dirs=(str(also_mine),)))
    editor.reopen("load", session, additional_directories=[str(kept), str(added)])
    assert rig.snapshot().settings.add_dirs == (str(also_mine), str(kept), str(added))
    assert write("after") == [False, True]
    editor.reopen("resume", session)
    assert rig.snapshot().settings.add_dirs == (str(also_mine),)
    fork = rig.client.call(p.SessionFork(session_id=session, turn_id=first_turn))
    assert rig.snapshot(fork.id).settings.add_dirs == (str(also_mine),)


def test_a_turn_that_a_terminal_began_is_joined_live_and_outlasts_the_editor(rig, editor):
    session = rig.start(steps(bash(gated()), "Done."))
    rig.started()
    editor.reopen("resume", session)
    assert failure(editor.prompt).data == {"code": "session_busy"}
    editor.cancel()
    editor.call("close_session", session_id=session)
    editor.lines.clear()
    editor.reopen("resume", session)
    rig.file("go", "")
    editor.until(lambda: editor.said() == "Done.")
    assert [statuses(call) for call in editor.calls()] == [["pending", "in_progress", "completed"]]
    assert rig.wait().status == "completed"


def test_sessions_are_listed_in_pages_closed_and_deleted(rig, editor):
    made = [rig.session(environment=None) for _ in range(PAGE_ROWS)] + [editor.new()]
    prompting = editor.start([Reply(calls=[bash(gated())])], "A title")
    rig.started()
    editor.call("close_session", session_id=editor.session)
    assert stop_reason(prompting) == rig.wait().status == "cancelled"
    assert failure(editor.prompt).code == -32002
    first = editor.call("list_sessions", cwd=str(rig.workspace))
    last = editor.call("list_sessions", cwd=str(rig.workspace), cursor=first.next_cursor)
    assert sorted(row.session_id for row in first.sessions + last.sessions) == sorted(made)
    assert (first.sessions[0].title, len(last.sessions), last.next_cursor) == ("A title", 1, None)
    assert failure(lambda: editor.call("list_sessions", cursor="junk")).code == -32602
    for name in (editor.session, editor.session, made[0][:8]):
        editor.call("delete_session", session_id=name)
    assert len(rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions) == PAGE_ROWS
    assert failure(lambda: editor.call("new_session", cwd="relative")).code == -32602


def test_mode_model_and_effort_are_set_from_either_side(rig, connect):
    model = rig.client.call(p.SessionPreview(cwd="/")).model
    connection = model.partition("/")[0]
    rig.configure(f"[connections.{connection}.models.second]\ncontext_window = 9000")
    editor = connect(rig, "--mode", "ask")
    session = editor.new(additional_directories=[str(rig.workspace.parent)])
    assert values(editor.opened.config_options) == {"mode": "ask", "model": model, "effort": "default"}
    assert f"{connection}/second" in [choice.value for choice in editor.opened.config_options[1].options]
    wanted = {"mode": "full", "model": f"{connection}/second", "effort": "high"}
    for key, value in wanted.items():
        changed = editor.call("set_config_option", session_id=session, config_id=key, value=value)
    assert values(changed.config_options) == wanted
    editor.prompt(["Done."])
    body = rig.model.requests[0].body
    assert (body["model"], body["reasoning_effort"]) == ("second", "high")
    assert rig.snapshot().settings.add_dirs == (str(rig.workspace.parent),)
    for key, value in (("mode", "yolo"), ("effort", "11"), ("model", "nowhere/x"), ("colour", "red")):
        wrong = editor.begin("set_config_option", session_id=session, config_id=key, value=value)
        assert failure(wrong.result).code == -32602
    rig.client.call(p.SessionConfigure(session_id=session, mode="auto-edit"))
    editor.until(lambda: editor.updates("config_option_update")[-1]["configOptions"][0]["currentValue"] == "auto-edit")
    assert [update["currentModeId"] for update in editor.updates("current_mode_update")] == ["full", "auto-edit"]


def test_the_built_in_commands_need_no_model(rig, editor):
    editor.new()
    editor.prompt(steps(Call("Write", {"path": "a.txt", "content": "new\n"}), "Done."))

    def answer(command):
        editor.lines.clear()
        assert editor.prompt(None, command) == "end_turn"
        return editor.said()

    assert "```diff\n" in answer("/diff") and "+new" in editor.said()
    assert "deleted  a.txt" in answer(" /Undo ") and not rig.file("a.txt").exists()
    assert "restored a.txt" in answer("/redo") and rig.file("a.txt").exists()
    assert "There is no goal." in answer("/goal") and "Nothing was running." in answer("/stop")
    assert failure(lambda: answer("/undo it all")).code == -32602
    assert len(rig.model.requests) == 2
    answer("/compact")
    assert rig.events(p.TurnStarted)[-1].kind == "compact"
    assert editor.prompt(["A path."], "/usr/bin is what?") == "end_turn"


def test_a_command_that_changes_a_setting_can_also_send_a_message(rig, editor):
    editor.new()
    assert editor.prompt(["Planned."], "/plan Refit the boat") == "end_turn"
    assert rig.model.requests[0].prompts[0] == "Refit the boat" and editor.said() == "Planned."
    assert editor.updates("current_mode_update")[-1]["currentModeId"] == "read-only"


def test_a_notice_goes_only_to_an_editor_that_has_them(rig, connect):
    rig.file(".moorage/config.toml", 'mode = "ask"')
    for capabilities in ({"session": {"notices": {}}}, {}):
        editor = connect(rig, capabilities=capabilities)
        editor.new()
        editor.prompt(["Done."])
        assert ("moorage trust" in json.dumps(editor.updates("notice"))) == bool(capabilities)
        assert ("moorage trust" in editor.said()) != bool(capabilities)


def test_a_kept_rule_is_listed_and_dropped(rig, editor):
    editor.new()
    rig.start(steps(bash("rm -f m"), "Done."), mode="ask")
    rig.answer(rig.asked(), scope="project")
    rig.wait()
    for command in ("/rules", "/rules drop 1", "/rules"):
        assert editor.prompt(None, command) == "end_turn"
    assert all(text in editor.said() for text in ("1. allow Bash(rm -f m)", "Dropped", "No rules are kept"))
