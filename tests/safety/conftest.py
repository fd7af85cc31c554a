import contextlib
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.root import Root
from tests.rig import Rig, end_sandboxes, shut_down

ORDINARY_USER = pytest.param("an ordinary user", marks=pytest.mark.e2e)  # as root, each test runs a second time
# For what the host decides, which is the same whoever runs it.
as_one_user = pytest.mark.parametrize("boxed_root", ["this user"], indirect=True, scope="session")


def start_as_an_ordinary_user(rig):
    """Python and this checkout may lie in root's own home, so that user gets a view in which they can be read."""
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    view = [word for folder in sorted(closed) for word in ("--perms", "755", "--tmpfs", folder)]
    made = sorted({folder for path in needed for folder in path.parents if closed & set(folder.parents)})
    view += [word for folder in made for word in ("--perms", "755", "--dir", folder)]
    view += [word for path in sorted(needed) for word in ("--ro-bind", path, path)]
    user = pwd.getpwnam("nobody")
    become = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    subprocess.run(["chown", "-R", "nobody:", rig.root.path], check=True)
    done = rig.cli(
        "--dev-bind", "/", "/", *view, *become, sys.executable, "-m", "moorage", "host", "start", program="bwrap"
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session", params=["this user", *[ORDINARY_USER] * (os.geteuid() == 0)])
def boxed_root(request):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder, "root"), request.param == "an ordinary user"
        shut_down(Root(Path(folder, "root")))


class Boxed(Rig):
    """Its files lie outside /tmp, where only the sandbox's mounts stand between a command and them."""

    is_ordinary = False

    def run(self, command, *, session=None, mode="auto", **arguments):
        self.hand_over()
        return self.use("Bash", {"command": command, **arguments}, session=session, mode=mode).text

    def hand_over(self):
        if self.is_ordinary:
            subprocess.run(["chown", "-Rh", "nobody:", self.workspace.parent], check=True)


@pytest.fixture
def boxed(boxed_root, model):
    root, is_ordinary = boxed_root
    (home := Path(tempfile.mkdtemp(dir=root.parent))).chmod(0o755)
    with contextlib.closing(Boxed(root, home / "ws", model, forks_hosts=not is_ordinary)) as rig:
        rig.is_ordinary, rig.home = is_ordinary, home
        rig.environment |= {"HOME": str(home), "GIT_CONFIG_PARAMETERS": "'user.name=n' 'user.email=n@example.com'"}
        if is_ordinary and not rig.registration():
            start_as_an_ordinary_user(rig)
        rig.hand_over()
        yield rig
        for session in rig.sessions:
            rig.client.call(p.TurnStop(session_id=session, withdraw_queued=True))
        end_sandboxes(rig.root)
