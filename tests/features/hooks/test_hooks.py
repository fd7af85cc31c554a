import json
import subprocess

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.mcp.support import trust
from tests.rig import bash, gated, steps, until

WRITE = Call("Write", {"path": "a.txt", "content": "a"})


def hook(event, command, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"command": command, **settings}.items()]
    return "\n".join([f"[[hooks.{event}]]", *lines, ""])


def says(**reply):
    return f"echo noise >&2; echo '{json.dumps(reply)}'"


def theirs(event, command, matcher="", **more):
    return json.dumps(
        {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]}}
    )


def lines(rig, name):
    return rig.file(name).read_text().splitlines() if rig.file(name).exists() else []


def test_a_before_call_hook_denies_when_it_says_so_or_fails(rig):
    cases = [
        ("echo fine", None),
        (says(decision="allow"), None),
        ("echo Not there. >&2; exit 2", "refused it. Not there."),
        (says(hookSpecificOutput={"permissionDecision": "deny", "permissionDecisionReason": "No."}), "it. No."),
        (says(decision="deny", reason="No."), "it. No."),
        (says(hookSpecificOutput={"updatedInput": {"path": "b.txt"}}), '{"path":"b.txt"}'),
        (f"printf Checking... >&2; echo '{json.dumps({'decision': 'deny', 'reason': 'No.'})}'", "No."),
        ("""yes '{"level": 1}' | head -50; echo '{"decision": "deny", "reason": "No."}'""", "No."),
        ("""printf '{"decision": "deny", "reason": "%030000d"}' 0""", "refused it"),
        ("exit 1", "exited with status 1"),
        ("no-such-program", "command not found"),
    ]
    rig.configure("".join(hook("PreToolUse", command, only_if=f"Write({n})") for n, (command, _) in enumerate(cases)))
    rig.turn([Reply(calls=[Call("Write", {"path": str(n), "content": "a"}) for n in range(len(cases))]), "Done."])
    for n, ((command, reason), result) in enumerate(zip(cases, rig.events(p.ToolFinished), strict=True)):
        assert (result.status, rig.file(str(n)).exists()) == (("denied", False) if reason else ("ok", True)), command
        assert (reason or "") in result.text, command
    assert len(rig.events(p.ErrandFinished)) == len(cases)


def test_a_hook_that_hangs_denies_and_is_named_once(rig, sent, warnings):
    rig.configure(hook("PreToolUse", "sleep 60", timeout_seconds=0.05))
    sent(steps(WRITE, WRITE, "Done."))
    assert [event.status for event in rig.events(p.ToolFinished)] == ["denied"] * 2
    assert warnings() == ["The hook `sleep 60` ran out of time."]


def test_a_hook_gets_the_call_on_stdin_and_only_the_calls_that_it_matches(rig, sent):
    rig.configure(
        hook("PreToolUse", 'cat >> "$CLAUDE_PROJECT_DIR/seen"', matcher="^Wri")
        + hook("PreToolUse", ["sh", "-c", "exit 2"], only_if="Bash(git push*)")
    )
    odd = Call("Write", {"path": "$(touch m)'.txt", "content": "é\n"})
    sent([Reply(calls=[odd, bash("true"), bash("true && git push")]), "Done."])
    (given,) = map(json.loads, lines(rig, "seen"))
    assert (given["hook_event_name"], given["tool_name"], given["session_id"]) == (
        "PreToolUse",
        "Write",
        rig.sessions[-1],
    )
    assert given["tool_input"] == {**odd.arguments, "file_path": str(rig.file(odd.arguments["path"]))}
    assert [event.status for event in rig.events(p.ToolFinished)] == ["ok", "ok", "denied"]
    assert not rig.file("m").exists()


def test_a_goals_check_meets_the_hooks_for_commands(rig):
    rig.configure(hook("PreToolUse", "cat; exit 2", matcher="Bash", only_if="Bash(touch m*)"))
    result = rig.use("GoalSet", {"condition": "x", "check": "touch made"})
    assert (result.status, '"tool_input":{"command":"touch made"}' in result.text) == ("denied", True)


