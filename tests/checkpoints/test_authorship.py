"""Undo takes back a turn's own changes, and only those."""

import pytest

from moorage import protocol as p
from moorage.checkpoints.baseline import VisibleFolder
from moorage.checkpoints.versions import FileChange, Version
from moorage.checkpoints.windows import Author, CommandWindow, claims_on
from moorage.testing import Call, Reply
from moorage.workspace.effects import Effects
from tests.features.undo.helpers import LINES, diff, redo, trashed, tree, turn_with_a_pause, undo, work
from tests.rig import bash, gated, steps, until

LOAD_AGENTS = Call("load_tools", {"group": "agents"})


def edit(path, old, new):
    return Call("Edit", {"path": path, "old_string": old, "new_string": new})


@pytest.mark.parametrize("call", [edit("app.conf", "8000", "9090"), bash("sed -i s/8000/9090/ app.conf")])
def test_a_value_that_the_user_typed_over_the_agent_s_is_left_and_named(rig, call):
    rig.file("app.conf", "port = 8000\n")
    rig.turn([Reply(calls=[call]), "Done."], mode="auto")
    rig.file("app.conf", "port = 8090\n")
    done = rig.cli("undo")
    assert (done.returncode, rig.file("app.conf").read_text()) == (1, "port = 8090\n")
    assert "left     app.conf (it has changed since" in done.stdout
    assert ("app.conf", b"port = 8000\n") in trashed(rig)


def test_what_the_user_saves_while_the_model_thinks_is_not_the_turn_s(rig):
    rig.file("theirs", "old")
    rig.file("deleted", "old")

    def save():
        rig.file("new", "mine")
        rig.file("theirs", "mine")
        rig.file("deleted").unlink()

    turn_with_a_pause(rig, [bash('python3 -c \'open("a", "w")\'')], save, [bash("sh -c 'touch b'")])
    assert diff(rig)[0].files == ("a", "b")
    assert undo(rig).is_complete
    assert {name: content for name, (_, content) in tree(rig.workspace).items()} == {"new": b"mine", "theirs": b"mine"}


def test_the_agent_s_part_of_a_file_that_both_changed_is_taken_back(rig):
    file = rig.file("f", LINES)

    def save():
        file.write_text(file.read_text().replace("line 10\n", "mine\n"))

    turn_with_a_pause(rig, [edit("f", "line 2\n", "first\n")], save, [bash("sed -i 's/line 18/second/' f")])
    both = file.read_text()
    assert "+first" in diff(rig)[0].patch and "+second" in diff(rig)[0].patch and "+mine" not in diff(rig)[0].patch
    done = undo(rig)
    assert (done.merged, done.is_complete, file.read_text()) == (("f",), True, LINES.replace("line 10\n", "mine\n"))
    assert (redo(rig).is_complete, file.read_text()) == (True, both)


def test_a_folder_that_the_turn_made_stays_while_the_user_has_a_file_in_it(rig):
    work(rig, "mkdir d; touch d/made")
    rig.file("d/mine", "text")
    assert (undo(rig).is_complete, sorted(tree(rig.workspace))) == (True, ["d", "d/mine"])


def test_what_changes_during_a_command_that_plainly_cannot_have_changed_it_stays(rig):
    rig.start(steps(bash(gated()), "Done."), mode="auto")
    rig.started()
    rig.file("go", "mine")
    rig.wait()
    assert undo(rig).restored == ("started",) and rig.file("go").exists()


def test_what_changes_during_any_other_command_counts_as_the_command_s_and_goes_to_the_trash(rig):
    rig.start(steps(bash(f"sh -c '{gated()}'"), "Done."), mode="auto")
    rig.started()
    rig.file("../go", "mine").rename(rig.file("go"))  # the command ends as soon as the file exists
    rig.wait()
    assert undo(rig).deleted == ("go", "started") and ("go", b"mine") in trashed(rig)


@pytest.mark.parametrize("folder", [".", "sub"])
def test_what_another_session_writes_during_a_command_is_that_session_s(rig, folder):
    rig.file("sub/keep", "")
    first = rig.start(steps(bash(f"sh -c '{gated('sub/go')}'"), "Done."), mode="auto")
    rig.started()
    second = rig.session(mode="auto", cwd=str(rig.workspace / folder))
    calls = [
        Call("Write", {"path": str(rig.file("sub/new/written")), "content": "x"}),
        bash(f"touch {rig.file('sub/go')}"),
    ]
    rig.model.play(lambda request: "Done." if request.results else Reply(calls=calls))
    rig.turn(session=second)
    rig.wait(first)
    assert undo(rig, first).restored == ("started",)
    assert len(undo(rig, second).restored) == 2


def test_a_change_that_either_of_two_sessions_could_have_made_is_left_and_named(rig):
    first = rig.start(steps(bash(f"sh -c '{gated()}'"), "Done."), mode="auto")
    rig.started()
    second = rig.session(mode="auto")
    work(rig, "sh -c 'touch whose'", session=second)
    rig.file("go", "")
    rig.wait(first)
    assert "whose" not in diff(rig, first)[0].files
    assert undo(rig, first).reasons == {"whose": "unsure"} and rig.file("whose").exists()


def test_sessions_that_work_in_one_folder_at_once_each_have_only_their_own_change(rig):
    rig.model.play(lambda request: "Done." if request.results else Reply(calls=[bash(f"touch {request.prompts[0]}")]))
    sessions = {f"file{n}": rig.session(mode="auto") for n in range(4)}
    for name, session in sessions.items():
        rig.start(text=name, session=session)
    for name, session in sessions.items():
        assert rig.wait(session).status == "completed"
        assert rig.file(name).exists(), rig.events(p.ToolFinished, session)
        assert diff(rig, session)[0].files == (name,)


