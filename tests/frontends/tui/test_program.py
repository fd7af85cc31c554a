"""The installed command, on real terminals."""

import contextlib
import re
import shutil
import subprocess
import tempfile
import time

import pytest

from moorage import protocol as p
from moorage.frontends.tui.prompt_box import ARMING_SECONDS
from moorage.testing import Reply
from tests.frontends.gateway.site import Gateway
from tests.frontends.tui.console import LIGHT, Console
from tests.rig import BIN, bash, gated, until


class Tmux:
    """A server of its own, with one shell."""

    def __init__(self, rig, folder):
        self._command, self._rig = ["tmux", "-u", "-f", "/dev/null", "-S", f"{folder}/socket"], rig
        self("new-session", "-d", "-x", "80", "-y", "24", "bash --norc")

    def __call__(self, *words):
        options = {"cwd": self._rig.workspace, "env": self._rig.environment, "capture_output": True, "text": True}
        return subprocess.run([*self._command, *words], check=True, **options).stdout

    def sees(self, *texts):
        try:
            return until(lambda: all(map((screen := self("capture-pane", "-p")).__contains__, texts)) and screen)
        except AssertionError:
            raise AssertionError(f"{texts} is not in:\n{self('capture-pane', '-p')}") from None

    def close(self):
        self("kill-server")


@pytest.fixture
def tmux(rig):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    rig.environment["EDITOR"] = "sed -i.old s/draft/edited/"
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Tmux(rig, folder)) as server:
        yield server


def console(rig, *words, **options):
    environment = rig.environment | options.pop("variables", {})
    return Console([BIN / "moorage", *words], rig.workspace, environment, **options)


def has_rung(terminal):
    """The same character also ends a window's title."""
    return b"\x07" in re.sub(rb"\x1b\][^\x07\x1b]*\x07", b"", terminal.raw)


def test_without_a_terminal_it_names_the_command_for_scripts(rig):
    done = rig.cli("two words")
    assert (done.returncode, "moorage run" in done.stderr) == (2, True)


@pytest.mark.e2e
def test_a_day_in_tmux(rig, tmux):
    rig.model.play([Reply("満潮 🌊", [bash(f"echo live; {gated()}")]), "All **done**."])
    tmux("send-keys", "moorage --mode ask", "Enter")
    tmux.sees("Ask anything", "ask · ")
    tmux("send-keys", "a draft", "M-Enter")
    tmux("set-buffer", "pasted one\npasted two")
    tmux("paste-buffer", "-p")
    tmux("send-keys", "C-g")
    tmux.sees("a edited", "pasted two")
    tmux("send-keys", "Enter")
    tmux.sees("満潮 🌊", "Run this command?")
    assert rig.model.requests[0].prompts[0] == "a edited\npasted one\npasted two"
    tmux("send-keys", "BTab", "BTab")
    tmux.sees("  live", "auto · ")
    tmux("send-keys", "C-z")
    tmux.sees("Stopped")
    tmux("send-keys", "fg", "Enter")
    tmux.sees("  live", "Running a command")
    tmux("send-keys", "C-d")
    comeback = re.search("The work goes on. Come back with: (.*)", tmux.sees("Come back"))[1]
    rig.file("go", "")
    assert rig.wait(comeback.split()[-1]).status == "completed"
    tmux("send-keys", comeback, "Enter")
    tmux.sees("All done.")
    tmux("resize-window", "-x", "130", "-y", "40")
    tmux.sees("─" * 128, "All done.")


@pytest.mark.e2e
def test_what_is_typed_while_it_starts_is_kept_and_a_session_that_begins_to_wait_rings(rig):
    with console(rig) as terminal:
        terminal.until(lambda: not terminal.echoes)
        terminal.type("early wordx\x7f")
        terminal.until("early word\n")
        terminal.until("scripted/model")
        rig.turn([Reply(calls=[bash("touch a")])], mode="ask")
        terminal.until("1 other session needs you")
        terminal.until(lambda: has_rung(terminal))


