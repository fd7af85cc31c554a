"""Several edits in one call, patches, and edits of a notebook's cells."""

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.hooks.test_hooks import hook
from tests.providers.vendors import check_types
from tests.rig import bash, steps
from tests.runtime.test_situation import git
from tests.streams import event
from tests.tools.test_documents import notebook
from tests.workspace.test_patches import patch

BEFORE = {"a": "1\n2\n3\n", "run": "go\n", "old": "x\n"}
MIXED = patch(
    *("*** Update File: a", "@@", "-1", "+one", "@@", "-3", "+three"),
    *("*** Update File: run", "*** Move to: bin/run", "-go", "+went"),
    *("*** Delete File: old", "*** Add File: new", "+n"),
)
AFTER = {"a": "one\n2\nthree\n", "bin/run": "went\n", "new": "n\n"}


def tree(rig):
    files = (path for path in rig.workspace.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(rig.workspace)): path.read_text() for path in files}


@pytest.fixture
def files(rig):
    for name, content in BEFORE.items():
        rig.file(name, content)


def apply(rig, text, mode="auto", **options):
    return rig.use("apply_patch", {"input": text}, mode=mode, **options)


def test_several_edits_are_made_in_order_or_not_at_all_and_name_their_lines(rig):
    rig.file("f", "it isn\u2019t\nb\nc\n")
    edits = [{"oldText": "c", "newText": "d\ne"}, {"oldText": "isn't", "newText": "is"}]
    failed = rig.use("MultiEdit", {"file_path": "f", "edits": edits}, mode="auto")
    assert "edit 2: old_string was not found. The nearest lines are:\n1\tit isn\u2019t\n" in failed.text
    edits[1]["oldText"] = "isn\u2019t"
    assert rig.use("Edit", {"path": "f", "edits": edits}, mode="auto").text == "f: edited in 2 places, at lines 1, 3-4."
    assert tree(rig) == {"f": "it is\nb\nd\ne\n"}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("call", [Call("apply_patch", {"input": MIXED}), bash(f"apply_patch <<'E'\n{MIXED}\nE")])
def test_a_patch_changes_moves_deletes_and_adds_and_undo_takes_it_all_back(rig, call):
    rig.file("run").chmod(0o755)
    rig.turn(steps(call, Call("Write", {"path": "new", "content": "n\n"}), "Done."), mode="auto")
    assert (tree(rig), rig.file("bin/run").stat().st_mode & 0o777) == (AFTER, 0o755)
    assert rig.model.requests[-1].results[0].split("\n") == [
        "a: edited at lines 1, 3.",
        "run: moved to bin/run.",
        "bin/run: moved here from run, and edited at line 1.",
        "old: deleted.",
        "new: created with 1 line.",
    ]
    assert rig.cli("undo").returncode == 0
    assert (tree(rig), rig.file("run").stat().st_mode & 0o777) == (BEFORE, 0o755)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("*** Update File: run\n-absent", "because of run: the old text of hunk 1 was not found"),
        ("*** Delete File: absent", "no such file"),
        ("*** Add File: run\n+x", "you have not read it"),
        ("*** Delete File: run\n*** Add File: run\n+x", "you have not read it"),
        ("*** Update File: old\n*** Move to: run", "it would replace run"),
        ("*** Delete File: link", "it is a link"),
        ("*** Add File: d/e\n+x\n*** Add File: d/e/f\n+x", "not a directory"),
        ("*** Update File: old\n*** Move to: closed", "The rule Edit(closed) denies it"),
        ("*** Add File: .git/hooks/x\n+x", "git's own files"),
    ],
)
def test_a_patch_with_one_bad_section_changes_nothing(rig, last, cause):
    rig.configure('[permissions]\ndeny = ["Edit(closed)"]')
    rig.file("link").symlink_to("old")
    assert cause in apply(rig, patch("*** Update File: a", "-1", "+one", last)).text
    assert tree(rig) == BEFORE | {"link": "x\n"} and not rig.file("d").exists()


