"""Which files undo can bring back, and which of them a diff shows."""

import os
import random
import re

import pytest

from moorage.checkpoints import coverage, scan
from moorage.testing import Call
from tests.features.undo.helpers import diff, git, redo, tree, undo, work
from tests.rig import bash, steps

pytestmark = pytest.mark.e2e

SECRET = "NOTE=precious\n"


def with_ignored_files(rig):
    for name, content in {".gitignore": ".env\ndata/\nbuild/\n", "app.py": "code\n", ".env": SECRET}.items():
        rig.file(name, content)
    rig.file("data/dev.sqlite", random.Random(0).randbytes(300_000))
    git(rig, "git init -q; git add .; git commit -qm 1")


def huge(rig, name):
    """It is too large to copy, and takes no space."""
    with rig.file(name, "start").open("r+b") as file:
        file.truncate(coverage.MAX_COPIED_BYTES + 1)
    return rig.file(name)


def test_ignored_files_come_back_after_git_clean_and_are_never_shown(rig):
    with_ignored_files(rig)
    before = tree(rig.workspace)
    work(rig, "git clean -fdx")
    (shown,) = diff(rig)
    assert shown.files == (".env", "data/dev.sqlite") and "precious" not in shown.patch
    assert "Not compared: .env was deleted" in shown.patch
    assert (rig.cli("undo").returncode, tree(rig.workspace)) == (0, before)


def test_an_ignored_file_comes_back_after_a_write_over_it(rig):
    with_ignored_files(rig)
    calls = [Call("Read", {"path": ".env"}), Call("Write", {"path": ".env", "content": "NOTE=\n"})]
    rig.turn(steps(*calls, "Done."), mode="auto")
    assert rig.file(".env").read_text() == "NOTE=\n" and "precious" not in diff(rig)[0].patch
    assert (undo(rig).restored, rig.file(".env").read_text()) == ((".env",), SECRET)


@pytest.mark.parametrize(
    "command", ["mv .env env.bak", "cp .env a-copy", "cat < .env > a-copy", "rm .gitignore; echo more >> .env"]
)
def test_an_ignored_file_s_content_is_not_shown_under_another_name_or_rule(rig, command):
    with_ignored_files(rig)
    before = tree(rig.workspace)
    work(rig, command)
    assert "Not compared" in diff(rig)[0].patch and "precious" not in diff(rig)[0].patch
    assert (undo(rig).is_complete, tree(rig.workspace)) == (True, before)


def test_a_file_that_a_rule_denies_reading_is_only_named_in_a_diff(rig):
    rig.configure('[permissions]\ndeny = ["Read(*.key)"]')
    rig.file("a.key", SECRET)
    rig.use("Bash", {"command": "find . -type f -delete"}, mode="full")  # the sandbox would protect it
    assert diff(rig)[0].files == ("a.key",) and "precious" not in diff(rig)[0].patch


def test_a_compressed_file_comes_back(rig):
    rig.file("big.csv", b"1,2\n" * (6 << 20))
    assert work(rig, "gzip -1 big.csv").status == "ok"
    assert undo(rig).is_complete
    assert (os.listdir(rig.workspace), rig.file("big.csv").stat().st_size) == (["big.csv"], 24 << 20)  # noqa: PTH208


@pytest.mark.parametrize("command", ["rm model.bin", "mv model.bin renamed", "find . -name 'm*' -delete"])
def test_a_file_that_is_too_large_to_copy_outlives_deleting_and_renaming(rig, command):
    inode = huge(rig, "model.bin").stat().st_ino
    assert work(rig, command).status == "ok"
    for _ in range(2):
        assert undo(rig).is_complete
        assert [(path.name, path.stat().st_ino, path.stat().st_nlink) for path in rig.workspace.iterdir()] == [
            ("model.bin", inode, 1)
        ]
        assert redo(rig).is_complete and not rig.file("model.bin").exists()


@pytest.mark.parametrize("command", ["echo > model.bin", "truncate -s 0 model.bin", "gzip model.bin", "rm -r logs"])
def test_a_command_that_plainly_destroys_what_cannot_be_saved_asks_first(rig, command):
    huge(rig, "model.bin")
    rig.file(".gitignore", "logs/")
    rig.file("logs/0", "")
    for number in range(1, coverage.MAX_IGNORED_PER_FOLDER + 1) if "logs" in command else ():
        os.link(rig.file("logs/0"), rig.file(f"logs/{number}"))
    rig.start(steps(bash(command), "Done."), mode="auto")
    asked = rig.asked()
    assert re.search(r"destroy (model.bin|logs/), .* undo could not bring it back", asked.reason) and not asked.rules
    assert rig.file("model.bin").stat().st_nlink == 1


