from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import steps


def make(subject, **arguments):
    return Call("task_create", {"subject": subject, **arguments})


def update(key, status, **arguments):
    return Call("task_update", {"id": key, "status": status, **arguments})


def results(rig, *calls, **options):
    rig.turn([Reply(calls=calls), "Done."], **options)
    return [(event.status, event.text) for event in rig.events(p.ToolFinished)[-len(calls) :]]


def test_tasks_and_subtasks_are_listed_as_a_tree_and_clients_see_them(rig):
    *_, (_, listed), (_, one) = results(
        rig,
        *(make("Port it", description="To the new API."), make("Release"), make("Port the parser", parent=1)),
        *(update("#3", "In Progress"), update(2, "blocked", reason="No key yet")),
        *(Call("task_list"), Call("task_get", {"id": "1"})),
    )
    assert listed == "1. [pending] Port it\n  3. [in_progress] Port the parser\n2. [blocked] Release (No key yet)"
    assert one == "1. [pending] Port it\nTo the new API.\n  3. [in_progress] Port the parser"
    tasks = rig.snapshot().tasks
    assert [(t.status, t.parent, t.reason) for t in tasks[1:]] == [
        ("blocked", None, "No key yet"),
        ("in_progress", "1", ""),
    ]


def test_a_wrong_update_names_its_cause_and_changes_nothing(rig):
    wrong = [update(1, "failed"), update(1, "sideways"), update(9, "done"), update(1, "done"), make("x", parent="7")]
    outcomes = results(rig, make("Whole"), make("Part", parent="1"), *wrong)[2:]
    for (status, text), cause in zip(
        outcomes, ["`reason`", "sideways", "no task 9", "open: 2", "no task 7"], strict=True
    ):
        assert (status, cause in text) == ("error", True), text
    assert [task.status for task in rig.snapshot().tasks] == ["pending", "pending"]


def test_a_task_and_its_result_are_one_commit(rig):
    results(rig, make("Only once"))
    (finished,), (changed,) = rig.events(p.ToolFinished), rig.events(p.TaskChanged)
    assert (changed.seq, changed.at) == (finished.seq + 1, finished.at)


def test_the_open_tasks_are_told_once_and_again_after_compaction(rig):
    results(rig, make("Still open"), make("Behind us"), update(2, "completed"), text="Plan it. " * 300)
    session = rig.sessions[-1]

    def told():
        rig.turn(steps("Fine."), session=session)
        return [text for text in rig.model.requests[-1].prompts if "Your open tasks" in text]

    assert told() == told() == ["<host-notice>Your open tasks:\n1. [pending] Still open</host-notice>"]
    rig.client.call(p.SessionCompact(session_id=session))
    assert rig.wait().status == "completed"
    assert len(told()) == 1
    assert rig.model.requests[-1].results == []
