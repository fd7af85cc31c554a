"""Another agent's hook gets that agent's fields, and its exit status and answers mean what they mean there."""

import contextlib
import json
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.hooks.test_hooks import WRITE, hook, lines, says, theirs
from tests.features.mcp.support import trust
from tests.rig import bash, gated, steps, until

pytestmark = pytest.mark.e2e


@pytest.fixture
def claude(rig, home):
    def write(**commands):
        hooks = {event: json.loads(theirs(event, command))["hooks"][event] for event, command in commands.items()}
        rig.file(home / ".claude/settings.json", json.dumps({"hooks": hooks}))

    return write


def specific(**fields):
    return says(hookSpecificOutput=fields)


def seen(rig, name="seen"):
    return [json.loads(line) for line in lines(rig, name)]


@pytest.mark.parametrize("command", ["echo Oops. >&2; exit 1", "./gone.sh", "python3 gone.py", "sh gone.sh"])
def test_a_hook_that_fails_lets_the_call_go_on_and_warns(rig, claude, warnings, command):
    claude(PreToolUse=command)
    assert rig.use("Write", WRITE.arguments).status == "ok"
    assert [f"`{command}` exited with status" in text for text in warnings()] == [True]


def test_exit_2_denies_with_stderr_alone(rig, claude):
    claude(PreToolUse="echo Checking.; echo Not there. >&2; exit 2")
    result = rig.use("Write", WRITE.arguments)
    assert (result.status, result.text.endswith("refused it. Not there.")) == ("denied", True)


def test_after_a_call_only_a_refusal_or_context_reaches_the_model(rig, claude):
    def added(command):
        claude(PostToolUse=command)
        return rig.use("Bash", {"command": f"echo out # {'x' * 44_000}"}).text.removeprefix("out").strip()

    assert (added("cat"), added("echo Linted.; exit 1")) == ("", "")
    assert added("echo Noise.; echo Fix it. >&2; exit 2").endswith("says:]\nFix it.")
    assert added(specific(additionalContext="More.")).endswith("says:]\nMore.")


def test_each_agents_hook_gets_its_own_fields_and_a_transcript(rig, home, sent):
    for agent, file in {"claude": "settings.json", "codex": "hooks.json", "gemini": "settings.json"}.items():
        rig.file(home / f".{agent}/{file}", theirs("PreToolUse", f"cat >> {agent}"))
    sent(steps(bash("true", timeout_ms=5000), WRITE, "Done."), "The prompt.")
    path = str(rig.file("a.txt"))
    calls = {
        agent: [(c["tool_name"], c["tool_input"]) for c in seen(rig, agent)] for agent in ("claude", "codex", "gemini")
    }
    assert calls["claude"] == [
        ("Bash", {"command": "true", "timeout": 5000}),
        ("Write", {"content": "a", "file_path": path}),
    ]
    assert calls["codex"][1] == ("apply_patch", {"command": "*** Begin Patch\n*** Add File: a.txt\n+a\n*** End Patch"})
    assert calls["gemini"][1] == ("write_file", {"content": "a", "file_path": path})
    texts = {agent: Path(seen(rig, agent)[-1]["transcript_path"]).read_text() for agent in calls}
    rows = [json.loads(line) for line in texts["claude"].splitlines()]
    assert [row["type"] for row in rows] == ["user", "assistant", "user", "assistant"]
    assert (rows[0]["message"]["content"], rows[1]["message"]["content"][0]["input"]["timeout"]) == (
        "The prompt.",
        5000,
    )
    assert json.loads(texts["codex"].splitlines()[1])["payload"]["content"][0]["text"] == "The prompt."
    assert json.loads(texts["gemini"])["messages"][0]["content"] == "The prompt."


def test_a_stop_hook_in_the_sandbox_finds_the_last_reply_in_the_transcript(rig, claude, sent):
    claude(Stop="""tail -1 "$(grep -o '"transcript_path":"[^"]*' | cut -c20-)" > seen""")
    sent(["The last word."])
    assert seen(rig)[0]["message"]["content"] == [{"type": "text", "text": "The last word."}]