def test_a_hook_runs_once_around_an_approval_and_its_allow_grants_nothing(rig):
    allow = says(hookSpecificOutput={"permissionDecision": "allow"})
    rig.configure(hook("PreToolUse", f"echo >> ran; {allow}") + hook("Notification", "cat >> notified"))
    rig.start(steps(WRITE, "Done."), mode="ask")
    asked = rig.asked()
    notice = json.loads(until(lambda: lines(rig, "notified"))[0])
    assert (notice["message"], notice["interaction_id"]) == ("Moorage needs approval for Write: a.txt", asked.id)
    rig.answer(asked)
    assert rig.wait().status == "completed"
    assert (len(lines(rig, "ran")), len(lines(rig, "notified")), rig.file("a.txt").exists()) == (1, 1, True)


def test_a_hook_can_ask_the_user_about_each_call(rig):
    rig.configure(hook("PreToolUse", says(hookSpecificOutput={"permissionDecision": "ask"})))
    rig.start(steps(WRITE, WRITE, "Done."))
    for allow in (True, False):
        rig.answer(rig.asked(), allow)
    assert rig.wait().status == "completed"
    assert [event.status for event in rig.events(p.ToolFinished)] == ["ok", "denied"]


def test_an_after_call_hooks_output_goes_to_the_model(rig, sent, warnings):
    rig.configure(
        hook("PostToolUse", 'echo "E1 in $(cat a.txt)"; exit 1', matcher="edit|write")
        + hook("PostToolUse", "true")
        + hook(
            "PostToolUse", says(hookSpecificOutput={"additionalContext": "More."}, systemMessage="Hi."), matcher="Read"
        )
    )
    failing = Call("Edit", {"path": "a.txt", "old_string": "z", "new_string": "y"})
    sent([Reply(calls=[WRITE, failing, Call("Read", {"path": "a.txt"})]), "Done."])
    written, edited, read = rig.model.requests[-1].results
    assert written.endswith("exited with status 1:]\nE1 in a")
    assert "hook" not in edited
    assert read.endswith("says:]\nMore.")
    assert warnings() == ["Hi."]


def test_a_hook_can_be_kept_in_the_sandbox(rig, home, sent):
    rig.configure(hook("PostToolUse", f"cat > inside; touch {home}/outside", sandbox=True))
    sent(steps(WRITE, "Done."), mode="auto")
    assert json.loads(lines(rig, "inside")[0])["tool_response"]["success"]
    assert not (home / "outside").exists()


def test_the_turn_waits_for_a_stop_hook_which_can_send_the_agent_back(rig):
    rig.configure(hook("Stop", "cat >> ends; [ -e a.txt ] || { echo Write a.txt.; exit 2; }"))
    turn = rig.turn(["Too soon.", Reply(calls=[WRITE]), "Done."])
    assert (turn.status, turn.answer) == ("completed", "Done.")
    assert "not finished:\nWrite a.txt." in rig.model.requests[1].prompts[-1]
    ends = [(end["stop_hook_active"], end["last_assistant_message"]) for end in map(json.loads, lines(rig, "ends"))]
    assert ends == [(False, "Too soon."), (True, "Done.")]


def test_a_stop_hook_cannot_keep_a_turn_for_ever(rig, warnings):
    rig.configure(hook("Stop", "exit 2"))
    assert rig.turn(lambda _: "Done.").steps == 9
    assert "8 times" in warnings()[0]
    rig.configure(hook("Stop", gated()))
    rig.start(["Done."])
    rig.started()
    assert rig.stop().status == "cancelled"
    assert rig.next_event(p.ErrandFinished).status == "stopped"


def test_a_stop_hook_hears_of_a_failed_turn(rig):
    rig.configure(hook("Stop", "cat >> ends"))
    assert rig.turn([Reply("No.", status=400)]).status == "failed"
    rig.next_event(p.ErrandFinished)
    assert [json.loads(end)["outcome"] for end in lines(rig, "ends")] == ["failed"]


