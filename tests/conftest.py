import contextlib
import fcntl
import gc
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time

import hypothesis
import pytest

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.host import features  # noqa: F401 (it registers the features' events and tables)
from moorage.root import Root
from moorage.testing import ScriptedModel

pytest.register_assert_rewrite("tests.rig", "tests.frontends.acp.editor", "tests.frontends.gateway.site")
from tests.forking.programs import ForkServers  # noqa: E402
from tests.rig import BIN, FULL_MODE, Rig, end_sandboxes, sharing_scope, shut_down  # noqa: E402

IN_CI = os.environ.get("CI") == "true"
ALL_E2E = re.compile(r"(?m)^pytestmark = \[?pytest\.mark\.e2e\b")
# Any other e2e test is configured for full mode. Add a file or a folder here once its tests pass without that.
E2E_IN_THE_DEFAULT_MODE = re.compile(
    r"""tests/(
        checkpoints/test_coverage
        | durability/test_(disk_faults|file_recovery)
        | features/(automations|clouds|engines|notify|review|secrets|skills|web_search)/
        | features/worktrees/test_worktrees
        | features/hooks/test_(hooks|other_agents)
        | features/landing/test_commit
        | features/links/test_confinement
        | features/mcp/test_(client_features|http|restarts|schemas|servers)
        | features/undo/test_failures
        | frontends/acp/test_(asking|connection)
        | frontends/cli/
        | frontends/tui/test_(controls|host|interactions|review|two_sessions)
        | host/
        | providers/test_(formats|models)
        | runtime/(jobs/|test_caching|test_compaction|test_prefix)
        | safety/test_sandbox(_process)?\.py
        | tools/test_(default_tools|edits)
    )""",
    re.VERBOSE,
)

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # A suite that starts in the background or under nohup ignores these, and so would the commands that tests signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_ignore_collect(collection_path, config):
    """A file with only e2e tests may import a large library, which every worker of `make test` would pay for."""
    if config.option.markexpr == "not e2e" and collection_path.match("test_*.py"):
        return bool(ALL_E2E.search(collection_path.read_text())) or None
    return None


def pytest_collection():
    gc.disable()  # importing makes no garbage


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The workers take turns at a file, so that one compiles it and the others load its bytecode."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """One worker takes the first tests, so only it pays for Hypothesis and the gateways."""

    def is_costly_to_set_up(item):
        return item.get_closest_marker("hypothesis") or {"gateway", "box_gateway"} & set(item.fixturenames)

    if config.option.markexpr == "not e2e":
        items.sort(key=lambda item: not is_costly_to_set_up(item))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every imported module
    gc.enable()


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


@pytest.fixture(scope="session", autouse=True)
def fork_servers(clean_environment):
    with contextlib.closing(ForkServers()) as servers, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rig, "fork_servers", servers)
        yield servers


@pytest.fixture(autouse=True)
def marked_settings(request):
    """A rig has the product's defaults, unless its test is marked or is an e2e test that still assumes full mode."""
    node = request.node
    if node.get_closest_marker("e2e") and not E2E_IN_THE_DEFAULT_MODE.match(node.nodeid):
        Rig.settings = FULL_MODE
    else:
        Rig.settings = "\n".join(mark.args[0] for mark in node.iter_markers("settings"))


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted
    assert [request.refusal for request in scripted.requests if request.refusal] == []


@pytest.fixture(scope=sharing_scope)
def shared_root(tmp_path_factory):
    path = tmp_path_factory.mktemp("root")
    yield path
    shut_down(Root(path))


@pytest.fixture
def rig(shared_root, tmp_path, model):
    """On a host that many tests share."""
    with contextlib.closing(Rig(shared_root, tmp_path / "ws", model, forks_hosts=True)) as made:
        began = time.time()
        yield made
        leave_nothing(made, began)


def sessions_since(rig, moment):
    """Small pages, since the host looks at the folder of each session that it lists."""
    cursor = None
    while True:
        page = rig.client.call(p.SessionList(limit=3, include_snoozed=True, cursor=cursor))
        yield from page.sessions
        if not (cursor := page.cursor) or page.sessions[-1].updated_at < moment:
            return


def leave_nothing(rig, began):
    """Whichever test comes next on this host sees no work, interaction or worktree of this one's."""
    call = rig.client.call
    busy = {row.id for row in sessions_since(rig, began) if row.status != "idle"}
    busy |= {interaction.session_id for interaction in call(p.InteractionList()).interactions}
    for session in busy | {job.session_id for job in call(p.JobList()).jobs}:
        with contextlib.suppress(MoorageError):
            call(p.TurnStop(session_id=session, withdraw_queued=True))
            rig.wait(session)
    shutil.rmtree(rig.root.path / "worktrees", ignore_errors=True)
    end_sandboxes(rig.root)


@pytest.fixture
def own(tmp_path, model):
    """On a root of its own, for a test that stops, kills or breaks things."""
    with contextlib.closing(Rig(tmp_path / "root", tmp_path / "ws", model, forks_hosts=True)) as made:
        yield made
    shut_down(made.root)


@pytest.fixture
def small(tmp_path, model):
    """A rig whose root and workspace lie on a disk of 16 MB."""
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        with contextlib.closing(Rig(disk / "root", disk / "ws", model, forks_hosts=True)) as rig:
            yield rig
        shut_down(rig.root)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
