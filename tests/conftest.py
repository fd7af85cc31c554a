import contextlib
import gc
import os
import shutil
import signal
import subprocess
import tempfile

import hypothesis
import pytest

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.host import features  # noqa: F401 (it registers the features' events and tables)
from moorage.root import Root
from moorage.testing import ScriptedModel

pytest.register_assert_rewrite("tests.rig", "tests.frontends.acp.editor", "tests.frontends.gateway.site")
from tests.rig import BIN, Rig, shut_down  # noqa: E402

IN_CI = os.environ.get("CI") == "true"

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # A suite that a script starts in the background ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every imported module


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if IN_CI and report.skipped:
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def clean_environment():
    """No test sees a real key, configuration or root."""
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST", "TMPDIR"}:
            patch.delenv(name)
        patch.setenv("HOME", home)
        patch.setenv("LANG", "C.UTF-8")
        patch.setenv("PATH", f"{BIN}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/opt/homebrew/bin")
        yield


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
    assert [request.refusal for request in scripted.requests if request.refusal] == []


@pytest.fixture(scope="session")
def shared_root(tmp_path_factory):
    path = tmp_path_factory.mktemp("root")
    yield path
    shut_down(Root(path))


@pytest.fixture
def rig(shared_root, tmp_path, model):
    """On a host that many tests share."""
    with contextlib.closing(Rig(shared_root, tmp_path / "ws", model)) as made:
        yield made
        leave_nothing(made)


def leave_nothing(rig):
    """Whichever test comes next on this host sees no work, interaction or worktree of this one's."""
    call = rig.client.call
    rows = call(p.SessionList(limit=50, include_snoozed=True)).sessions
    busy = {row.id for row in rows if row.status != "idle"} | {
        i.session_id for i in call(p.InteractionList()).interactions
    }
    for session in busy | {job.session_id for job in call(p.JobList()).jobs}:
        with contextlib.suppress(MoorageError):
            call(p.TurnStop(session_id=session, withdraw_queued=True))
            rig.wait(session)
    shutil.rmtree(rig.root.path / "worktrees", ignore_errors=True)


@pytest.fixture
def own(tmp_path, model):
    """On a root of its own, for a test that stops, kills or breaks things."""
    with contextlib.closing(Rig(tmp_path / "root", tmp_path / "ws", model)) as made:
        yield made
    shut_down(made.root)


@pytest.fixture
def small(tmp_path, model):
    """A rig whose root and workspace lie on a disk of 16 MB."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        with contextlib.closing(Rig(disk / "root", disk / "ws", model)) as rig:
            yield rig
        shut_down(rig.root)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
