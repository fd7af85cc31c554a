import shutil
import socket

import pytest

from moorage.frontends.cli.completion import candidates
from tests.rig import BIN, bash, bind_as, steps

SHELLS = {
    "bash": ("bash --norc", 'eval "$(moorage completion bash)"'),
    "zsh": ("zsh -f", 'eval "$(moorage completion zsh)"'),
    "fish": ("fish --no-config", "set fish_autosuggestion_enabled 0; moorage completion fish | source"),
}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("au", "automations"),
        ("help sessions s", "show search snooze"),
        ("sessions --json --limit 5 li", "list"),
        ("run --mode a", "ask auto-edit auto"),
        ("run --mode=r", "read-only"),
        ("automations add --ev", "--every"),
        ("--wo", "--worktree"),
        ("sessions mode f", "full"),
        ("sessions mode 3f2a f", "full"),
        ("answer 91bc ", "allow deny"),
        ("completion fish ", ""),
        ("nonsense ", ""),
        ("mcp add docs -- server --", ""),
    ],
)
def test_commands_flags_and_choices_are_offered_and_no_host_is_started(own, monkeypatch, line, offered):
    monkeypatch.setenv("MOORAGE_HOME", str(own.root.path))
    assert sorted(candidates("zsh", line.split(" "))) == sorted(offered.split())
    assert own.registration() == {}


def test_sessions_and_open_approvals_are_offered_with_their_titles(rig, monkeypatch):
    monkeypatch.setenv("MOORAGE_HOME", str(rig.root.path))
    session = rig.start(steps(bash("touch m")), "Make a marker.", mode="ask")
    asked = rig.asked()
    assert candidates("zsh", ["answer", ""]) == {asked.id: "touch m"}
    assert candidates("zsh", ["wait", session[:8]]) == {session: "Make a marker."}
    assert candidates("zsh", ["wait", session, ""]) == {}


@pytest.mark.e2e
def test_a_host_that_does_not_answer_does_not_hang_the_shell(own):
    own.root.create()
    with socket.socket(socket.AF_UNIX) as silent:
        bind_as(silent, own.root, "host")
        silent.listen()
        assert own.spawn("completion", "bash", "--", "moorage", "wait", "").communicate(timeout=15) == ("", "")


@pytest.mark.e2e
@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_an_interactive_shell(rig, terminal, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    rig.turn(["Done."], "Tidy: the $(touch m) README")
    session = rig.sessions[-1]
    rig.file("automobile.png", "")  # a command's name is not mixed up with the files
    command, setup = SHELLS[shell]
    terminal.open(*command.split())
    terminal.type(f'export PATH="{BIN}:$PATH"; {setup}; echo re""ady')
    terminal.shows("ready")
    for typed, completed in [
        ("autom", "automations"),
        ("sessions export --form", "sessions export --format"),
        ("run --mode r", "run --mode read-only"),
        ("run --mode=f", "run --mode=full"),
        ('run "a prompt" --image autom', 'run "a prompt" --image automobile.png'),
        (f"wait {session[:8]}", f"wait {session}"),
    ]:
        terminal.type(f"moorage {typed}", then="Tab")
        terminal.type("END", then="End")
        terminal.shows(f"moorage {completed} END")
        terminal.type("", then="C-u")
    terminal.type("moorage sessions s", then="Tab")
    if shell == "bash":
        terminal.type("", then="Tab")
    assert ("Find sessions by" in terminal.shows("snooze")) == (shell != "bash")
    assert not rig.file("m").exists()
