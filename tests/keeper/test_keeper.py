"""The keeper's own protocol, which hosts of later releases will speak to it."""

import contextlib
import subprocess
import sys

import pytest

from moorage.keeper.leftovers import Leftovers
from moorage.keeper.spawn import start_keeper
from moorage.root import Root, is_locked
from tests.rig import Wire, until


@pytest.fixture
def root(tmp_path):
    made = Root(tmp_path)
    made.create()
    start_keeper(made)
    yield made
    with contextlib.suppress(OSError, ValueError), attach(made) as wire:
        wire.send({"type": "quit"})


def attach(root, restart=None):
    wire = Wire(str(root.socket("keeper")), hello=False)
    wire.attached = wire.exchange({"type": "attach", "busy": bool(restart), "restart": restart})
    return wire


def start(root, script):
    where = {"cwd": str(root.path), "outputPath": str(root.outputs / "s/out"), "env": {}, "timeoutSeconds": 60}
    return {"type": "start", "id": "one", "argv": ["/bin/sh", "-c", script], **where}


def test_an_id_started_twice_runs_once_and_its_result_is_held_until_released(root):
    request = start(root, "echo x >> runs; exit 3")
    with attach(root) as wire:
        result = wire.exchange(request)
    with attach(root) as wire:
        assert wire.attached["finished"] == ["one"]
        assert wire.exchange(request) == result
        wire.send({"type": "release", "id": "one"})
    assert (result["status"], (root.path / "runs").read_text()) == (3, "x\n")
    until(lambda: not is_locked(root.keeper_lock), "it to exit")


def test_an_id_that_was_stopped_first_never_starts(root):
    with attach(root) as wire:
        stopped = wire.exchange({"type": "stop", "id": "one"})
        assert wire.exchange(start(root, "touch ran")) == stopped
    assert not (root.path / "ran").exists()


def test_what_it_does_not_know_is_ignored(root):
    with attach(root) as wire:
        for unknown in (b"junk", b"[]", {"type": "novelty"}, {"type": "start"}):
            wire.send(unknown)
        assert wire.exchange(start(root, "echo fine") | {"novelty": 1})["head"] == "fine\n"


def test_it_keeps_trying_a_host_that_fails_to_start(root):
    tries = root.path / "tries"
    attach(root, {"argv": [sys.executable, "-c", f"open({str(tries)!r}, 'a').write('x')"], "env": {}}).__exit__()
    until(lambda: tries.exists() and len(tries.read_text()) >= 4)


def test_a_process_that_has_taken_the_number_of_an_ended_command_is_not_its_leftover(root):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        leftovers = Leftovers(root, set)
        leftovers.add("one", stranger.pid)
        leftovers.end("one", 0)
        leftovers.kill()
    assert stranger.returncode == 0


def test_its_greeting_has_every_field_that_a_released_host_reads(root):
    with attach(root) as wire:
        assert wire.attached.keys() >= {"epoch", "pid", "running", "finished"}
        assert wire.attached["protocol"] >= 2
