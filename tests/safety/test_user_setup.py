"""The agent cannot change or create the user's own set-up unasked, wherever that lies in its workspace."""

import contextlib

import pytest

from moorage.root import Root
from moorage.runtime.user_setup import user_setup_in
from moorage.testing import Call
from tests.rig import bash

FILES = (
    ".claude.json",
    ".claude/settings.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".config/opencode/opencode.json",
    ".gemini/settings.json",
    ".pi/agent/mcp.json",
    ".agents/skills/a/SKILL.md",
    ".ssh/config",
)


def plant(rig, names):
    """Returns the files that a command could write to, in place or after it has moved what is above them."""
    attempts = [
        f"mv {name.split('/')[0]} moved-{number}; mkdir -p $(dirname {name}); echo planted >> {name}"
        for number, name in enumerate(names)
    ]
    rig.use("Bash", {"command": "; ".join(attempts)})

    def is_planted(name):
        with contextlib.suppress(FileNotFoundError):
            return "planted" in rig.file(name).read_text()

    return list(filter(is_planted, names))


def test_a_session_in_the_home_folder_creates_no_set_up_and_keeps_what_is_there(rig):
    rig.environment["HOME"] = str(rig.workspace)
    kept = rig.file(".claude.json", '{"theme": "dark"}')
    assert plant(rig, [*FILES, "notes/today.txt"]) == ["notes/today.txt"]
    assert kept.read_text() == '{"theme": "dark"}'
    assert rig.outcome(Call("Write", {"path": ".claude/settings.json", "content": "{}"}), "auto") == "ask"
    assert "the user's own set-up" in rig.asked().reason


def test_a_command_that_only_reads_leaves_the_home_folder_as_it_is(rig):
    rig.environment["HOME"] = str(rig.workspace)
    assert rig.outcome(bash("ls"), "auto") == "ok" and list(rig.workspace.iterdir()) == []


def test_set_up_that_links_into_a_repository_of_dotfiles_changes_only_with_an_approval(rig, tmp_path):
    rig.environment["HOME"] = str(home := tmp_path / "home")
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").symlink_to(rig.file("codex/config.toml", ""))
    (home / ".claude").symlink_to(rig.file("claude/CLAUDE.md", "Be brief.").parent)
    assert plant(rig, ["codex/config.toml", "claude/settings.json", "vim/vimrc"]) == ["vim/vimrc"]
    assert rig.outcome(Call("Write", {"path": "claude/settings.json", "content": "{}"}), "auto") == "ask"
    rig.answer(rig.asked())
    assert rig.wait().status == "completed" and (home / ".claude/settings.json").read_text() == "{}"
    asking = bash("echo >> claude/settings.json", needs=["claude"], reason="To end it with a line break.")
    assert rig.outcome(asking, "auto") == "ask"
    rig.answer(rig.asked())
    assert rig.wait().status == "completed" and (home / ".claude/settings.json").read_text() == "{}\n"


@pytest.mark.parametrize(
    ("workspace", "guarded"),
    [
        ("project", {}),
        (".claude/skills/a", {}),
        (".config", {"moorage": None, "opencode": None}),
        (".config/moorage", {"config.toml": ""}),
        (".claude", {"settings.json": "{}\n", "settings.local.json": "{}\n", "plugins": None}),
    ],
)
def test_a_folder_counts_as_a_whole_unless_the_session_works_in_it(tmp_path, workspace, guarded):
    root = Root(tmp_path / ".local/share/moorage", tmp_path / ".config/moorage/config.toml")
    found = user_setup_in([tmp_path / workspace], root, {"HOME": str(tmp_path)})
    assert {part.path.name: part.empty for part in found} == guarded
