import json

from moorage.testing import Call
from tests.features.mcp.support import Sloppy, calls_are_allowed, load, results

pytestmark = calls_are_allowed


def test_a_server_is_added_listed_and_removed_and_the_file_keeps_its_comments(rig):
    rig.configure("# Mine.")
    server, before = Sloppy(rig), rig.root.config.read_text()
    added = rig.cli("mcp", "add", "My-Docs", "-e", "A=${HOME}=b", "--", *server.command, "--flag", "two words")
    assert added.returncode == 0 and "It has 6 tools" in added.stderr
    seen = json.loads(results(rig, load("my-docs"), Call("mcp__My-Docs__where"))[1].text)
    assert (seen["args"], seen["env"]["A"]) == (["--flag", "two words"], rig.environment["HOME"] + "=b")

    assert "remove My-Docs" in rig.cli("mcp", "add", "my-docs", "other").stderr
    assert [(row["name"], row["status"]) for row in rig.json("mcp", "list")] == [("My-Docs", "running")]
    assert "mcp__My-Docs__echo   Says it back." in rig.cli("mcp", "list", "my-docs").stdout
    assert "Did you mean My-Docs?" in rig.cli("mcp", "remove", "mydocs").stderr
    assert rig.cli("mcp", "remove", "my-docs").returncode == 0
    assert rig.root.config.read_text().split() == before.split()


def test_a_check_names_what_is_broken_and_fails(rig):
    rig.configure('[mcp.gone]\ncommand = "no-such-program"')
    done = rig.cli("mcp", "list", "--check")
    assert done.returncode == 1 and "broken" in done.stdout and "gone: it cannot be started" in done.stderr


def test_an_empty_command_is_not_added(rig):
    before = rig.root.config.read_text()
    assert "is empty" in rig.cli("mcp", "add", "docs", "--", "").stderr and rig.root.config.read_text() == before