def test_each_hook_runs_once_across_a_crash(own):
    events = ("PreToolUse", "PostToolUse", "Stop")
    own.configure(
        "".join(
            hook(event, f"[ ! -e a.txt ] || echo {event} >> a.txt; {gated(event)}; echo Linted.") for event in events
        )
    )
    own.start(steps(Call("Write", {"path": "a.txt", "content": "a\n"}), "Done."))
    for number, event in enumerate(events, 1):
        until(lambda wanted=number: len(lines(own, "started")) == wanted, event)
        own.kill_host()
        own.file(event, "")
    assert own.wait().status == "completed"
    assert (len(lines(own, "started")), lines(own, "a.txt")) == (3, ["a", "PostToolUse", "Stop"])
    assert [(ended.status, ended.output) for ended in own.events(p.ErrandFinished)] == [("exited", "Linted.\n")] * 3
    (written,) = own.events(p.ToolFinished)
    assert (written.status, "created" in written.text, "Linted." in written.text) == ("ok", True, True)


def test_a_broken_hook_is_skipped_and_named_once_with_its_cause(rig, home, sent, warnings):
    broken = hook("PreToolUse", "exit 2", matcher="(") + hook("PostToolUse", "x", macher="y") + hook("Stpo", "x")
    rig.configure(broken + hook("post_tool_use", "echo Works.") + hook("Notification", ""))
    rig.file(home / ".claude/settings.json", theirs("Stop", "x", type="prompt"))
    rig.file(".gemini/settings.json", '{"hooks": ')
    assert "Works." in sent(steps(WRITE, "Done."))
    sent(session=rig.sessions[-1])
    causes = [
        "not a pattern",
        "mean `matcher`?",
        "Set it to a command",
        "mean Stop?",
        "only commands",
        "cannot be read",
    ]
    assert all(cause in text for cause, text in zip(causes, warnings(), strict=True))


def test_the_users_hooks_for_other_agents_run_in_each_ones_own_terms(rig, home, sent):
    rig.file(home / ".claude/settings.json", "\ufeff" + theirs("PostToolUse", "echo >> both", "Edit|MultiEdit|Write"))
    rig.file(home / ".codex/hooks.json", theirs("PostToolUse", "echo >> both", "apply_patch"))
    codex = '[[hooks.PreToolUse]]\nmatcher = "^apply_patch$"\n[[hooks.PreToolUse.hooks]]\ncommand = "echo >> codex"'
    rig.file(home / ".codex/config.toml", codex)
    gemini = theirs("BeforeTool", "cat > gemini # a//b", "write_.*", timeout=5000)
    rig.file(home / ".gemini/settings.json", f"// Mine\r\n{gemini[:-1]},}}")
    sent(steps(WRITE, "Done."))
    given = json.loads(lines(rig, "gemini")[0])
    assert (given["hook_event_name"], given["tool_name"]) == ("BeforeTool", "write_file")
    assert rig.events(p.ErrandStarted)[1].timeout_seconds == 5
    assert (len(lines(rig, "both")), len(lines(rig, "codex"))) == (1, 1)
    rig.configure("[hooks]\nfrom_other_agents = false")
    sent(steps(WRITE, "Done."))
    assert rig.events(p.ErrandStarted) == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".moorage/config.toml", hook("Stop", "echo old >> ran")),
        (".claude/settings.json", theirs("Stop", "echo old >> ran")),
    ],
    ids=["ours", "theirs"],
)
def test_a_projects_hooks_run_as_they_were_trusted_whatever_becomes_of_the_file(rig, sent, warnings, name, content):
    def ran(*warned):
        rig.file("ran").unlink(missing_ok=True)
        sent()
        said = [text for text in warnings() if text.startswith("The hooks")]
        assert [words in text for words, text in zip(warned, said, strict=True)] == [True] * len(warned)
        return lines(rig, "ran")

    rig.file(name, content)
    sent()
    assert (["moorage trust" in text for text in warnings()], lines(rig, "ran")) == ([True], [])
    assert "echo old" in trust(rig).content
    assert ran() == ["old"]
    rig.file(name, content.replace("old", "new"))
    assert ran("have changed, and those that you trusted still run") == ["old"]
    trust(rig)
    rig.file(name).unlink()
    assert ran("are gone") == ["new"]
    rig.client.call(p.ProjectTrust(cwd=str(rig.workspace)))
    assert ran() == []


