import re
import shlex
import subprocess
import sys

import pytest

from tests.rig import BIN


@pytest.mark.e2e
@pytest.mark.skipif(sys.platform != "linux", reason="systemd is not here")
def test_the_installed_unit_serves_this_root_and_is_removed_again(own, tmp_path):
    (manager := tmp_path / "bin" / "systemctl").parent.mkdir()
    manager.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/told\n')
    manager.chmod(0o755)
    own.environment |= {"XDG_CONFIG_HOME": str(tmp_path), "PATH": f"{manager.parent}:{BIN}:/usr/bin", "A_KEY": "sk-1"}
    assert own.cli("host", "install", "--port", "0").returncode == 2
    assert own.cli("host", "install", "--serve", "--bind", "192.0.2.1").returncode == 2
    assert own.cli("host", "install", "--serve", "--port", "0", "--url", "https://box.example.net").returncode == 0
    (unit,) = tmp_path.glob("systemd/user/moorage-gateway-*.service")
    assert f"enable --now {unit.name}" in (tmp_path / "told").read_text() and "sk-1" not in unit.read_text()
    assert subprocess.run(["systemd-analyze", "verify", unit], capture_output=True).stderr == b""

    def setting(name):
        return [word for line in re.findall(rf"^{name}=(.*)", unit.read_text(), re.M) for word in shlex.split(line)]

    program, *words = setting("ExecStart")
    gateway = own.spawn(*words, program=program, env=dict(pair.split("=", 1) for pair in setting("Environment")))
    assert gateway.stdout.readline() == "The gateway is at https://box.example.net\n"
    assert own.json("pair")["link"].startswith("https://box.example.net/#pair=")
    gateway.terminate()
    assert gateway.wait() == 0
    assert own.cli("host", "uninstall").returncode == 0
    assert list(tmp_path.glob("systemd/user/*")) == []
