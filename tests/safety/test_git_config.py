"""The link that stands for git's config while sandboxes use a repository, and the repair of a config that was open."""

import math
import os
import subprocess

import pytest

from moorage.workspace.sandbox import config_link
from moorage.workspace.sandbox.git_settings import repair_config
from moorage.workspace.sandbox.placeholders import Placeholders

CONFIG = "[core]\n\teditor = mine\n"
RISKY = "[core]\n\tfsmonitor = planted\n"


@pytest.fixture
def config(tmp_path):
    (file := tmp_path / "config").write_text(CONFIG)
    file.chmod(0o640)
    return file


def holding(folder, *, mounts_on_links=True):
    held = Placeholders()
    held.hold([folder], mounts_on_links=mounts_on_links)
    return held


def git(folder, *words):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(["git", *words], cwd=folder, env=environment, check=True, capture_output=True)


def is_as_before(config):
    alone = [path.name for path in config.parent.iterdir() if "rejected" not in path.name] == ["config"]
    return alone and (config.read_text(), config.lstat().st_mode, config.stat().st_nlink) == (CONFIG, 0o100640, 1)


def test_the_config_is_a_link_until_the_last_sandbox_leaves(config, tmp_path):
    first, second = holding(tmp_path), holding(tmp_path)
    first.release()
    assert config.is_symlink() and config.read_text() == CONFIG and second.take_replaced() == []
    second.release()
    assert is_as_before(config)


@pytest.mark.parametrize("mounts_on_links", [True, False])
def test_the_next_sandbox_tidies_up_after_one_that_died(config, tmp_path, mounts_on_links):
    (tmp_path / "moorage").mkdir()
    config.rename(tmp_path / "moorage/config")
    config.symlink_to("moorage/config")
    held = holding(tmp_path, mounts_on_links=mounts_on_links)
    assert config.is_symlink() == mounts_on_links
    held.release()
    assert is_as_before(config)


def test_a_sandbox_that_cannot_close_a_link_never_runs_beside_one(config, tmp_path):
    plain, linking = holding(tmp_path, mounts_on_links=False), holding(tmp_path)
    assert not config.is_symlink()
    plain.release()
    linking.release()
    linking = holding(tmp_path)
    with pytest.raises(OSError, match="cannot protect"):
        plain.hold([tmp_path])
    linking.release()
    plain.release()
    assert is_as_before(config)


@pytest.mark.parametrize("mounts_on_links", [True, False])
@pytest.mark.parametrize("left", ["a risky setting", "no config", "a link", "a folder", "junk", "a second name"])
def test_whatever_is_left_in_the_place_of_the_config_is_repaired(
    config, tmp_path, tmp_path_factory, left, mounts_on_links
):
    held = holding(tmp_path, mounts_on_links=mounts_on_links)
    (other := tmp_path_factory.mktemp("workspace") / "other").write_text(CONFIG)
    config.unlink()
    {
        "a risky setting": lambda: config.write_text(CONFIG + RISKY),
        "no config": lambda: None,
        "a link": lambda: config.symlink_to(other),
        "a folder": config.mkdir,
        "junk": lambda: config.write_text("["),
        "a second name": lambda: os.link(other, config),
    }[left]()
    assert held.take_replaced() == [tmp_path]
    assert bool(repair_config(tmp_path, [tmp_path])) == (left != "a second name")
    held.release()
    assert is_as_before(config)


def test_a_git_that_looked_for_a_link_just_too_early_finds_the_config_locked(config, tmp_path):
    held = holding(tmp_path)
    config_link.tidy(tmp_path, lock_seconds=math.inf)
    with pytest.raises(FileExistsError):
        (tmp_path / "config.lock").touch(exist_ok=False)
    git(tmp_path, "config", "--file", config, "core.editor", "mine")  # this one sees the link
    os.utime(tmp_path / "config.lock", (0, 0))
    held.tidy()
    assert config.is_symlink() and not (tmp_path / "config.lock").exists()
    (tmp_path / "config.lock").touch()
    held.release()
    (tmp_path / "config.lock").unlink()  # another program's lock is still there
    assert is_as_before(config)


@pytest.mark.parametrize("then", [Placeholders.tidy, Placeholders.release])
def test_a_second_git_init_leaves_the_config_and_its_mode_as_they_were(tmp_path, then):
    git(tmp_path, "init")
    (config := tmp_path / ".git/config").chmod(0o600)
    before = config.read_text()
    held = holding(config.parent)
    git(tmp_path, "init")
    then(held)
    assert (config.read_text(), config.stat().st_mode) == (before, 0o100600)
    held.release()


@pytest.mark.parametrize("left", ["no link", "a lock"])
def test_a_copy_without_links_or_a_half_finished_tidying_gets_its_config_back(config, tmp_path, left):
    (tmp_path / "moorage").mkdir()
    if left == "no link":
        config.rename(tmp_path / "moorage/config")
    else:
        (tmp_path / "moorage/config.lock").touch()
    held = holding(tmp_path)
    git(tmp_path, "config", "--file", config, "core.editor", "mine")
    held.release()
    assert is_as_before(config)