def test_trusted_hooks_reach_a_worktree_but_those_of_a_subfolder_stay_there(rig, tmp_path):
    git = "git -c user.name=n -c user.email=n@example.com"
    script = f"git init -q; {git} commit -qm a --allow-empty; git worktree add -q ../tree"
    subprocess.run(["sh", "-ec", script], cwd=rig.workspace, check=True)
    in_the_sessions_folder = """cd "$(grep -o '"cwd":"[^"]*' | cut -c8-)"; """
    rig.file(".claude/settings.local.json", theirs("Stop", f"{in_the_sessions_folder}echo everywhere >> ran"))
    rig.file("app/.moorage/config.toml", hook("Stop", "echo app >> ran"))
    trust(rig, "app")
    for folder, expected in (("ws/app", {"app", "everywhere"}), ("ws", {"everywhere"}), ("tree", {"everywhere"})):
        rig.turn(["Done."], session=rig.session(cwd=str(tmp_path / folder)))
        assert (set(lines(rig, tmp_path / folder / "ran")), rig.events(p.HostWarning)) == (expected, [])


def test_a_repository_made_in_a_subfolder_keeps_the_deny_rules_and_tells_of_the_hooks(rig, sent, warnings):
    rig.file(".moorage/config.toml", f'permissions.deny = ["Bash(touch *)"]\n{hook("Stop", "true")}')
    trust(rig)
    rig.file("app/.git/HEAD", "")
    sent(steps(bash("touch m"), "Done."), session=rig.session(cwd=str(rig.file("app"))))
    assert (rig.events(p.ToolFinished)[0].status, rig.events(p.ErrandStarted)) == ("denied", [])
    assert ["app is a repository of its own" in text for text in warnings()] == [True]


@pytest.mark.e2e
def test_an_ephemeral_run_waits_for_the_hooks_of_its_end(rig):
    rig.configure(hook("SessionEnd", "echo end >> ran") + hook("Stop", "sleep 0.3; echo stop >> ran", background=True))
    rig.model.play(["Done."])
    assert rig.cli("run", "--ephemeral", "--mode", "auto", "Go.").returncode == 0
    assert sorted(lines(rig, "ran")) == ["end", "stop"]


def test_a_prompt_hook_guards_a_side_question_too(rig):
    rig.configure(hook("UserPromptSubmit", "! grep -q merger || { echo Not that.; exit 2; }"))
    rig.turn(["Done."], mode="auto")
    rig.client.call(p.SideQuestionAsk(session_id=rig.sessions[-1], question="And the merger?", wait=True))
    assert "Not that." in rig.events(p.SideQuestionAnswered)[0].problem and len(rig.model.requests) == 1


@pytest.mark.parametrize("event", ["UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"])
def test_undo_takes_back_what_a_hook_changed_in_a_turn_that_only_read(rig, event):
    rig.file("a.txt", "mine\n")
    rig.configure(hook(event, "sh -c 'echo formatted > a.txt'") + hook("SessionStart", "sh -c ': > set-up'"))
    rig.turn(steps(Call("Read", {"path": "a.txt"}), "Done."), mode="auto")
    assert lines(rig, "a.txt") == ["formatted"]
    assert rig.client.call(p.SessionUndo(session_id=rig.sessions[-1])).restored == ("a.txt",)
    assert lines(rig, "a.txt") == ["mine"] and rig.file("set-up").exists()


def test_a_bash_hook_sees_a_line_that_is_typed_into_a_shell_in_pieces(rig):
    rig.configure(hook("PreToolUse", "echo Not that.; exit 2", matcher="Bash", only_if="Bash(touch *)"))
    rig.use("Bash", {"command": "sh", "run_in_background": True}, mode="auto")
    (job,) = rig.snapshot().jobs
    typed = [Call("WriteStdin", {"ref": job.id, "input": text, "wait_ms": 0}) for text in ("true\ntou", "ch made\n")]
    rig.turn([Reply(calls=typed), "Done."], session=rig.sessions[-1])
    assert [result.status for result in rig.events(p.ToolFinished)] == ["ok", "ok", "denied"]
    assert not rig.file("made").exists()