def test_updated_input_replaces_the_arguments_and_the_rules_judge_the_new_ones(rig, claude):
    claude(PreToolUse=f"echo >> ran; {specific(updatedInput={'command': 'touch new', 'timeout': 9000})}")
    result = rig.use("Bash", {"command": "touch old"})
    assert (result.status, rig.file("new").exists(), rig.file("old").exists()) == ("ok", True, False)
    assert (len(lines(rig, "ran")), "touch new" in result.text) == (1, True)
    assert rig.use("Bash", {"command": "touch old"}, session=rig.session(deny=("Bash(touch new)",))).status == "denied"


@pytest.mark.parametrize(
    "answer",
    [
        {"PreToolUse": specific(permissionDecision="allow")},
        {"PermissionRequest": specific(decision={"behavior": "allow"})},
    ],
    ids=["before", "request"],
)
def test_a_hook_approves_only_what_auto_mode_would_run(rig, claude, warnings, answer):
    claude(**answer)
    assert rig.outcome(WRITE, "ask") == "ok"
    assert rig.outcome(bash("touch b", needs=["unsandboxed"]), "auto") == "ask"
    assert ["cannot approve" in text for text in warnings()] == [True]
    rig.configure('[permissions]\nask = ["Bash(touch *)"]')
    assert (rig.outcome(bash("touch b"), "ask"), rig.outcome(WRITE, "read-only")) == ("ask", "denied")


def test_a_permission_hook_can_deny_and_runs_only_when_an_approval_is_due(rig, claude):
    claude(PermissionRequest=specific(decision={"behavior": "deny", "message": "Not today."}))
    assert (rig.outcome(WRITE, "auto"), rig.events(p.ErrandStarted)) == ("ok", [])
    assert rig.outcome(bash("touch b"), "ask") == "denied"
    assert rig.events(p.ToolFinished)[-1].text.endswith("Not today.")


@pytest.mark.parametrize("event", ["PreToolUse", "PostToolUse"])
def test_continue_false_ends_the_turn(rig, claude, event):
    claude(**{event: says(**{"continue": False, "stopReason": "Enough."})})
    turn = rig.turn(steps(WRITE, "Done."))
    assert (turn.status, turn.error.message.endswith("Enough."), turn.steps) == ("failed", True, 1)
    assert (rig.events(p.ToolFinished)[0].status == "ok") == rig.file("a.txt").exists() == (event == "PostToolUse")


@pytest.mark.parametrize("mode", ["auto", "full"])
def test_session_start_gives_context_and_variables(rig, claude, sent, mode):
    claude(SessionStart="""echo 'export GREETING=hello' >> "$CLAUDE_ENV_FILE"; echo On main.; echo $((6 * 7))x >&2""")
    text = sent(steps(bash("echo $GREETING"), "Done."), mode=mode)
    assert ("says:\\nOn main." in text, "42x" not in text, rig.model.requests[-1].results[0].strip()) == (
        True,
        True,
        "hello",
    )


def test_what_a_sandboxed_hook_wrote_does_not_run_outside_the_sandbox(rig, claude):
    claude(SessionStart="""echo 'export GREETING=hello' >> "$CLAUDE_ENV_FILE" """)
    rig.start(steps(bash('echo "[$GREETING]"', needs=["unsandboxed"]), "Done."))
    rig.answer(rig.asked())
    rig.wait()
    assert rig.model.requests[-1].results[0].strip() == "[]"


def test_a_projects_hook_runs_where_its_file_says(rig, home):
    rig.file(".claude/hooks/check.py", "import sys; sys.stderr.write('Seen.'); sys.exit(2 * ('b.txt' in input()))")
    rig.file(".claude/settings.json", theirs("PreToolUse", "python3 .claude/hooks/check.py"))
    rig.file("app/keep", "")
    trust(rig)
    calls = [WRITE, Call("Write", {"path": "b.txt", "content": "b"})]
    rig.turn([Reply(calls=calls), "Done."], session=rig.session(cwd=str(rig.file("app"))))
    assert ([result.status for result in rig.events(p.ToolFinished)], rig.events(p.HostWarning)) == (
        ["ok", "denied"],
        [],
    )


