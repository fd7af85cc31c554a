from pathlib import Path

import pytest

from moorage.workspace.scope import Scope


@pytest.mark.parametrize(
    ("home", "path", "title"),
    [
        ("/home/a", "/home/a/project/src/x.py", "src/x.py"),
        ("/home/a", "/home/a/notes/x.md", "~/notes/x.md"),
        ("/home/a/", "/home/a", "~"),
        ("/home/a", "/home/ab/x.md", "/home/ab/x.md"),
        ("", "/etc/hosts", "/etc/hosts"),
        ("/", "/etc/hosts", "/etc/hosts"),
    ],
)
def test_a_title_names_a_file_from_the_workspace_or_from_home(home, path, title):
    cwd = Path("/home/a/project")
    assert Scope(cwd=cwd, home=home, folders=(cwd,), outputs=Path("/none"), private=()).title(Path(path)) == title
