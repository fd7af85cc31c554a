"""Undo around files and folders that the user may not read or write. Root may, so these run as an ordinary user too."""

import pytest

from tests.features.undo.helpers import git, tree, undo


@pytest.mark.parametrize("mode", [0, 0o644])
@pytest.mark.parametrize("with_git", [False, True])
def test_undo_never_deletes_what_lay_in_a_folder_that_could_not_be_read(boxed, mode, with_git):
    files = [boxed.file(name, "precious") for name in ("app/it's shut/f", "app/it's shut/deep/f")]
    if with_git:
        git(boxed, "git init -q app")
    files[0].parent.chmod(mode)
    boxed.run("chmod 755 app/it*; touch made")
    assert undo(boxed).deleted == ("made",)
    files[0].parent.chmod(0o755)
    assert all(file.exists() for file in files)


def test_read_only_files_and_folders_that_a_turn_made_are_taken_back(boxed):
    boxed.file("d/f", "old")
    before = tree(boxed.workspace)
    boxed.run("echo new > d/f; mkdir -p e/f; touch e/f/g; chmod -R a-w d e")
    assert (undo(boxed).is_complete, tree(boxed.workspace)) == (True, before)
