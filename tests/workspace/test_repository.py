"""Which repository a folder belongs to."""

from moorage.config.project import project_folder
from moorage.workspace.repository import git_folders


def test_an_empty_git_folder_is_passed_over_and_a_damaged_one_is_not(tmp_path):
    (inner := tmp_path / "outer/inner").mkdir(parents=True)
    (stray := tmp_path / "outer/.git").mkdir()
    assert (project_folder(inner), git_folders(inner)) == (inner, [])
    (stray / "config").touch()
    assert (project_folder(inner), git_folders(inner)) == (inner.parent, [stray])