@pytest.mark.e2e
def test_a_turn_that_ends_out_of_sight_rings_and_sigterm_gives_the_terminal_back(rig):
    rig.model.play([Reply(calls=[bash(gated())]), "Done."])
    with console(rig, "do the work") as terminal:
        terminal.until("Running a command")
        terminal.type("draft\x1b\x1b[Da \x1b[O")  # Alt-Left, and then the terminal loses the focus
        terminal.until("a draft")
        assert not has_rung(terminal)
        rig.file("go", "")
        terminal.until(lambda: has_rung(terminal))
        terminal.process.terminate()
        terminal.until(lambda: b"Come back with" in terminal.raw)
        assert terminal.echoes
    with console(rig, "-c") as terminal:
        terminal.until("a draft")


@pytest.mark.e2e
def test_input_that_is_not_utf_8_is_replaced(rig):
    with console(rig) as terminal:
        terminal.until("Ask anything")
        terminal.type("\x1b[200~caf\udce9 \x1b[201~\udcff noir")
        terminal.until("caf\ufffd \ufffd noir")


@pytest.mark.e2e
def test_a_jobs_terminal_gets_function_keys_and_modified_arrows(rig):
    with console(rig, "--mode", "full", "!!echo ready-$((1+1)); cat") as terminal:
        terminal.until("ready-2")
        terminal.until("Keys go to the job")
        terminal.type("\x1bOP\x1b[15~\x1b[1;5D\x1b[1;2A\x1b[2~\x1b.")
        terminal.until("^[OP^[[15~^[[1;5D^[[1;2A^[[2~^[.")
        terminal.type("\x03")
        terminal.until("esc back")


@pytest.mark.e2e
def test_colours_follow_the_background_and_no_color_leaves_them_out(rig):
    session = rig.start(["Some `code` \x1b]0;stolen\x07 here."])
    rig.wait()

    def colours(**options):
        with console(rig, "resume", session, **options) as terminal:
            terminal.until("here.")
            assert b"\x1b]0;stolen" not in terminal.raw
            cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
            return {cell.fg for cell in cells} - {"default"}, {cell.bg for cell in cells} - {"default"}

    (dark_inks, (dark_band,)), (light_inks, (light_band,)) = colours(), colours(colours=LIGHT)
    assert dark_band < "80" < light_band and not dark_inks & light_inks
    assert colours(colours=None) == ({"cyan", "brown", "red"}, set())
    assert colours(variables={"NO_COLOR": "1"}) == (set(), set())


@pytest.mark.e2e
def test_it_resumes_a_session_of_another_machine(rig, tmp_path):
    rig.turn([Reply(calls=[bash("touch a")]), "Done from afar."], mode="ask")
    (laptop := tmp_path / "laptop").mkdir()
    there = {"MOORAGE_HOME": str(laptop)}
    with contextlib.closing(Gateway(rig.root.path)) as gateway:
        code = rig.client.call(p.PairingBegin(mode="auto")).code
        assert rig.cli("connect", gateway.url, input=code, env=rig.environment | there).returncode == 0
        with console(rig, "resume", "--remote", gateway.url, variables=there) as terminal:
            terminal.until("Run this command?")
            terminal.until("ask · ")
            time.sleep(ARMING_SECONDS)
            terminal.type("\r")
            terminal.until("Done from afar.")
            terminal.type("\x04")
            terminal.until(lambda: f"resume {rig.sessions[-1]} --remote {gateway.url}".encode() in terminal.raw)
    assert rig.file("a").exists() and not (laptop / "data" / "log.db").exists()


@pytest.mark.e2e
def test_closing_the_terminal_leaves_the_turn_running(rig):
    rig.model.play([Reply(calls=[bash(gated())]), "Done."])
    with console(rig, "do the work") as terminal:
        terminal.until("Running a command")
    rig.file("go", "")
    (session,) = rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions
    assert rig.wait(session.id).answer == "Done."


@pytest.mark.e2e
def test_it_exits_once_its_terminal_is_gone_though_no_signal_tells_it(rig):
    deaf = ["sh", "-c", f"trap '' HUP; exec {BIN / 'moorage'}"]
    with Console(deaf, rig.workspace, rig.environment) as terminal:
        terminal.until("Ask anything")
        terminal.hang_up()
        until(lambda: terminal.process.poll() is not None, "its exit")
