"""One settings file and one script, under the real Claude Code and under Moorage. Both run in a namespace."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from moorage.testing import Call, Reply, ScriptedModel
from tests.frontends.acp import peers
from tests.rig import FULL_MODE, Rig, shut_down, until

EVENTS = """
    SessionStart UserPromptSubmit PreToolUse PermissionRequest PostToolUse PostToolUseFailure Stop PreCompact SessionEnd
"""
SETTINGS = {
    "env": {"FROM_SETTINGS": "set"},
    "permissions": {"defaultMode": "default", "allow": ["Bash(touch allowed)"]},
    "hooks": {
        event: [{"hooks": [{"type": "command", "command": "python3 .claude/hook.py"}]}] for event in EVENTS.split()
    },
}
SCRIPT = """
import json, os, sys

given = json.load(sys.stdin)
event, command = given["hook_event_name"], given.get("tool_input", {}).get("command", "")
if event == "Stop":
    rows = [json.loads(line) for line in open(given["transcript_path"])]
    given["first_prompt"] = next(row["message"]["content"] for row in rows if row["type"] == "user")
with open(os.environ["CLAUDE_PROJECT_DIR"] + "/fired", "a") as log:
    print(json.dumps(given), file=log)

def answer(**fields):
    print(json.dumps({"hookSpecificOutput": {"hookEventName": event, **fields}}))

def fail(status, text):
    print(text, file=sys.stderr)
    sys.exit(status)

if event == "SessionStart":
    open(os.environ["CLAUDE_ENV_FILE"], "a").write("export FROM_HOOK=hooked\\n")
    print("MARK-START")
elif event == "UserPromptSubmit":
    answer(additionalContext="MARK-PROMPT")
elif event == "PermissionRequest":
    answer(decision={"behavior": "deny", "message": "MARK-REFUSED"} if "refused" in command else {"behavior": "allow"})
elif event == "PreToolUse" and "blocked" in command:
    fail(2, "MARK-BLOCKED")
elif event == "PreToolUse" and "despite" in command:
    fail(1, "MARK-CRASH")
elif event == "PreToolUse" and "old" in command:
    answer(updatedInput={"command": "touch new"})
elif event == "PostToolUse" and given["tool_name"] == "Edit":
    fail(2, "MARK-LINT")
elif event == "PostToolUse":
    print("MARK-STDOUT")
elif event == "Stop" and not given["stop_hook_active"]:
    fail(2, "MARK-UNFINISHED")
"""
MARKS = ("START", "PROMPT", "REFUSED", "BLOCKED", "CRASH", "LINT", "STDOUT", "UNFINISHED")
COMMANDS = ("touch allowed", "touch refused", "touch blocked", "touch despite", "touch old", "touch failed; exit 3")
# These differ from run to run, so only their presence is compared.
IDS = ("session_id", "prompt_id", "transcript_path", "tool_use_id", "error", "permission_suggestions", "model")
# These describe Claude Code's own workings.
ITS_OWN = {
    "effort",
    "context_window",
    "duration_ms",
    "background_tasks",
    "session_crons",
    "seconds_since_last_response",
}
ITS_OWN |= {"context_tokens", "prompt_cache_likely_expired", "estimated_cache_write_usd"}
RESPONSE_FIELDS = ("type", "filePath", "content", "oldString", "newString", "replaceAll", "stderr", "interrupted")


@pytest.mark.e2e
def test_the_same_hooks_fire_with_the_same_fields_and_effects(tmp_path):
    if reason := peers.missing():
        pytest.skip(reason)
    done = peers.isolate(__file__, home=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    theirs, ours = json.loads(done.stdout)
    assert ours["marks"] == theirs["marks"] == ["START", "PROMPT", "REFUSED", "BLOCKED", "LINT", "UNFINISHED"]
    assert ours["files"] == theirs["files"]
    assert theirs["files"] == {
        "a.txt": "b",
        "vars": "set hooked\n",
        **dict.fromkeys(("allowed", "despite", "new", "failed"), ""),
    }
    names = [[each["hook_event_name"] for each in run["fired"]] for run in (ours, theirs)]
    assert names[0] == names[1] and set(names[1]) == set(EVENTS.split())
    for mine, its in zip(ours["fired"], theirs["fired"], strict=True):
        assert its.keys() - ITS_OWN <= mine.keys(), its
        same = its.keys() - ITS_OWN - {*IDS, "tool_response"}
        assert {key: mine[key] for key in same} == {key: its[key] for key in same}
        shared = [key for key in RESPONSE_FIELDS if key in its.get("tool_response", ())]
        assert [mine["tool_response"][key] for key in shared] == [its["tool_response"][key] for key in shared]


def set_up(rig):
    shutil.rmtree(rig.workspace)
    rig.file(".claude/settings.json", json.dumps(SETTINGS))
    rig.file(".claude/hook.py", SCRIPT)
    path = str(rig.file("a.txt"))
    calls = [
        Call("Write", {"file_path": path, "content": "a"}),
        Call("Read", {"file_path": path}),
        Call("Edit", {"file_path": path, "old_string": "a", "new_string": "b"}),
        Call("Bash", {"command": "echo $FROM_SETTINGS $FROM_HOOK > vars", "timeout": 5000, "description": "Note them"}),
        *(Call("Bash", {"command": command}) for command in COMMANDS),
    ]

    def script(request):
        is_done = len(request.results) >= len(calls) or not request.tools
        return "Done. " * 200 + "Done." if is_done else Reply(calls=[calls[len(request.results)]])

    rig.model.requests.clear()
    rig.model.play(script)


def fired(rig):
    return [json.loads(line) for line in rig.file("fired").read_text().splitlines()]


def outcome(rig):
    """What follows a compaction is left out, since Moorage starts a session again only for its next request."""
    events, sent = fired(rig), b"".join(request.raw for request in rig.model.requests)
    files = {path.name: path.read_text() for path in rig.workspace.iterdir() if path.is_file() and path.name != "fired"}
    last = [event["hook_event_name"] for event in events].index("PreCompact")
    return {"fired": events[: last + 1], "files": files, "marks": [m for m in MARKS if f"MARK-{m}".encode() in sent]}


def under_claude_code(rig):
    set_up(rig)
    (Path.home() / ".claude.json").write_text(
        json.dumps({"projects": {str(rig.workspace): {"hasTrustDialogAccepted": True}}})
    )
    program = next(peers.MODULES.glob("@anthropic-ai/claude-agent-sdk-linux-*/claude"))
    options = {"cwd": rig.workspace, "env": os.environ | peers.claude(rig.model.url)[1], "stdin": subprocess.DEVNULL}
    for words in (["-p", "Go."], ["-c", "-p", "/compact"]):
        done = subprocess.run([program, *words], capture_output=True, text=True, **options)
        assert done.returncode == 0, done
    return outcome(rig)


def under_moorage(rig):
    set_up(rig)
    rig.root.config.write_text(rig.model.config("anthropic"))
    for words in (["trust"], ["run", "Go."]):
        assert (done := rig.cli(*words)).returncode == 0, done
    until(lambda: fired(rig)[-1]["hook_event_name"] == "SessionEnd", "the session's end")
    assert (done := rig.cli("sessions", "compact")).returncode == 0, done
    return outcome(rig)


if __name__ == "__main__":
    peers.enter()
    with (
        ScriptedModel() as model,
        contextlib.closing(Rig(Path.home() / "root", Path.home() / "ws", model, settings=FULL_MODE)) as made,
    ):
        try:
            print(json.dumps([under_claude_code(made), under_moorage(made)]))
        finally:
            shut_down(made.root)
