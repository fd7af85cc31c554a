import asyncio

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from moorage.workspace.scope import Scope
from moorage.workspace.search import FileSearch, find_files
from tests.runtime.test_situation import git

CODE = "one\nTwo a.b\nthree\ntwo\n"


def answers(rig, tool, *calls):
    rig.turn([Reply(calls=[Call(tool, arguments) for arguments in calls]), "Done."], mode="auto")
    return rig.model.requests[-1].results


def test_grep_honours_every_option_in_the_spelling_that_claude_knows(rig):
    rig.file("a.py", CODE)
    rig.file("b.js", "two axb\n")
    cases = [
        ({"pattern": "TWO A", "-i": True}, "a.py:2:Two a.b\nb.js:1:two axb"),
        ({"pattern": "three", "-A": 1}, "a.py:3:three\na.py-4-two"),
        ({"pattern": "three", "-B": 1, "-n": True}, "a.py-2-Two a.b\na.py:3:three"),
        ({"pattern": "three", "-C": 1, "-A": 0, "-n": False}, "a.py-Two a.b\na.py:three"),
        ({"pattern": "two", "type": "js"}, "b.js:1:two axb"),
        ({"pattern": "two", "output_mode": "files_with_matches", "glob": "*.js, *.{py,rs}"}, "a.py\nb.js"),
        ({"pattern": "(?i)two", "output_mode": "count"}, "a.py:2\nb.js:1"),
        ({"pattern": "a.b.*three", "multiline": True}, "a.py:2:Two a.b\na.py:3:three"),
        ({"pattern": "a.b", "literal": True, "-o": True}, "a.py:2:a.b"),
        ({"pattern": ".", "head_limit": 2, "offset": 3}, "a.py:4:two\nb.js:1:two axb"),
        ({"pattern": ".", "head_limit": 1}, "a.py:1:one\n[There are more. Narrow the search, or go on with offset=1.]"),
        ({"pattern": ".", "type": "nosuch"}, "Grep failed: unrecognized file type: nosuch."),
    ]
    assert answers(rig, "Grep", *(arguments for arguments, _ in cases)) == [text for _, text in cases]


def test_brackets_in_a_glob_may_be_a_folder_s_own_name(rig):
    for name in ("app/(shop)/[slug]/a.tsx", "app/(shop)/[slug]/b.tsx", "app/[...all].ts"):
        rig.file(name, "x")
    globs = ("app/(shop)/[slug]/*.tsx", "app/*/[slug]/[a].tsx", "[...all].ts", "app/(shop)/\\[slug\\]/b*")
    found = answers(rig, "Glob", *({"pattern": glob} for glob in globs))
    assert [[name.rpartition("/")[2] for name in text.split()] for text in found] == [
        ["a.tsx", "b.tsx"],
        ["a.tsx"],
        ["[...all].ts"],
        ["b.tsx"],
    ]


@pytest.mark.parametrize("is_a_repository", [True, False])
def test_a_search_that_is_aimed_at_ignored_files_finds_them_and_any_other_names_them(rig, is_a_repository):
    if is_a_repository:
        git(rig.workspace, "init", "-q")
    rig.file(".gitignore", "deps/\ndist/\n*.log\n")
    for name in ("deps/x/dist/a.js", "src/b.log"):
        rig.file(name, "needle\n")
    rig.file("src/c.bin", "\0needle")
    aims = ({"path": "deps/x"}, {"glob": "deps/**/*.js"}, {"include_ignored": True, "glob": "*.js"}, {"path": "src"})
    *aimed, other = answers(rig, "Grep", *({"pattern": "needle", **aim} for aim in aims))
    assert aimed == ["deps/x/dist/a.js:1:needle"] * 3
    assert other.startswith("No matches, but these were skipped as ignored or binary: src/b.log, src/c.bin.")
    aimed, other = answers(rig, "Glob", {"pattern": "deps/**/*.js"}, {"pattern": "*.js"})
    assert aimed == "deps/x/dist/a.js" and other.startswith("No matches, but these were skipped as ignored: deps/x")


@pytest.mark.parametrize("mode", ["auto", "full"])
def test_no_kind_of_search_tells_what_a_denied_file_holds(rig, mode):
    rig.configure('[permissions]\ndeny = ["Read(.env)"]')
    rig.file(".gitignore", ".env\n")
    rig.file(".env", "KEY=abc\n")
    options = ({}, {"include_ignored": True, "output_mode": "count"}, {"output_mode": "files_with_matches"})
    rig.turn([Reply(calls=[Call("Grep", {"pattern": "KEY=a", **more}) for more in options]), "Done."], mode=mode)
    said = "No matches, even in ignored or binary files. Links and .git are never searched."
    said += " Files that a rule denies were skipped."
    assert [result.text for result in rig.events(p.ToolFinished)] == [said] * 3


def test_reading_a_folder_lists_it(rig):
    rig.file("src/a.py", "")
    rig.file("b.py", "")
    assert answers(rig, "list_directory", {"dir_path": "."}) == ["It is a folder, with:\nb.py\nsrc/"]


def test_a_search_whose_sandbox_lost_a_mount_is_made_again(tmp_path):
    (tmp_path / "a").touch()
    jails = iter([["sh", "-c", "echo bwrap: No such file >&2; exit 1"], []])
    scope = Scope(cwd=tmp_path, home="", folders=(tmp_path,), outputs=tmp_path, private=())
    search = FileSearch(folder=tmp_path, matches=bool, scope=scope, sandbox_prefix=lambda _: next(jails))
    assert asyncio.run(find_files(search)).lines == ["a"]
