import subprocess

import pytest


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("au", ["automations"]),
        ("sessions s", ["show", "search", "snooze"]),
        ("run --mode a", ["ask", "auto-edit", "auto"]),
        ("automations add --ev", ["--every"]),
        ("--wo", ["--worktree"]),
    ],
)
def test_bash_completes_commands_flags_and_choices(own, line, offered):
    assert sorted(tab(own, line)) == sorted(offered)
    assert own.registration() == {}


def test_bash_completes_the_ids_of_sessions(rig):
    session = rig.session()
    assert tab(rig, f"wait {session[:6]}") == [session]


def tab(rig, line):
    script = f"""eval "$(moorage completion bash)"; COMP_WORDS=(moorage {line}); COMP_CWORD={len(line.split())}
    _moorage; echo "${{COMPREPLY[@]}}" """
    return subprocess.run(["bash", "-c", script], env=rig.environment, capture_output=True, text=True).stdout.split()
