"""A fleet job works inside the root, beside other jobs whose repositories are none of its business."""

import asyncio
import shutil

import pytest

from moorage import protocol as p
from moorage.frontends.fleet.clones import Clone, WorkingCopy
from moorage.testing import Call
from tests.frontends.fleet.fleet import commit
from tests.rig import bash, gated, steps
from tests.safety.conftest import as_one_user


@pytest.fixture
def job(boxed):
    """Makes a job's working copy as a worker does."""
    fleet = boxed.root.path / "fleet"

    async def make(name):
        base = commit(repo := boxed.home / name, notes=f"notes of {name}\n")
        clone = Clone(fleet / "clones", str(repo))
        copy = WorkingCopy(clone, await clone.commit_of(base, "batch"), fleet / "jobs" / name)
        await copy.create(b"")
        return copy.path

    yield lambda name: asyncio.run(make(name))
    shutil.rmtree(fleet)


@as_one_user
def test_a_job_commits_in_its_own_copy_and_sees_no_other_job_not_even_one_that_starts_later(boxed, job):
    boxed.workspace = job("mine")
    look = (
        "cat ../../*/workspace/notes; ls ../../../clones | wc -l; git commit -qm a --allow-empty; git show HEAD~:notes"
    )
    boxed.start(steps(bash(f"{gated()}; {look}"), "Done."), mode="auto")
    boxed.started()
    job("theirs")
    boxed.file("go", "")
    boxed.wait()
    assert boxed.events(p.ToolFinished)[0].text == "notes of mine\n1\nnotes of mine\n"


@as_one_user
@pytest.mark.parametrize("mode", ["auto", "read-only"])
def test_no_tool_of_a_job_reads_another_job_s_files(boxed, job, mode):
    boxed.workspace, theirs = job("mine"), job("theirs")
    borrowed = (theirs / ".git/objects/info/alternates").read_text()
    with boxed.file(".git/objects/info/alternates").open("a") as own:  # as a command can
        own.write(borrowed)
    assert "pack" not in boxed.run(f"sh -c 'ls {borrowed}'", mode=mode)
    assert boxed.outcome(Call("Read", {"path": str(theirs / "notes")}), mode) == "denied"
    found = boxed.use("Grep", {"pattern": "notes of", "path": str(boxed.root.path.parent)}, mode=mode).text
    assert "jobs/theirs" not in found and "theirs/notes" in found
    assert "notes" in boxed.use("Grep", {"pattern": "notes of"}, mode=mode).text