def test_what_may_be_the_only_copy_of_an_unsaved_file_is_never_deleted(rig):
    huge(rig, "model.bin")
    work(rig, "sh -c 'head -c 5 model.bin > packed; truncate -s 1 model.bin; rm model.bin'")
    done = rig.cli("undo")
    assert (done.returncode, rig.file("packed").read_text()) == (1, "start")
    assert re.findall(r"left +(\S+)", done.stdout) == ["packed", "model.bin"]


def test_a_tracked_file_in_an_ignored_folder_is_covered(rig):
    with_ignored_files(rig)
    rig.file("build/deploy.sh", "committed\n")
    rig.file("build/out.o", "generated")
    git(rig, "git add -f build/deploy.sh; git commit -qm 2")
    rig.file("build/deploy.sh", "my edit\n")
    work(rig, "git reset --hard")
    assert "-my edit" in diff(rig)[0].patch
    assert (undo(rig).is_complete, rig.file("build/deploy.sh").read_text()) == (True, "my edit\n")


def test_a_file_that_is_tracked_between_turns_is_not_taken_for_the_next_turn_s(rig):
    with_ignored_files(rig)
    rig.file("build/deploy.sh", "mine\n")
    work(rig, "git add -f build/deploy.sh")
    assert (undo(rig).restored, rig.file("build/deploy.sh").exists()) == ((), True)
    work(rig, "rm build/deploy.sh")
    assert undo(rig).restored == ("build/deploy.sh",)


def test_dependency_and_build_folders_are_named_and_caches_are_not(rig):
    with_ignored_files(rig)
    for name in ("build/out", "node_modules/lib", "__pycache__/app.pyc"):
        rig.file(name, "generated")
    work(rig, "rm -r build node_modules __pycache__; mkdir .pytest_cache; touch .pytest_cache/x")
    done = rig.cli("undo")
    assert (done.returncode, re.findall(r"left +(\S+)", done.stdout)) == (1, ["build/", "node_modules/"])


def test_added_folders_are_covered(rig):
    (other := rig.workspace.with_name("other")).mkdir()
    (other / "f").write_text("old\n")
    rig.session(mode="auto", add_dirs=(str(other),))
    work(rig, f"sh -c 'echo new > {other}/f'")
    assert "+new" in diff(rig)[0].patch
    assert (undo(rig).restored, (other / "f").read_text()) == ((f"{other}/f",), "old\n")


@pytest.mark.parametrize("attributes", ["", "* text eol=crlf"])
def test_clean_tracked_files_come_back_though_the_repository_was_deleted_with_them(rig, attributes):
    rig.file("src/f", "one\r\n" if attributes else "one\n")
    if attributes:
        rig.file(".gitattributes", attributes)
    os.utime(rig.file("src/f"), (1, 1))  # or git could not be sure that it is clean
    git(rig, "git init -q; git add .; git commit -qm 1; git gc -q")
    before = tree(rig.workspace)
    rig.use("Bash", {"command": "rm -rf .git src"}, mode="full")
    assert (undo(rig).unsaved, tree(rig.workspace)) == ((".git/",), before)


def test_hidden_files_are_neither_saved_nor_shown(rig):
    files = [rig.file(name, "precious") for name in (".ssh/key", ".npmrc")]
    rig.session(environment=rig.environment | {"HOME": str(rig.workspace)})
    work(rig, "echo more | tee -a .ssh/key .npmrc > made")
    assert diff(rig)[0].files == ("made",)
    assert undo(rig).restored == ("made",) and all(file.exists() for file in files)


def test_a_diff_is_a_patch_that_git_applies(rig):
    for name in ("odd\nname", 'quo"te', "becomes-a-link"):
        rig.file(name, "diff --git a/x b/x\n")
    work(rig, 'for f in odd* quo*; do echo more >> "$f"; done; ln -sf nowhere becomes-a-link; chmod +x quo*')
    after, patch = tree(rig.workspace), diff(rig)[0].patch
    undo(rig)
    (rig.workspace.parent / "patch").write_text(patch)
    git(rig, "git apply ../patch")
    assert tree(rig.workspace) == after


@pytest.mark.parametrize("change", ["git init -q lib", "mkdir lib; echo lib/ > .gitignore"])
def test_undo_never_deletes_what_lay_in_a_folder_that_had_taken_the_place_of_a_file(rig, change):
    rig.file("lib").symlink_to("elsewhere")
    work(rig, "sh -c true")
    git(rig, f"rm lib; {change}; echo precious > lib/f")
    work(rig, "sh -c 'rm -f .gitignore; touch made'")
    assert "made" in undo(rig).restored and rig.file("lib/f").exists()


