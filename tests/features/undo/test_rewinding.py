import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.pictures import picture
from tests.rig import refusal


def write(rig, name, prompt, **options):
    rig.turn(
        [Reply(calls=[Call("Write", {"path": name, "content": "x\n"})]), "Done."],
        prompt,
        session=rig.sessions[-1],
        **options,
    )


@pytest.fixture
def three(rig):
    """Turns that made the files a, b and c."""
    rig.session(mode="auto")
    write(rig, "a", "First.")
    write(rig, "b", "Second.", images=(picture((8, 8)),), attachments=(p.Attachment(name="n.txt", data=b"note"),))
    write(rig, "c", "Third.")
    return rig


def slash(rig, line):
    return rig.client.call(p.SlashRun(line=line, session_id=rig.sessions[-1], screens=("picker",)))


def files(rig):
    """What is on disk, which must also be what the session's diff shows."""
    on_disk = "".join(sorted(path.name for path in rig.workspace.iterdir() if path.is_file()))
    assert "".join(file.path for file in rig.client.call(p.ReviewFiles(session_id=rig.sessions[-1])).files) == on_disk
    return on_disk


def next_request(rig):
    rig.turn(["Fine."], "Next.", session=rig.sessions[-1])
    return rig.model.requests[-1].raw.decode()


def test_the_pickers_lead_to_a_rewind_of_both_that_returns_the_whole_message(three):
    turns = slash(three, "/rewind").picker.options
    assert [(each.label, each.detail) for each in turns] == [
        (text, "changed 1 file") for text in ("3. Third.", "2. Second.", "1. First.")
    ]
    picker = slash(three, turns[1].line).picker
    assert sorted(picker.about.splitlines()) == ["delete   b", "delete   c"]
    result = slash(three, picker.options[0].line)
    assert (result.draft, len(result.draft_images), result.draft_files[0].text) == ("Second.", 1, "note")
    assert files(three) == "a"
    sent = next_request(three)
    assert ("First." in sent, "Second." in sent) == (True, False)


def test_a_rewind_of_the_conversation_leaves_its_files_to_the_turn_before(three):
    slash(three, "/rewind 2 conversation")
    assert files(three) == "abc"
    assert "Second." not in next_request(three)
    three.client.call(p.SessionUndo(session_id=three.sessions[-1], turns=2))
    assert files(three) == ""
    three.client.call(p.SessionRedo(session_id=three.sessions[-1]))
    assert files(three) == "abc"


def test_a_rewind_of_the_whole_conversation_keeps_the_changes_and_can_be_redone(three):
    slash(three, "/rewind 1 conversation")
    assert files(three) == "abc"
    assert three.client.call(p.SessionRedo(session_id=three.sessions[-1], turns=3)).restored == ()
    three.client.call(p.SessionUndo(session_id=three.sessions[-1]))
    assert files(three) == "ab"


def test_a_rewind_of_the_files_keeps_the_conversation_and_tells_the_model(three):
    assert slash(three, "/rewind 2 files").draft is None
    assert files(three) == "a"
    sent = next_request(three)
    assert "Third." in sent
    assert 'put the files back to how they were before the message \\"Second.' in sent
    assert {"b", "c"} <= {
        item.path.rpartition("/")[2] for item in three.client.call(p.TrashList(folder=str(three.workspace))).items
    }
    assert three.cli("rewind", "--turn", "1").returncode == 0
    assert files(three) == ""


def test_a_turn_that_came_after_the_preview_is_shown_before_it_is_taken(three):
    line = slash(three, "/rewind 3").picker.options[0].line
    last = three.wait().id
    write(three, "d", "Fourth.")
    assert slash(three, line).picker.title == "Rewind turns 3 to 4?"
    stale = p.SessionRewind(session_id=three.sessions[-1], turn_id=last, last_turn_id=last)
    assert refusal(lambda: three.client.call(stale)).code == "stale_revision"
    assert refusal(lambda: slash(three, "/rewind 9")).code == "invalid_request"
    assert files(three) == "abcd"
