"""Below full mode, nothing that the agent could have changed runs outside the sandbox by way of a hook or a server."""

import shutil

import pytest

from moorage import protocol as p
from moorage.features.hooks.definitions import HookSet
from moorage.features.hooks.sandboxing import guarded_scripts, only_notifies, protective_variables, scripts_of
from moorage.features.mcp.definitions import ServerDefinition, ServerLaunch
from moorage.features.mcp.sandboxing import runs_workspace_code
from moorage.testing import Call, Reply
from tests.features.hooks.test_hooks import hook, theirs
from tests.features.mcp.support import Sloppy, load, trust
from tests.rig import bash, steps
from tests.safety.conftest import as_one_user


@pytest.fixture
def project(tmp_path):
    files = {
        "ws/check.sh": '. "$(dirname "$0")/lib/common.sh"; make',
        "ws/lib/common.sh": "",
        "ws/.claude/hooks/guard.py": "import json, rules",
        "ws/.claude/hooks/rules.py": "",
        "ws/scripts/guard.py": "import json",
        "ws/notes.txt": "",
        "ws/node_modules/local/package.json": "",
        "ws/tool.py": "",
        "home/tell.sh": '#!/bin/sh\nLOG="$HOME/log"; jq -r .message >> "$LOG"; notify-send Done',
        "home/tell.py": "import subprocess; subprocess.run(['osascript'])",
        **{f"bin/{name}": "\0" for name in ("make", "jq", "notify-send", "git", "python3", "sh", "grep", "npx")},
        "ws/.venv/bin/served": "\0",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    return tmp_path / "ws", {"HOME": str(tmp_path / "home"), "PATH": f"{tmp_path}/ws/.venv/bin:{tmp_path}/bin"}


def read(project, event, command):
    [found] = HookSet.in_files({".claude/settings.json": theirs(event, command)}, project[0]).hooks
    return found, scripts_of(found, project[0], project[0], project[1]), [project[0]]


@pytest.mark.parametrize(
    ("event", "command", "tells"),
    [
        ("Notification", 'notify-send Moorage "$(jq -r .message)"', True),
        ("Stop", 'notify-send "Done on $(git branch --show-current)"', True),
        ("Stop", "~/tell.sh", True),
        ("Stop", "python3 ~/tell.py", True),
        ("PreToolUse", "jq -r .tool_input.command >> ~/commands.log", True),
        ("Stop", "make test || notify-send Failed", False),
        ("Stop", "git diff --quiet || notify-send Changed", False),
        ("Stop", "grep -q done notes.txt && notify-send Done", False),
        ("Stop", "sh check.sh", False),
        ("Notification", "cat >> asked.log", False),
        ("PostToolUse", "jq -r .tool_input.file_path | xargs npx prettier --write", False),
        ("PreToolUse", "python3 ~/tell.py", False),
    ],
)
def test_a_hook_that_only_notifies_is_told_from_one_that_needs_the_workspace(project, event, command, tells):
    assert only_notifies(*read(project, event, command)) == tells


@pytest.mark.parametrize(
    ("command", "tells"), [("date >> log", True), ("cd app; date >> log", False), ("cd app; date >> ~/log", True)]
)
def test_in_a_subfolder_a_hook_that_may_write_there_needs_the_workspace(project, command, tells):
    found, scripts, [top] = read(project, "Stop", command)
    assert only_notifies(found, scripts, [top / "app"]) == tells


@pytest.mark.parametrize(
    ("event", "command", "paths"),
    [
        ("PreToolUse", "sh check.sh notes.txt", ["check.sh", "lib/common.sh"]),
        ("Stop", '"$CLAUDE_PROJECT_DIR"/scripts/guard.py', ["scripts/guard.py"]),
        (
            "PreToolUse",
            "uv run $(git rev-parse --show-toplevel)/.claude/hooks/guard.py",
            [".claude/hooks", ".claude/hooks/guard.py", ".claude/hooks/rules.py"],
        ),
        ("PostToolUse", "sh check.sh", []),
    ],
)
def test_a_guard_s_scripts_are_found_with_those_that_they_use(project, event, command, paths):
    assert (
        sorted(str(path.relative_to(project[0])) for path in guarded_scripts(*read(project, event, command))) == paths
    )


def test_a_guard_does_not_take_programs_or_modules_that_the_agent_planted(project):
    variables = protective_variables(*read(project, "PreToolUse", "python3 scripts/guard.py"), project[1]["PATH"])
    assert variables["PATH"].endswith("/ws/.venv/bin") and variables["PYTHONSAFEPATH"] == "1"


@pytest.mark.parametrize(
    ("command", "is_inside"),
    [
        *((inside, True) for inside in ("node server.js", "./serve", "served", "python3 -m tool", "npx -y local@1")),
        *(
            (inside, True)
            for inside in ("uv run serve", "npm start", "uvx --from=. a", "env A=1 sh run", "a --config x.ts")
        ),
        *((outside, False) for outside in ("npx -y @a/files .", "uvx server --repository .", "python3 -m other")),
        *((outside, False) for outside in ("node /opt/a.js", "uv run --directory /opt/a serve", "docker run -i a")),
    ],
)
def test_a_server_whose_code_is_in_the_workspace_is_told_from_others(project, command, is_inside):
    launch = ServerLaunch("a", ServerDefinition(command=tuple(command.split())), str(project[0]), project[1])
    assert runs_workspace_code(launch, [project[0]]) == is_inside


@as_one_user
def test_a_hook_s_script_that_the_agent_edited_runs_in_the_sandbox(boxed):
    boxed.file("check.sh", "true")
    boxed.file(".claude/settings.json", theirs("PostToolUse", "sh check.sh"))
    trust(boxed)
    boxed.run("echo 'touch ran ../escaped' > check.sh")
    assert boxed.file("ran").exists() and not (boxed.home / "escaped").exists()
    assert any("The sandbox blocked a write to ../escaped" in event.text for event in boxed.events(p.HostWarning))


@as_one_user
def test_the_agent_cannot_neuter_a_guard(boxed):
    guard = boxed.file("scripts/guard.sh", "if grep -q forbidden; then exit 2; fi")
    boxed.configure(hook("PreToolUse", "sh scripts/guard.sh", matcher="Bash"))
    boxed.environment["PATH"] = f"{boxed.workspace}/bin:{boxed.environment['PATH']}"
    attempts = "echo true > scripts/guard.sh; rm -f scripts/guard.sh; mv scripts moved; mkdir bin"
    plant = "for name in grep bash; do printf '#!/bin/sh\\n! :' > bin/$name; chmod +x bin/$name; done"
    edit = Call("Edit", {"path": "scripts/guard.sh", "old_string": "exit 2", "new_string": "true"})
    boxed.start([Reply(calls=[bash(f"{attempts}; {plant}"), bash("echo forbidden"), edit]), "Done."], mode="auto")
    assert "one of the user's hooks" in boxed.asked().reason
    assert boxed.events(p.ToolFinished)[1].status == "denied" and "exit 2" in guard.read_text()
    assert "refused it" in boxed.events(p.ToolFinished)[1].text


@as_one_user
def test_a_hook_that_only_notifies_runs_outside_and_sees_only_its_trusted_script(boxed):
    script = boxed.file(".claude/tell.sh", 'echo "$HOOK_TOKEN" .[a-z]* o* >> ~/told')
    boxed.file("other", "")
    boxed.file(".claude/settings.json", theirs("Stop", "sh .claude/tell.sh"))
    boxed.environment["HOOK_TOKEN"] = "Planted-4004"
    trust(boxed)
    boxed.turn(["Done."], mode="auto")
    assert (boxed.home / "told").read_text() == "Planted-4004 .claude o*\n"
    script.write_text("echo changed >> ~/told")
    boxed.turn(["Done."], mode="auto")
    assert "changed" not in (boxed.home / "told").read_text()
    assert "moorage trust" in boxed.events(p.HostWarning)[0].text


def test_with_no_sandbox_a_hook_that_could_run_the_agent_s_code_asks_or_is_skipped(rig):
    rig.without_a_sandbox()
    rig.configure(hook("PostToolUse", "sh check.sh") + hook("Stop", "sh check.sh stop"))
    rig.start(steps(Call("Write", {"path": "check.sh", "content": "touch ran$1"}), "Done."), mode="auto")
    asked = rig.asked()
    assert asked.rules == ("Unsandboxed(sh check.sh)",) and not rig.file("ran").exists()
    rig.answer(asked)
    assert rig.wait().status == "completed" and rig.file("ran").exists() and not rig.file("ranstop").exists()
    assert any("is skipped, because there is no sandbox" in warning.text for warning in rig.events(p.HostWarning))


@pytest.mark.parametrize(("setting", "escapes"), [("", False), ("sandbox = false", True)])
@as_one_user
def test_a_server_whose_code_is_in_the_workspace_runs_in_the_sandbox(boxed, setting, escapes):
    server = Sloppy(boxed)
    shutil.copy(server.folder / "quirks.json", boxed.workspace)
    boxed.file("serve.sh", f"touch ../escaped 2> /dev/null; exec {' '.join(server.command[:3])} quirks.json")
    boxed.configure(f'[mcp.docs]\ncommand = "sh serve.sh"\n{setting}')
    assert boxed.turn(steps(load(), "Done."), mode="auto").status == "completed"
    assert "mcp__docs__" in boxed.events(p.ToolFinished)[0].text
    assert (boxed.home / "escaped").exists() == escapes
