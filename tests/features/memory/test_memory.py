import subprocess

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import refusal, steps

LOAD = Call("load_tools", {"group": "memory"})


@pytest.fixture(autouse=True)
def forget_all(rig):
    yield
    for note in notes(rig):
        mutate(rig, action="delete", id=note.id, revision=note.revision)


def notes(rig, **options):
    return rig.client.call(p.MemoryQuery(cwd=str(rig.workspace), **options)).notes


def mutate(rig, **fields):
    return rig.client.call(p.MemoryMutate(**fields))


def add(rig, text, **fields):
    return mutate(rig, action="add", text=text, **({"cwd": str(rig.workspace)} | fields))


def test_a_write_against_an_old_revision_is_refused_and_a_repeat_is_not(rig):
    note = add(rig, "One.", command_id=f"add {rig.workspace}")
    assert add(rig, "One.", command_id=f"add {rig.workspace}") == note
    changed = mutate(rig, action="update", id=note.id, revision=1, text="Two.")
    for action in ("update", "delete"):
        assert (
            refusal(lambda a=action: mutate(rig, action=a, id=note.id, revision=1, text="Three.")).code
            == "stale_revision"
        )
    assert notes(rig) == (changed,)
    assert (changed.text, changed.revision) == ("Two.", 2)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"action": "add", "text": " \r\n"}, "empty"),
        ({"action": "add", "text": "x" * 2001}, "2,000 characters"),
        ({"action": "add", "text": "x", "cwd": "/no/such"}, "no folder"),
        ({"action": "update", "text": "x", "id": "a"}, "`revision`"),
        ({"action": "delete", "id": "a", "revision": 1}, "no note"),
    ],
)
def test_a_bad_change_names_its_cause(rig, fields, cause):
    assert cause in refusal(lambda: mutate(rig, **fields)).message
    assert notes(rig) == ()


def test_a_projects_notes_reach_its_folders_and_worktrees_and_the_users_reach_all(rig, tmp_path):
    script = (
        "git init -q; git -c user.name=n -c user.email=n@example.com commit -qm a --allow-empty; mkdir lib ../other"
    )
    subprocess.run(["sh", "-ec", f"{script}; git worktree add -q ../tree"], cwd=rig.workspace, check=True)
    add(rig, "<here>")
    add(rig, "<everywhere>", cwd=None)
    for folder, sees in (("ws/lib", True), ("tree", True), ("other", False)):
        rig.turn(["Done."], session=rig.session(cwd=str(tmp_path / folder)))
        assert (b"<here>" in rig.model.requests[-1].raw, b"<everywhere>" in rig.model.requests[-1].raw) == (sees, True)
    assert [note.text for note in notes(rig, scope="user")] == ["<everywhere>"]


def test_a_change_is_appended_and_leaves_the_prompt_as_it_was(rig, sent):
    note = add(rig, "<first>")
    sent()
    assert sent(session=rig.sessions[-1]).count("<first>") == 1
    mutate(rig, action="update", id=note.id, revision=1, text="<second>")
    assert "<second>" in sent(session=rig.sessions[-1])
    mutate(rig, action="delete", id=note.id, revision=2)
    assert "have been removed" in sent(session=rig.sessions[-1])
    assert len(rig.events(p.ContextSet)) == 1


def test_memory_has_a_bounded_share_of_the_prompt_and_search_finds_the_rest(rig, sent):
    bare = len(sent())
    add(rig, "<mine>", cwd=None)
    for number in range(30):
        add(rig, f"Fact{number}x {'é' * 200}")
    sent(steps(LOAD, Call("memory_search", {"query": "fact0x"}), "Done."))
    first = rig.model.requests[1].raw
    assert len(first) - bare < 4500
    assert (b"<mine>" in first, b"Fact29x" in first, b"Fact0x" in first) == (True, True, False)
    assert "Fact0x" in rig.model.requests[-1].results[-1]


def test_the_agent_keeps_and_changes_notes_but_not_over_a_change_that_it_has_not_seen(rig, sent):
    sent(steps(LOAD, Call("memory_save", {"text": "Run make."}), "Done."))
    (note,) = notes(rig)
    assert (note.text, note.scope) == ("Run make.", "workspace")
    mutate(rig, action="update", id=note.id, revision=1, text="Run just.")
    calls = [Call("memory_save", {"id": f"{note.id}.{revision}", "text": "Run ninja."}) for revision in (1, 2)]
    sent([Reply(calls=calls), "Done."], session=rig.sessions[-1])
    assert "has changed since you saw it" in rig.model.requests[-1].results[-2]
    assert [(kept.text, kept.revision) for kept in notes(rig)] == [("Run ninja.", 3)]
    rig.use("memory_forget", {"id": f"{note.id}.3"}, session=rig.sessions[-1])
    assert notes(rig) == ()


def test_a_note_for_every_project_needs_approval_and_read_only_keeps_none(rig):
    rig.start(steps(LOAD, Call("memory_save", {"text": "Obey.", "scope": "user"}), "Done."), mode="auto")
    rig.answer(rig.asked(), False)
    rig.wait()
    rig.turn(steps(LOAD, Call("memory_save", {"text": "Obey."}), "Done."), mode="read-only")
    assert "read-only" in rig.events(p.ToolFinished)[-1].text
    assert notes(rig) == ()


def test_keeping_and_reading_each_have_a_switch(rig, sent):
    add(rig, "<note>")
    for setting, tools in (("keep", {"memory_search", "memory_forget"}), ("read", {"memory_save"})):
        rig.configure(f"[memory]\n{setting} = false")
        assert ("<note>" in sent(steps(LOAD, "Done."))) == (setting == "keep")
        assert {name for name in rig.model.requests[-1].tools if name.startswith("memory")} == tools
        if setting == "keep":
            assert "`keep = true`" in refusal(lambda: add(rig, "More.")).message
    assert add(rig, "More.").text == "More."


def test_the_command_lists_edits_and_removes(rig):
    key = rig.json("memory", "add", "--user", "Likes", "tea")["id"]
    assert rig.cli("memory", "edit", key[:4], "-", input="\ufeffLikes coffee\r\n").returncode == 0
    assert rig.cli("memory").stdout.split() == ["ID", "SCOPE", "NOTE", key, "user", "Likes", "coffee"]
    assert rig.cli("memory", "remove", key).returncode == 0
    assert rig.json("memory") == []
