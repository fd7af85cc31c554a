import os
import random
import resource
import shutil
import sys
import threading

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import bash, files_holding, fill, gated, refusal, steps, until

pytestmark = [pytest.mark.e2e, pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and tmpfs")]


def refuse_writes(rig, refuse=True):
    limit = 0 if refuse else resource.RLIM_INFINITY
    resource.prlimit(rig.status().pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))


def test_on_a_full_disk_the_turn_fails_and_the_queue_resumes_once_there_is_space(small):
    release = threading.Event()
    small.model.play([Reply("Never stored.", stall=release), "Queued work done."])
    small.status()
    client = small.spawn("run", "Go.")
    small.model.wait_for_request(1)
    small.cli("send", "Queued.")
    filler = fill(small)
    release.set()
    stdout, stderr = client.communicate()
    assert (client.returncode, stdout) == (1, "") and "disk is full" in stderr
    assert small.status().state == "draining"
    assert "disk is full" in small.cli("run", "More.").stderr
    assert "Free some space" in small.cli("doctor").stdout
    assert len(small.model.requests) == 1
    small.client.close()
    filler.unlink()
    assert small.model.wait_for_request(2).prompts == ["Go.", "Queued."]
    assert small.cli("wait").stdout == "Queued work done.\n"


def test_a_host_can_start_on_a_full_disk_and_takes_work_once_there_is_space(small):
    small.turn(["Before."])
    small.stop_host()
    filler = fill(small)
    assert len(small.json("sessions", "list")) == 1
    assert refusal(small.session).code == "store_failed"
    filler.unlink()
    until(lambda: small.status().state == "ready")
    assert small.turn(["After."]).answer == "After."


def test_a_write_that_does_not_fit_leaves_the_file_as_it_was(small):
    file = small.file("f", "precious\n")
    small.status()
    fill(small, leaving=3 << 20)
    result = small.use("Edit", {"path": "f", "old_string": "precious", "new_string": "x" * (4 << 20)})
    assert (result.status, file.read_text()) == ("error", "precious\n")
    assert "no space" in result.text


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_session_can_be_deleted_on_a_full_disk_and_leaves_nothing(small, is_restarted):
    rng = random.Random(1)
    small.file("f", rng.randbytes(200_000))
    small.use("Bash", {"command": "rm f; echo precious"}, text=rng.randbytes(1_500_000).hex())
    doomed = small.sessions[-1]
    small.turn(lambda _: "Yes.", rng.randbytes(500_000).hex())
    if is_restarted:
        small.stop_host()
    fill(small)
    done = small.cli("sessions", "delete", doomed)
    assert done.returncode == 0, done.stderr
    assert refusal(lambda: small.snapshot(doomed)).code == "not_found"
    assert not list(small.root.path.rglob(f"{doomed}*")) and not files_holding(small.root.path, "precious")
    until(lambda: small.status().state == "ready")
    assert small.turn(text="More.", session=small.sessions[-1]).answer == "Yes."


def test_a_request_that_cannot_be_recorded_is_not_sent_and_the_host_drains_once(own):
    session = own.session()
    own.root.config.rename(saved := own.root.path / "saved")
    os.mkfifo(own.root.config)  # holds the turn just before its first request
    own.model.play(["Never asked."])
    own.send("Go.")
    old = own.status()
    with own.root.config.open("w") as config:
        refuse_writes(own)
        config.write(saved.read_text())
        saved.replace(own.root.config)
    assert refusal(own.wait).code == "store_failed"
    refuse_writes(own, False)
    until(lambda: own.status().host_epoch != old.host_epoch)
    assert (own.wait(session).error.code, own.model.requests) == ("store_failed", [])


def test_a_result_that_cannot_be_stored_fails_the_turn_and_is_kept_for_when_it_can(own):
    own.start(steps(bash(f"{gated()}; echo real output"), "Never asked."))
    own.started()
    waiting = own.spawn("wait")
    refuse_writes(own)
    own.file("go", "")
    assert waiting.wait() == 1
    refuse_writes(own, False)
    end = until(lambda: own.events(p.TurnEnded))[0]
    assert (end.outcome, own.events(p.ToolFinished)[0].text, len(own.model.requests)) == ("failed", "real output\n", 1)


def test_a_dispatch_that_cannot_be_stored_does_not_run(own):
    release = threading.Event()
    own.start([Reply(calls=[bash("touch m"), Call("Write", {"path": "n", "content": ""})], stall=release)])
    own.model.wait_for_request(1)
    refuse_writes(own)
    release.set()
    assert refusal(own.wait).code == "store_failed"
    assert refusal(own.snapshot).code == "store_failed", "it would show a reply that a crash takes back"
    refuse_writes(own, False)
    assert until(lambda: own.events(p.TurnEnded))[0].outcome == "failed"
    assert list(own.workspace.iterdir()) == []


def test_a_backup_made_in_mid_turn_opens_and_repeats_nothing_when_it_is_restored(own, tmp_path):
    own.start(steps(bash(f"{gated()}; sleep 600 &"), "Done."), "x" * 100_000)
    pid, copy = own.started(), tmp_path / "copies/log.db"
    assert own.cli("host", "backup", copy).stdout == f"{copy}\n"
    assert "exists already" in own.cli("host", "backup", copy).stderr
    then = own.events()
    own.file("go", "")
    own.wait()
    own.stop_host()  # the keeper stays, for the command's child
    shutil.copy(copy, own.root.database)
    asked = own.asked()
    assert (own.events()[:-1], asked.kind) == (then, "resume")
    own.answer(asked)
    assert own.wait().status == "completed"
    assert (own.events(p.ToolFinished)[0].status, own.started()) == ("unknown", pid)


def test_doctor_says_how_to_mend_a_database_that_does_not_open(own):
    own.session()
    backup = own.json("host", "backup")["path"]
    own.stop_host()
    own.root.database.write_bytes(b"ruined" * 1000)
    done = own.cli("doctor")
    assert done.returncode == 1 and "not a database" in done.stdout and str(own.root.backups) in done.stdout
    shutil.copy(backup, own.root.database)
    assert own.json("doctor")["ok"]


def test_doctor_checks_the_root_and_the_model_connection(own):
    own.status()
    own.root.secrets.chmod(0o755)
    own.model.close()
    report = own.cli("doctor").stdout
    assert f"chmod 700 {own.root.secrets}" in report and "Cannot reach" in report
    own.root.config.write_text("mdoel = 1")
    assert "Did you mean `model`?" in own.cli("doctor").stdout