def test_a_blocked_prompt_never_reaches_the_model(rig, claude, sent):
    claude(UserPromptSubmit="if grep -q PASSWORD; then echo No secrets. >&2; exit 2; fi; echo Today is Monday.")
    turn = rig.turn(["Done."], "My PASSWORD is x.")
    assert (turn.status, turn.error.message.endswith("No secrets."), rig.model.requests) == ("failed", True, [])
    sent(session=rig.sessions[-1])
    assert (
        "My PASSWORD" in str(prompts := rig.model.requests[-1].prompts),
        "says:\nToday is Monday." in "".join(prompts),
    ) == (False, True)


def test_subagent_stop_matches_the_agents_type_and_can_send_it_back(rig, home, sent):
    spawns = [Call("agent_spawn", {"prompt": "CHILD", "preset": preset}) for preset in ("critic", "general-purpose")]
    rig.file(".claude/agents/critic.md", "Criticise.")
    rig.file(
        home / ".claude/settings.json",
        theirs("SubagentStop", "cat >> seen; [ $(wc -l < seen) = 2 ] || exit 2", "critic"),
    )
    rig.start(lambda request: "Done." if "CHILD" in request.prompts[0] or request.results else Reply(calls=spawns))
    rig.idle()
    ends = [(end["agent_type"], end["session_id"], end["stop_hook_active"]) for end in seen(rig)]
    assert ends == [("critic", rig.sessions[-1], False), ("critic", rig.sessions[-1], True)]


def test_a_session_ends_once_it_is_left_and_starts_again_when_it_goes_on(rig, claude, sent):
    def happened():
        return [event.get("source") or event.get("trigger") or event["hook_event_name"] for event in seen(rig)]

    claude(SessionStart="cat >> seen", SessionEnd="cat >> seen", PreCompact="cat >> seen")
    session = rig.session()
    following = rig.client.follow(session)
    next(following)
    sent(["word " * 3000], session=session)
    rig.model.play(lambda _: "A summary.")
    rig.client.call(p.SessionCompact(session_id=session))
    rig.wait()
    sent(session=session)
    assert happened() == ["startup", "manual", "compact"]
    following.close()
    rig.status()  # the blocking client sends the end of a subscription with its next request
    until(lambda: "SessionEnd" in happened(), "the end")
    sent(session=session)
    rig.client.call(p.SessionArchive(session_id=session, archived=True))
    until(lambda: happened()[3:] == ["SessionEnd", "resume", "SessionEnd"], "the second end")


def test_each_new_hook_runs_once_across_a_crash(own):
    events = ("SessionStart", "UserPromptSubmit", "PermissionRequest", "PreCompact", "SessionEnd")
    allow = specific(decision={"behavior": "allow"})
    own.configure("".join(hook(event, f"echo {event} >> ran; {gated(event)}; {allow}") for event in events))
    own.start(
        lambda request: "word " * 3000 if request.results or not request.is_main else Reply(calls=[WRITE]), mode="ask"
    )
    for number, event in enumerate(events, 1):
        until(lambda wanted=number: len(lines(own, "started")) == wanted, event)
        own.kill_host()
        if event == "PermissionRequest":
            with contextlib.closing(own.client.follow(own.sessions[-1])) as following:  # so that it does not end yet
                next(following)
                own.file(event, "")
                assert own.wait().status == "completed"
                own.client.call(p.SessionCompact(session_id=own.sessions[-1]))
        else:
            own.file(event, "")
            own.status()
    until(lambda: len(own.events(p.ErrandFinished)) == len(events), "the last hook")
    assert (lines(own, "ran"), own.file("a.txt").exists()) == (list(events), True)
