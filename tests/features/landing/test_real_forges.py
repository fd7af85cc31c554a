import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROGRAMS = Path(sys.prefix, "forges/bin")


@pytest.mark.e2e
@pytest.mark.parametrize("pushes_to", ["team", "ada"])
@pytest.mark.parametrize("name", ["gh", "glab"])
def test_the_real_program_takes_our_flags_and_prints_what_we_read(name, pushes_to):
    if not (PROGRAMS / name).exists():
        pytest.skip("run .ci/install-forges")
    with tempfile.TemporaryDirectory() as scratch:
        script = Path(__file__).with_name("real_forges.py")
        command = ["unshare", "--map-root-user", "--net", sys.executable, script, name, PROGRAMS, scratch, pushes_to]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    (sent,), report = result["sent"], result["report"]
    if name == "gh":
        head = "topic" if pushes_to == "team" else "ada:topic"
        wanted = {"title": "--One", "body": "Why.\n/merge", "draft": True, "baseRefName": "main", "headRefName": head}
    else:
        wanted = {"title": "Draft: --One", "description": "Why.\n\\/merge", "source_branch": "topic"}
        wanted |= {"target_branch": "main", "target_project_id": 1, "from": f"{pushes_to}/app"}
    assert {key: sent[key] for key in wanted} == wanted
    assert (result["before"], result["after"]["number"], report["url"]) == (None, 7, result["after"]["url"])
    assert [report[key] for key in ("branch", "base", "isDraft", "review")] == [
        "topic",
        "main",
        True,
        "changes_requested",
    ]
    checks = [(check["name"].removeprefix("CI / "), check["state"]) for check in report["checks"]]
    assert checks == [("test", "failed"), ("deploy", "pending")]
    assert (result["comments"][0][1:], result["comments"][-1][1:]) == (
        ["eve", "Hello", "", False],
        ["grace", "Typo", "a.txt:2", True],
    )
    assert "AssertionError" in result["log"]