def test_a_parent_s_turn_covers_its_children_and_a_child_s_undo_leaves_its_siblings(rig):
    spawns = [Call("agent_spawn", {"prompt": name, "name": name}) for name in ("one", "two")]
    scripts = {
        "Do it.": steps(LOAD_AGENTS, *spawns, *[Call("agent_wait", {})] * 2, "Over."),
        "one": steps(Call("Write", {"path": "one", "content": "1"}), "Done."),
        "two": steps(bash("sh -c 'touch two'"), "Done."),
    }
    parent = rig.start(lambda request: scripts[request.prompts[0].splitlines()[0]](request), mode="auto")
    children = {agent.name: agent.id for agent in rig.idle().agents}
    assert [turn.files for turn in diff(rig)] == [("one", "two")]
    assert (undo(rig, children["one"]).restored, sorted(tree(rig.workspace))) == (("one",), ["two"])
    redo(rig, children["one"])
    assert undo(rig, parent, turns=len(rig.events(p.TurnEnded))).is_complete and tree(rig.workspace) == {}


def test_a_job_s_changes_belong_to_the_turn_that_started_it(rig):
    job = bash('until [ -e go ]; do sleep 0.02; done; python3 -c \'open("late", "w")\'', run_in_background=True)
    turn_with_a_pause(rig, [job], lambda: None)
    rig.model.play(["Noted."])
    rig.file("go", "")
    rig.once(lambda snapshot: snapshot.turn.answer == "Noted." and snapshot.session.status == "idle")
    assert [(turn.number, "late" in turn.files) for turn in diff(rig)] == [(1, True)]
    assert "late" in undo(rig, turns=2).deleted


def test_what_the_user_edits_while_a_server_runs_is_never_taken_back(rig):
    rig.file("mine", "old")
    turn_with_a_pause(rig, [bash("touch made"), bash("sh -c 'sleep 600'", run_in_background=True)], lambda: None)
    rig.file("mine", "new")
    assert diff(rig)[0].files == ("made",)
    assert (undo(rig).restored, rig.file("mine").read_text()) == (("made",), "new")


@pytest.mark.parametrize(("command", "made"), [("sh -c 'echo 1' >> log", "0\n1\n2\n"), ("sh -c :; rm log", "2\n")])
def test_a_change_that_two_running_commands_name_is_undone_and_redone_once(rig, command, made):
    rig.file("log", "0\n")
    calls = [bash("sleep 600 >> log", run_in_background=True), bash(command), bash("echo 2 >> log")]
    rig.turn(steps(*calls, "Done."), mode="auto")
    assert (undo(rig).is_complete, rig.file("log").read_text()) == (True, "0\n")
    assert (redo(rig).is_complete, rig.file("log").read_text()) == (True, made)


def test_a_hook_s_change_to_an_edited_file_is_the_turn_s(own):
    own.configure('[[hooks.PostToolUse]]\nmatcher = "Write"\ncommand = "echo formatted >> f"')
    own.use("Write", {"path": "f", "content": "text\n"}, mode="auto")
    assert own.file("f").read_text() == "text\nformatted\n"
    assert (undo(own).is_complete, tree(own.workspace)) == (True, {})


def test_a_command_that_outlives_the_host_is_recorded_up_to_its_end(own):
    own.file("f", "old")
    own.start(steps(bash(f"sh -c '{gated('../go')}; echo new > f'"), "Done."), mode="full")
    own.started()
    own.stop_host()
    (own.workspace.parent / "go").touch()
    until(lambda: own.file("f").read_text() == "new\n")
    own.wait()
    assert (undo(own).restored, own.file("f").read_text()) == (("f", "started"), "old")


def test_what_the_user_saves_while_everything_is_down_is_not_the_interrupted_command_s(own):
    own.start(steps(bash(f"sh -c '{gated()}'"), "Done."), mode="auto")
    own.started()
    own.kill_host(keeper_too=True)
    own.file("mine", "text")
    own.wait()
    assert "mine" not in undo(own).restored and own.file("mine").exists()


def test_the_agent_s_edit_is_taken_out_of_a_file_that_the_user_edited_while_a_server_ran(rig):
    file = rig.file("f", LINES)
    server = bash("sh -c 'sleep 600'", run_in_background=True)
    turn_with_a_pause(rig, [edit("f", "line 2\n", "agent's\n"), server], lambda: None)
    file.write_text(file.read_text().replace("line 10\n", "mine\n"))
    assert (undo(rig).merged, file.read_text()) == (("f",), LINES.replace("line 10\n", "mine\n"))


@pytest.mark.parametrize(("seconds", "certainty"), [(1, "sure"), (3600, "pending")])
def test_a_job_is_sure_to_have_changed_a_file_that_it_names_only_at_its_start(seconds, certainty):
    place = VisibleFolder("/ws")
    job = CommandWindow(
        id="job",
        authors=(Author("session", "turn", ("/ws",)),),
        places=(place,),
        effects=Effects(writes=["/ws/run.sh"]),
        opened_at=0,
        is_background=True,
    )
    change = FileChange("/ws/run.sh", Version(0o100755, "old"), Version(0o100755, "new"), at=seconds)
    assert [claim.certainty for claim in claims_on(change, [job], place)] == [certainty]