@pytest.mark.usefixtures("files")
def test_a_patch_is_an_edit_to_modes_and_exact_lists(rig):
    assert apply(rig, MIXED, "read-only").status == "denied"
    assert apply(rig, MIXED, tools=("Read", "Bash")).text.startswith("There is no tool 'Edit'")
    rig.start(steps(Call("apply_patch", {"input": MIXED}), "Done."), mode="ask", tools=("apply_patch",))
    asked = rig.asked()
    assert (asked.title, tree(rig)) == ("a, run, bin/run, old, new", BEFORE) and "-x\n" in asked.detail
    rig.answer(asked)
    assert (rig.wait().status, tree(rig)) == ("completed", AFTER)


def test_a_patch_with_a_file_outside_the_workspace_asks_and_one_in_a_command_follows_the_shell(rig):
    (rig.workspace.parent / "beside").touch()
    outside = patch("*** Add File: a", "+x", "*** Delete File: ../beside")
    rig.start(steps(Call("apply_patch", {"input": outside}), "Done."), mode="auto")
    assert not rig.asked().is_confined
    rig.file("sub/deep/f", "")
    command = f"cd deep && apply_patch <<E\n{patch('*** Add File: g', '+x')}\nE"
    rig.turn(steps(bash("cd sub"), bash(command), "Done."), mode="auto")
    assert tree(rig) == {"sub/deep/f": "", "sub/deep/g": "x\n"}


@pytest.mark.usefixtures("files")
def test_hooks_see_each_file_of_a_patch(rig):
    def noting(name):
        return f"""python3 -c "import json,sys; print(json.load(sys.stdin)['tool_input']['path'])" >> {name}"""

    before, after = (rig.file(name) for name in ("before", "after"))
    rig.configure(
        hook("PreToolUse", noting(before), matcher="Write") + hook("PostToolUse", noting(after), matcher="Edit")
    )
    assert apply(rig, MIXED).status == "ok"
    assert before.read_text().split() == after.read_text().split() == ["a", "run", "bin/run", "old", "new"]


def test_a_patch_shows_nothing_of_an_ignored_file_that_it_moves_or_deletes(rig):
    git(rig.workspace, "init", "-q")
    rig.file(".gitignore", "*.local\n")
    for name in ("a.local", "b.local"):
        rig.file(name, "private words\nx\n")
    apply(rig, patch("*** Update File: a.local", "*** Move to: a", "-x", "+y", "*** Delete File: b.local"))
    assert rig.file("a").read_text() == "private words\ny\n" and "private words" not in repr(rig.events())
    rig.cli("undo")
    assert rig.file("a.local").read_text() == rig.file("b.local").read_text() == "private words\nx\n"


@pytest.mark.usefixtures("files")
@pytest.mark.e2e
def test_a_gpt_model_s_patch_comes_as_free_text_and_goes_back_so(rig):
    item = {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": ""}
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.custom_tool_call_input.delta", "output_index": 0, "delta": MIXED},
        {"type": "response.completed", "response": {}},
    ]
    rig.configure(api="openai-responses")
    rig.turn([Reply(raw=map(event, events)), "Done."], mode="auto", model="scripted/gpt-6.2-sol")
    body = rig.model.requests[-1].body
    check_types("openai-responses", body)
    assert (tree(rig), body["input"][1], body["input"][2]["type"]) == (
        AFTER,
        item | {"input": MIXED},
        "custom_tool_call_output",
    )


def test_the_cells_of_a_notebook_are_edited_as_they_were_read(rig):
    cells = [{"source": ["x = 1\n", "print(x)"]}, {"source": ["y = 2"]}]
    rig.file("n.ipynb", notebook(*cells).replace("\n", "\r\n"))
    change = Call("Edit", {"path": "n.ipynb", "old_string": "print(x)", "new_string": 'print("x")\nx'})
    wrong = Call("Edit", {"path": "n.ipynb", "old_string": "y = 3", "new_string": ""})
    rig.turn(steps(Call("Read", {"path": "n.ipynb"}), change, wrong, "Done."), mode="auto")
    cells[0]["source"] = ["x = 1\n", 'print("x")\n', "x"]
    assert rig.file("n.ipynb").read_bytes() == notebook(*cells).replace("\n", "\r\n").encode()
    assert "in no cell. The nearest lines are:\ny = 2\n" in rig.events(p.ToolFinished)[-1].text
