import shutil

import pytest

from moorage import protocol as p


@pytest.fixture
def home(rig, tmp_path):
    """A home folder of the test's own. What it leaves in the shared root's folder is removed."""
    (folder := tmp_path / "home").mkdir()
    rig.environment["HOME"] = str(folder)
    rig.file(".git/HEAD", "")
    yield folder
    shutil.rmtree(rig.root.path / "skills", ignore_errors=True)
    (rig.root.path / "AGENTS.md").unlink(missing_ok=True)


@pytest.fixture
def sent(rig, home):
    """Runs a turn, and gives the text of its last request."""

    def run(script=("Done.",), text="Do it.", **options):
        turn = rig.turn(script if callable(script) else list(script), text, **options)
        assert turn.status == "completed", turn
        return rig.model.requests[-1].raw.decode()

    return run


@pytest.fixture
def warnings(rig):
    return lambda: [event.text for event in rig.events(p.HostWarning)]
