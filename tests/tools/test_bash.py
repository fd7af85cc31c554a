import re
import shutil
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.keeper.command import MAX_FILE_BYTES
from moorage.testing import Reply
from tests.rig import bash, gated, is_alive, outer_pid, steps, until

CHILDREN = ["sleep 60", "(trap '' TERM; sleep 60)", "timeout 60 sleep 60"]
WITH_CHILDREN = "".join(f"{child} & echo $! >> pids; " for child in CHILDREN) + "trap '' TERM"


def run(rig, command, **arguments):
    return rig.use("Bash", {"command": command, **arguments})


@pytest.mark.parametrize(
    ("command", "status", "text"),
    [
        ("echo out; echo err >&2", "ok", "out\nerr\n"),
        ("true", "ok", "[No output. Exit status 0.]"),
        ("printf no; exit 3", "error", "no\n[Exit status 3.]"),
        (r"printf '\377\0\033[31mred\033[0m'", "ok", "\ufffd\ufffdred\n"),
        ("yes | head -1", "ok", "y\n"),
    ],
)
def test_the_model_gets_the_output_and_the_status(rig, command, status, text):
    result = run(rig, command)
    assert (result.status, result.text) == (status, text)


def test_a_command_that_dies_of_a_signal_says_so(rig):
    assert "Killed by signal 9" in rig.use("Bash", {"command": "kill -9 $$"}, mode="full").text
    assert rig.use("Bash", {"command": "kill -9 $$"}, mode="auto").text == "[Exit status 137.]"  # as a shell says it


def test_a_call_returns_when_the_shell_exits_and_its_background_child_goes_on(rig):
    child = "(until [ -e go ]; do sleep 0.02; done; echo unheard; touch alive)"
    assert run(rig, f"{child} & echo ok").text == "ok\n"
    rig.file("go", "")
    until(rig.file("alive").exists)


def test_nothing_waits_for_a_terminal(rig):
    rig.environment |= dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "PAGER", "GIT_PAGER"), "sleep 600;")
    git = "git -c user.name=n -c user.email=n@example.com"
    text = run(rig, f"cat; read x < /dev/tty; git init -q; {git} commit --allow-empty; echo end | $PAGER").text
    assert "/dev/tty" in text and "empty commit message" in text and text.endswith("end\n")


def test_endless_output_is_capped_in_the_result_on_disk_and_live(rig):
    rig.start([Reply(calls=[bash("echo first; yes | head -c 60000000; echo last")]), "Done."])
    live = 0
    for item in rig.client.follow(rig.sessions[-1]):
        live += len(item.text) if isinstance(item, p.Delta) else 0
        if isinstance(item, p.ToolFinished):
            break
    assert item.text.startswith("first\n") and item.text.endswith("last\n") and len(item.text) < 31_000
    assert Path(re.search(r"are in (\S+):", item.text)[1]).stat().st_size == MAX_FILE_BYTES
    assert live < 6_000_000


def test_the_rest_of_a_long_output_can_be_read_without_approval(rig):
    path = re.search(r"The whole output is in (\S+):", run(rig, "seq 100000").text)[1]
    middle = rig.use("Read", {"path": path, "offset": 50000, "limit": 1}, session=rig.sessions[-1], mode="ask")
    assert middle.text.startswith("50000\t50000\n")


def test_a_stop_ends_everything_that_the_command_started(rig):
    rig.start(steps(bash(f"{WITH_CHILDREN}; {gated()}")), mode="auto")
    pids = [rig.started(), *(outer_pid(int(pid), rig.workspace) for pid in rig.file("pids").read_text().split())]
    rig.stop()
    until(lambda: not any(map(is_alive, pids)))


def test_a_time_limit_does_so_too_with_no_sandbox(rig):
    result = rig.use("Bash", {"command": f"{WITH_CHILDREN}; sleep 60", "timeout_ms": 500}, mode="full")
    assert "Timed out" in result.text
    until(lambda: not any(map(is_alive, rig.file("pids").read_text().split())))


@pytest.mark.parametrize("mode", ["auto", "full"])
def test_a_stopped_command_has_time_to_clean_up_though_its_parent_dies_at_once(rig, mode):
    rig.file("tidy.sh", f"trap 'sleep 0.05; echo tidied; exit' TERM; {gated()}")
    rig.start(steps(bash("sh tidy.sh; echo never")), mode=mode)
    rig.started()
    rig.stop()
    assert rig.events(p.ToolFinished)[0].text.endswith("tidied\n[Stopped before it finished.]")


def test_a_command_gets_its_client_s_environment_anew_at_each_resume(own, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    own.cli("host", "start", cwd=gone, env=own.environment | {"X": "1", "ONLY_THE_HOST_S": "1"})
    gone.rmdir()
    own.model.play([Reply(calls=[bash('echo "$X$ONLY_THE_HOST_S $PWD"')]), "Done."] * 2)
    own.cli("run", "Go.", env=own.environment | {"X": "2", "NOT_UTF8": "\udcff"})
    own.cli("run", "-c", "Again.", env=own.environment | {"X": "3"})
    assert own.model.requests[-1].results == [f"2 {own.workspace}\n", f"3 {own.workspace}\n"]


def test_a_command_longer_than_an_argument_may_be_runs(rig):
    assert run(rig, f"wc -c <<'END'\n{'x' * 300_000}\nEND").text.strip() == "300001"


@pytest.mark.parametrize("mode", ["auto", "full"])
def test_a_workspace_that_is_gone_is_named(rig, mode):
    session = rig.session()
    shutil.rmtree(rig.workspace)
    result = rig.use("Bash", {"command": "true"}, session=session, mode=mode)
    assert "could not be started" in result.text and str(rig.workspace) in result.text
