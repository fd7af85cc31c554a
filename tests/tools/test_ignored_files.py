"""The content of a file that git ignores stays out of diffs, approvals, served blobs and exports."""

import base64
import json
import subprocess

import pytest

from moorage import protocol as p
from moorage.testing import Call
from moorage.workspace.diffs import additions_diff
from moorage.workspace.gitignore import is_ignored
from tests.rig import refusal, steps

EDIT = Call("Edit", {"path": ".env", "old_string": "PORT=1", "new_string": "PORT=2"})


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def env_file(rig):
    git(rig.workspace, "init")
    rig.file(".gitignore", ".env\n")
    return rig.file(".env", "TOKEN=hunter2\nPORT=1\n")


def test_the_approval_and_the_result_of_an_edit_show_only_the_model_s_text(rig, env_file):
    rig.start(steps(EDIT, "Done."), mode="ask")
    rig.answer(asked := rig.asked())
    rig.wait()
    assert (
        asked.detail == rig.events(p.ToolFinished)[0].diff == "--- .env\n+++ .env\n@@ -1,1 +1,1 @@\n-PORT=1\n+PORT=2\n"
    )
    assert env_file.read_text() == "TOKEN=hunter2\nPORT=2\n"


@pytest.mark.parametrize(
    ("content", "call"),
    [
        ('{"token":"hunter2"}', Call("FormatJson", {"path": ".env"})),
        ("PORT=1\nTOKEN=hunter2\n", Call("Edit", {"path": ".env", "old_string": "PORT=1\nTOKEN=?", "new_string": ""})),
    ],
    ids=["formatted", "an edit that misses"],
)
def test_no_event_quotes_the_file(rig, env_file, content, call):
    env_file.write_text(content)
    rig.turn(steps(call, "Done."), mode="auto")
    assert "hunter2" not in repr(rig.events())


def test_the_diff_of_a_write_has_the_new_lines_and_a_count_of_those_removed(rig, env_file):
    env_file.write_text("HOST=a\nPORT=1\n")
    write = Call("Write", {"path": ".env", "content": "HOST=a\nPORT=2\n"})
    rig.turn(steps(Call("Read", {"path": ".env"}), write, "Done."), mode="auto")
    diff = rig.events(p.ToolFinished)[-1].diff
    assert diff.splitlines()[3:] == ["-[1 line, not shown because git ignores this file]", "+PORT=2"]
    assert additions_diff("f", "a\n", "a\nb\n").splitlines()[3:] == ["+b"]


def test_the_stored_contents_are_neither_served_nor_exported_even_by_a_fork(rig, env_file, tmp_path):
    rig.turn(steps(EDIT, "Done."), mode="auto")
    intent = rig.events(p.ToolDispatched)[0].intent
    fork = rig.client.call(p.SessionFork(session_id=rig.sessions[-1])).id
    for session in (rig.sessions[-1], fork):
        for side in ("before", "after"):
            query = p.BlobQuery(session_id=session, blob=intent[side])
            assert "git ignores" in refusal(lambda query=query: rig.client.call(query)).message
        rig.client.call(p.SessionExport(session_id=session, path=str(export := tmp_path / "export")))
        blobs = [base64.b64decode(json.loads(line).get("blob", "")) for line in export.read_text().splitlines()]
        assert b"hunter2" not in b"".join([export.read_bytes(), *blobs])


def test_a_file_is_ignored_if_a_rule_matches_and_git_does_not_track_it(tmp_path):
    (tmp_path / ".gitignore").write_text("*.env\nbuild/\n")
    names = ["a.env", "[a].env", ":b.env", "build/new/file", "plain"]

    def ignored():
        return [name for name in names if is_ignored(tmp_path / name, [tmp_path])]

    assert ignored() == names[:4]
    git(tmp_path, "init")
    (tmp_path / "a.env").touch()
    git(tmp_path, "add", "--force", "a.env")
    git(tmp_path, "config", "core.fsmonitor", f"touch {tmp_path}/ran")
    assert ignored() == names[1:4]
    assert not (tmp_path / "ran").exists()
