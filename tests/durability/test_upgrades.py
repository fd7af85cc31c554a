import json
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.frontends.cli.service import launchd_agent
from moorage.root import is_locked
from tests.rig import BIN, bash, gated, is_alive, steps, until

PROJECT = Path(__file__).parents[2]
LAST_RELEASE = "4818bac"


def run(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


def build_wheel(folder, version, migration=None):
    shutil.copytree(PROJECT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(PROJECT / "web", folder / "web")
    shutil.copy(PROJECT / "README.md", folder)
    settings = re.sub(r'(?m)^version = ".*"', f'version = "{version}"', (PROJECT / "pyproject.toml").read_text())
    (folder / "pyproject.toml").write_text(settings)
    if migration:
        file = folder / "src/moorage/store/migrations.py"
        file.write_text(file.read_text().replace(")\nFEATURE_MIG", f"    {migration!r},\n)\nFEATURE_MIG"))
    return wheel_of(folder)


def build_last_release(folder):
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a git clone that has the commit {LAST_RELEASE}")
    folder.mkdir()
    run("tar", "-x", cwd=folder, input=archive.stdout)
    return wheel_of(folder)


def wheel_of(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=folder)
    return next(folder.glob("dist/*.whl"))


def install(venv, wheel):
    """Moorage itself comes from the wheel. Its dependencies are borrowed, so that no network is needed."""
    if not venv.exists():
        run(sys.executable, "-m", "venv", "--without-pip", venv)
        (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(BIN / "uv", "pip", "install", "--offline", "--no-deps", "--reinstall", "--no-cache", "-p", venv, wheel)
    return venv / "bin/moorage"


@pytest.mark.e2e
@pytest.mark.parametrize(("venv", "version"), [("same", "91.0"), ("same", "90.0"), ("other", "91.0")])
def test_a_newer_wheel_installed_in_mid_turn_takes_over_while_the_command_runs(own, tmp_path, venv, version):
    older = install(tmp_path / "same", build_wheel(tmp_path / "old", "90.0"))
    own.model.play(steps(bash(f"{gated()}; echo kept"), "Done."))
    attached = own.spawn("run", "Go.", program=older)
    pid, old = own.started(), own.status()
    newer = install(tmp_path / venv, build_wheel(tmp_path / "new", version, "CREATE TABLE novelty (x)"))
    [row] = json.loads(own.cli("sessions", "list", "--json", program=newer).stdout)
    new = own.status()
    assert (old.version, new.version, new.keeper_pid, row["status"]) == ("90.0", version, old.keeper_pid, "running")
    until(lambda: not is_alive(old.pid), "the old host's exit")
    assert is_alive(pid)
    assert len(list(own.root.backups.glob("before-format-*.db"))) == 1
    own.file("go", "")
    assert attached.communicate()[0] == "Done.\n"
    assert (own.model.requests[-1].results, own.started()) == (["kept\n"], pid)
    assert own.status().host_epoch == new.host_epoch


@pytest.mark.e2e
@pytest.mark.parametrize("venv", ["same", "other"])
def test_a_sandboxed_turn_of_the_last_release_finishes_after_an_upgrade_and_can_be_undone(own, tmp_path, venv):
    released = install(tmp_path / "same", build_last_release(tmp_path / "old"))
    wheel = build_wheel(tmp_path / "new", "91.0")
    own.root.config.write_text(own.model.config())
    own.file("boats.txt", "ketch\n")
    before, during = bash("echo yawl >> boats.txt"), bash(f"{gated()}; echo kept")
    after = bash("echo cutter >> boats.txt; touch ../outside; cat boats.txt")
    own.model.play(steps(before, during, after, "Done."))
    attached = own.spawn("run", "Go.", program=released)
    pid = own.started()
    old = json.loads(own.cli("host", "status", "--json", program=released).stdout)

    current = install(tmp_path / venv, wheel)
    [row] = json.loads(own.cli("sessions", "list", "--json", program=current).stdout)
    new = own.status()
    assert (old["version"], new.version, new.keeper_pid) == ("0.1.0", "91.0", old["keeperPid"])
    assert (row["status"], row["mode"]) == ("running", "auto")
    assert [backup.name for backup in own.root.backups.glob("*.db")] == ["before-format-2.db"]

    own.file("go", "")
    assert attached.communicate()[0] == "Done.\n"
    results = own.model.requests[-1].results
    assert (results[1], own.started()) == ("kept\n", pid)
    assert "ketch\nyawl\ncutter\n" in results[2]
    assert not (tmp_path / "outside").exists()
    undone = own.cli("undo", program=current)
    assert own.file("boats.txt").read_text() == "ketch\n"
    assert (undone.returncode, "no checkpoint of its other changes" in undone.stdout) == (
        1,
        True,
    )  # the gated command's


def test_a_restart_does_not_interrupt_a_command(own):
    own.start(steps(bash(f"{gated()}; echo kept"), "Done."))
    pid, old = own.started(), own.status()
    assert own.json("host", "restart")["hostEpoch"] != old.host_epoch
    own.file("go", "")
    own.wait()
    assert (own.model.requests[-1].results, own.started()) == (["kept\n"], pid)


@pytest.mark.e2e
def test_the_keeper_finishes_a_restart_whose_client_went_away(own):
    own.start(steps(bash(gated()), "Done."))
    own.started()
    own.client.call(p.HostStop(restart=True))
    own.client.close()
    own.file("go", "")
    assert own.model.wait_for_request(2).results


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.e2e
def test_the_service_is_a_valid_unit_whose_host_takes_over_and_spares_the_keeper(own, tmp_path):
    own.environment |= {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    own.start(steps(bash(gated()), "Done."))
    pid, old = own.started(), own.status()
    assert "systemctl --user enable --now" in own.cli("host", "install").stderr  # no manager runs in that folder
    [unit] = (tmp_path / ".config/systemd/user").iterdir()
    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, unit.name in verified.stderr) == (0, False), verified.stderr
    assert "KillMode=process" in unit.read_text()

    program, *words = shlex.split(re.search("ExecStart=(.*)", unit.read_text())[1])
    service = own.spawn(*words, program=program)
    own.cli("host", "stop")
    until(lambda: own.registration().get("pid") == service.pid)
    service.terminate()
    assert service.wait() == 0
    assert is_alive(pid) and is_alive(old.keeper_pid)

    own.cli("host", "uninstall")
    assert not unit.exists() and not is_locked(own.root.host_lock)
    until(lambda: not is_alive(pid) and not is_alive(old.keeper_pid))
    assert own.wait().status == "cancelled"


def test_the_launchd_agent_spares_the_keeper(own):
    agent = plistlib.loads(launchd_agent(own.root, "moorage").content)
    assert agent["AbandonProcessGroup"] and str(own.root.path) in agent["ProgramArguments"]
