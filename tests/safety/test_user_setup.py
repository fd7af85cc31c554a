"""The agent cannot change or create the user's own set-up unasked, wherever that lies in its workspace."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from moorage.root import Root
from moorage.runtime.user_setup import user_setup_in
from moorage.testing import Call
from moorage.tools.blocked import blocked_in
from moorage.workspace.scope import Scope, SetupPath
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
    ".bashrc",
    ".gitconfig",
    ".config/git/config",
    ".config/moorage/config.toml",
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
    (home / ".codex/skills").symlink_to(rig.file("kit/a/SKILL.md", "Tidy.").parents[1])
    assert plant(rig, ["codex/config.toml", "claude/settings.json", "kit/a/SKILL.md", "vim/vimrc"]) == ["vim/vimrc"]
    assert rig.outcome(Call("Write", {"path": "claude/settings.json", "content": "{}"}), "auto") == "ask"
    rig.answer(rig.asked())
    assert rig.wait().status == "completed" and (home / ".claude/settings.json").read_text() == "{}"
    asking = bash("echo >> claude/settings.json", needs=["claude"], reason="To end it with a line break.")
    assert rig.outcome(asking, "auto") == "ask"
    rig.answer(rig.asked())
    assert rig.wait().status == "completed" and (home / ".claude/settings.json").read_text() == "{}\n"


def test_git_says_which_set_up_it_left_and_replaces_it_with_an_approval(rig, tmp_path):
    rig.environment["HOME"] = str(home := tmp_path / "home")
    (home / ".claude").mkdir(parents=True)
    (home / ".claude/settings.json").symlink_to(settings := rig.file("claude/settings.json", "{}"))
    commit = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm A"
    history = f"git init -q && {commit} && git branch old && echo >> {settings} && {commit}"
    subprocess.run(history, shell=True, cwd=rig.workspace, check=True)
    told = rig.use("Bash", {"command": "git checkout old; true"}).text
    assert "left claude/settings.json unchanged, since it is part of the user's own set-up" in told
    asking = bash("git checkout -- claude", needs=["claude/settings.json"], reason="To finish the checkout.")
    assert rig.outcome(asking, "auto") == "ask"
    rig.answer(rig.asked())
    assert rig.wait().status == "completed" and settings.read_text() == "{}"
    assert plant(rig, ["claude/settings.json"]) == []


@pytest.mark.parametrize(
    ("command", "output", "told"),
    [
        ("echo > .bashrc", "/usr/bin/bash: line 1: .bashrc: Read-only file system", ["left .bashrc unchanged"]),
        ("sed -i d .bashrc", "sed: cannot rename ./sedA1: Device or resource busy", ["left .bashrc unchanged"]),
        ("cat ~/.config/opencode/a", "cat: /h/.config/opencode/a: No such file or directory", []),
    ],
)
def test_the_note_names_the_file_that_the_sandbox_kept(command, output, told):
    home = Path("/h")
    paths = {"private": (home / ".config/op",), "user_setup": (SetupPath(home / ".bashrc", ""),)}
    scope = Scope(cwd=home, home="/h", folders=(home,), outputs=Path("/root/outputs/a"), **paths)
    assert [text.partition(",")[0] for text in blocked_in(command, output, scope, has_failed=True)] == told


def found_in(home, workspace):
    root = Root(home / ".local/share/moorage", home / ".config/moorage/config.toml")
    return user_setup_in([workspace], root, {"HOME": str(home)}, lambda _: ("skills", "commands"))


@pytest.mark.parametrize(
    "name",
    [
        ".bashrc",
        ".gitconfig",
        ".config/git/config",
        ".ssh/config",
        ".codex/rules/default.rules",
        ".gemini/policies/a.toml",
        ".claude/skills",
        ".claude/skills/a/SKILL.md",
        ".config/moorage/agents/a.md",
    ],
)
def test_a_link_to_a_single_part_is_followed(tmp_path, name):
    (link := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target := tmp_path / "dotfiles/part")
    assert [part.path for part in found_in(tmp_path, target.parent)] == [target]


def test_the_code_that_a_skill_links_to_is_no_set_up(tmp_path):
    (link := tmp_path / ".claude/skills/a/src").parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "project/src")
    assert found_in(tmp_path, tmp_path / "project") == ()


def test_no_gitconfig_is_created_beside_gits_other_settings(tmp_path):
    (tmp_path / ".config/git").mkdir(parents=True)
    (tmp_path / ".config/git/config").touch()
    assert {"git", ".gitconfig"} & {part.path.name for part in found_in(tmp_path, tmp_path)} == {"git"}


def test_moorages_installation_counts_in_the_home_folder_but_not_in_a_project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "project/.venv"))
    assert Path(sys.prefix) in [part.path for part in found_in(tmp_path, tmp_path)]
    assert found_in(tmp_path, tmp_path / "project") == ()


FOLDERS = dict.fromkeys(("skills", "commands", "agents"))


@pytest.mark.parametrize(
    ("workspace", "guarded"),
    [
        ("project", {}),
        (".claude/skills/a", {}),
        (".config", {"moorage": None, "opencode": None, "git": None}),
        (".config/moorage", {"config.toml": "", **FOLDERS}),
        (".claude", {"settings.json": "{}\n", "settings.local.json": "{}\n", "plugins": None, **FOLDERS}),
    ],
)
def test_a_folder_counts_as_a_whole_unless_the_session_works_in_it(tmp_path, workspace, guarded):
    (tmp_path / workspace).mkdir(parents=True)
    assert {part.path.name: part.empty for part in found_in(tmp_path, tmp_path / workspace)} == guarded
