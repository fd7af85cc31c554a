import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import threading

import pytest

from moorage import protocol as p
from moorage.root import Root, is_locked
from moorage.testing import Reply
from tests.rig import Rig, bash, bind_as, gated, is_alive, shut_down, steps, until


@pytest.mark.e2e
def test_twenty_clients_starting_at_once_share_one_host(own):
    clients = [own.spawn("call", "host.status") for _ in range(20)]
    answers = [json.loads(client.communicate()[0]) for client in clients]
    assert len({(answer["pid"], answer["hostEpoch"]) for answer in answers}) == 1
    assert (own.root.logs / "host.log").read_text().count(" is ready") == 1


def test_the_registration_describes_the_host_and_only_its_owner_can_reach_it(rig):
    status, registration = rig.status(), rig.registration()
    assert registration == {
        "rootId": status.root_id,
        "hostEpoch": status.host_epoch,
        "endpoint": str(rig.root.socket("host")),
        "protocolMin": 1,
        "protocolMax": 1,
        "compatibilityEpoch": 1,
        "state": "ready",
        "pid": status.pid,
    }
    for path in (rig.root.socket("host"), rig.root.database, *rig.root.private_folders):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_what_a_killed_host_leaves_never_blocks_a_start(own):
    old = own.kill_host()
    assert own.registration()["pid"] == old.pid
    new = own.status()
    assert new.host_epoch != old.host_epoch
    assert new.root_id == old.root_id


def test_a_garbled_registration_and_a_dead_socket_never_block_a_start(own):
    own.root.create()
    own.root.registration.write_bytes(b"\xff{")
    with socket.socket(socket.AF_UNIX) as dead:
        bind_as(dead, own.root, "host")
    assert own.status().state == "ready"


def test_a_root_with_a_very_long_path_works(tmp_path, model):
    deep = Rig(tmp_path / ("long name " * 20) / ("é" * 100), tmp_path / "ws", model, forks_hosts=True)
    try:
        assert deep.use("Bash", {"command": "echo deep"}).text == "deep\n"
    finally:
        shut_down(deep.root)


def test_without_a_home_variable_the_xdg_folders_are_used(tmp_path):
    root = Root.from_environment({"XDG_DATA_HOME": f"{tmp_path}/data", "XDG_CONFIG_HOME": f"{tmp_path}/config"})
    assert (root.path, root.config) == (tmp_path / "data/moorage", tmp_path / "config/moorage/config.toml")


def test_status_starts_no_host(own):
    assert own.json("host", "status")["state"] == "stopped"
    assert not own.root.run.exists()


def test_an_idle_host_exits_with_its_keeper_but_a_working_one_stays(own):
    own.configure("[host]\nidle_exit_seconds = 0.2")
    own.start(steps(bash("sleep 0.8"), "Done."))
    status = own.status()
    own.client.close()
    until(lambda: not is_alive(status.pid) and not is_alive(status.keeper_pid))
    assert len(own.model.requests) == 2
    assert not own.root.registration.exists()


def test_an_open_approval_does_not_keep_the_host_and_is_still_there_later(own):
    own.configure("[host]\nidle_exit_seconds = 0.2")
    own.start(steps(bash("touch made"), "Done."), mode="ask")
    asked = own.asked()
    own.client.close()
    until(lambda: not is_locked(own.root.host_lock))
    own.answer(asked)
    assert own.wait().status == "completed"
    assert own.file("made").exists()


def test_a_stopped_host_stays_stopped_and_the_next_one_finishes_the_turn(own):
    own.start(steps(bash(f"{gated()}; echo result"), "Done."))
    own.started()
    assert "goes on when it next starts" in own.cli("host", "stop").stdout
    own.file("go", "")
    until(lambda: not any(own.root.commands.iterdir()), "the command to end")
    assert own.json("host", "status")["state"] == "stopped"
    assert own.wait().answer == "Done."
    assert own.model.requests[-1].results == ["result\n"]


def test_a_draining_host_takes_no_new_work_and_lets_a_reply_finish(own):
    release = threading.Event()
    session = own.start([Reply("Paid for.", stall=release)])
    own.model.wait_for_request(1)
    with own.wire() as wire:
        assert wire.call("host.stop")["result"]["state"] == "draining"
        assert wire.call("message.send", sessionId=session, text="More.")["error"]["code"] == "host_draining"
    assert own.registration()["state"] == "draining"
    release.set()
    until(lambda: not is_locked(own.root.host_lock))
    assert own.wait().answer == "Paid for."
    assert len(own.events(p.ModelRequested)) == 1


def test_a_host_whose_root_is_deleted_exits(own):
    own.configure("[host]\nidle_exit_seconds = 0.5")
    status = own.status()
    shutil.rmtree(own.root.path)
    until(lambda: not is_alive(status.pid) and not is_alive(status.keeper_pid))
    assert not own.root.path.exists()


def test_a_root_that_cannot_be_made_is_named(own):
    done = own.cli("sessions", "list", env=own.environment | {"MOORAGE_HOME": f"{own.file('plain', '')}/root"})
    assert done.returncode == 1
    assert "plain/root cannot be used" in done.stderr


def test_the_log_file_rotates(tmp_path):
    program = (
        "import logging, pathlib, sys; from moorage.host.process import start_logging; from moorage.root import Root\n"
        "root = Root(pathlib.Path(sys.argv[1])); root.create(); start_logging(root)\n"
        "for _ in range(120): logging.info('x' * 100_000)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    sizes = [path.stat().st_size for path in (tmp_path / "logs").iterdir()]
    assert len(sizes) == 4
    assert max(sizes) <= 2 << 20


def test_stopping_a_turn_of_a_stopped_host_does_not_run_its_next_call_first(own):
    release = threading.Event()
    own.start([Reply(calls=[bash("touch late")], stall=release)])
    own.model.wait_for_request(1)
    own.client.call(p.HostStop())
    release.set()
    until(lambda: not is_locked(own.root.host_lock))
    assert own.cli("stop").stdout == "Stopped.\n"
    assert not own.events(p.ToolDispatched)


@pytest.mark.e2e
def test_a_plain_kill_of_the_host_does_not_strand_its_work(own):
    own.start(steps(bash(gated()), "Done."))
    own.started()
    os.kill(pid := own.status().pid, signal.SIGTERM)
    until(lambda: not is_alive(pid), "the host to exit")
    own.file("go", "")
    assert own.model.wait_for_request(2).results