def test_in_a_large_project_every_kind_of_change_is_still_found(rig):
    for number in range(scan.WATCH_FROM_PATHS + 200):
        rig.file(f"d{number % 40}/e/f{number}", "old")
    os.link(rig.file("d5/e/f5"), outside := rig.workspace.with_name("outside"))
    for _ in range(2):
        work(rig, "sh -c true")
    before = tree(rig.workspace)
    command = f"echo new > d1/e/f1; chmod 600 d2/e/f2; mv d3 swap; mv d4 d3; mv swap d4; echo new > {outside}"
    rig.use("Bash", {"command": f"sh -c '{command}'"}, session=rig.sessions[-1], mode="full")
    work(rig, "sh -c 'echo new > d3/e/f4; rm -r d6; mkdir -p d6/e; touch d6/e/g'")
    assert "d3/e/f4" in diff(rig)[-1].files
    assert (undo(rig, turns=2).is_complete, tree(rig.workspace)) == (True, before)


@pytest.mark.parametrize("command", ["echo new > 2024", "ln -sfn other link", "mv link moved; echo new > moved/f"])
def test_a_command_whose_text_misleads_is_still_undone(rig, command):
    for name in ("2024", "folder/f", "other/g"):
        rig.file(name, "old")
    rig.file("link").symlink_to("folder")
    before = tree(rig.workspace)
    work(rig, command)
    assert tree(rig.workspace) != before
    assert (undo(rig).is_complete, tree(rig.workspace)) == (True, before)


def test_a_deleted_large_file_outlives_the_turns_of_a_session_that_still_remembers_it(rig):
    huge(rig, "sub/model.bin")
    inner = rig.session(mode="auto", cwd=str(rig.workspace / "sub"))
    work(rig, "sh -c true")
    outer = rig.session(mode="auto")
    work(rig, "rm sub/model.bin")
    rig.use("Write", {"path": "notes", "content": "text"}, session=inner)
    assert undo(rig, outer).is_complete and rig.file("sub/model.bin").exists()


def test_a_large_file_that_undo_deleted_stays_in_the_trash_through_later_turns(rig):
    work(rig, f"sh -c 'truncate -s {coverage.MAX_COPIED_BYTES + 1} made.bin'")
    assert undo(rig).deleted == ("made.bin",)
    rig.use("Write", {"path": "notes", "content": "text"}, session=rig.sessions[-1])
    assert [item["path"] for item in rig.json("trash", "--here")] == [str(rig.file("made.bin"))]


def test_tracked_files_beside_a_virtual_environment_are_covered(rig):
    rig.file("backend/app.py", "code")
    git(rig, "git init -q; git add .; touch backend/pyvenv.cfg")
    work(rig, "sh -c 'rm backend/app.py'")
    assert undo(rig).restored == ("backend/app.py",)


def test_a_folder_that_is_no_longer_ignored_is_covered_from_then_on(rig):
    with_ignored_files(rig)
    rig.file("tools/build/make.py", "code")
    work(rig, "sh -c true")
    git(rig, "echo .env > .gitignore; git add tools")
    work(rig, "sh -c 'echo new > tools/build/make.py'")
    assert (undo(rig).is_complete, rig.file("tools/build/make.py").read_text()) == (True, "code")


@pytest.mark.parametrize("with_git", [True, False])
def test_a_file_s_content_is_not_shown_once_a_rule_ignores_it(rig, with_git):
    rig.file("keys/live", SECRET)
    git(rig, "git init -q" if with_git else "true")
    work(rig, "sh -c true")
    rig.file(".gitignore", "keys/\n")
    work(rig, "rm -r keys; echo shown > made")
    assert "precious" not in diff(rig)[0].patch and "+shown" in diff(rig)[0].patch


@pytest.mark.parametrize(
    "commands", [["mv .env moved", "rm moved"], ["mv .env ../other/moved"], ["cp 'data/my keys' a-copy"]]
)
def test_an_ignored_file_s_content_stays_hidden_in_later_turns_and_other_folders(rig, commands):
    with_ignored_files(rig)
    rig.file("data/my keys", "precious too")
    (other := rig.workspace.with_name("other")).mkdir()
    rig.session(mode="auto", add_dirs=(str(other),))
    for command in commands:
        work(rig, command)
    assert ["precious" in turn.patch for turn in diff(rig)] == [False] * len(commands)


def test_undo_says_how_to_bring_along_an_unsaved_folder_that_moved_with_its_parent(rig):
    for name in ("web/app.js", "web/node_modules/lib.js"):
        rig.file(name, "code")
    before = tree(rig.workspace)
    work(rig, "mv web site")
    (note,) = undo(rig).notes
    git(rig, f"{note.partition('run: ')[2]}; rmdir site")
    assert tree(rig.workspace) == before
