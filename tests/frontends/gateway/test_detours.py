"""Operations that are each within a caller's access, and would together reach beyond it."""

import asyncio
import shutil
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.host.access import admit
from moorage.host.dispatch import Dispatcher
from moorage.protocol.frames import Caller, Hello
from moorage.root import Root
from moorage.testing import Call
from tests.frontends.gateway.site import as_caller, socketless_host
from tests.frontends.gateway.test_ceiling import QUESTION, answering, history
from tests.rig import bash, refusal, steps, until

WRITE = Call("Write", {"path": "m", "content": ""})


@pytest.fixture
def phone(rig):
    with as_caller(rig, "auto") as client:
        yield client


@pytest.fixture
def key(rig):
    yield (file := rig.file(f"{rig.environment['HOME']}/.ssh/detour/key", "PRIVATE"))
    shutil.rmtree(file.parent)


@pytest.fixture
def inner(rig):
    """A folder that a command in the workspace can replace with a link."""
    (folder := rig.workspace / "inner").mkdir()
    return folder


def swap(folder, target):
    folder.rename(folder.with_name("old"))
    folder.symlink_to(target)


def test_a_projects_settings_are_no_window_on_hidden_files(rig, phone, key):
    (rig.workspace / ".mcp.json").symlink_to(key)
    assert refusal(lambda: phone.call(p.ProjectQuery(cwd=str(rig.workspace)))).code == "forbidden"


def test_a_fork_does_not_bring_back_a_mode_that_was_taken_away(rig, phone):
    rig.turn(["Done."], mode="full")
    rig.client.call(p.SessionConfigure(session_id=rig.sessions[-1], mode="auto"))
    assert phone.call(p.SessionFork(session_id=rig.sessions[-1])).mode == "auto"


def test_a_fetch_is_approved_only_with_full_access(rig, phone):
    fetch = Call("WebFetch", {"url": "http://fetched.invalid/"})
    rig.start(steps(Call("load_tools", {"group": "web"}), fetch, "Done."), mode="auto")
    asked = rig.asked()
    assert not asked.is_confined
    assert refusal(lambda: phone.call(answering(asked))).code == "forbidden"
    phone.call(answering(asked, allow=False))


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (p.SessionCreate, {"mode": "read-only"}),
        (p.AutomationCreate, {"mode": "auto", "prompt": "Go.", "after_seconds": 10**6}),
        (p.WorktreeCreate, {}),
    ],
)
def test_a_link_that_takes_a_folders_place_just_after_its_check_is_not_followed(tmp_path, inner, key, kind, fields):
    (root := Root(tmp_path / "root")).create()
    root.config.write_text(f'[gateway]\nfolders = ["{inner}"]')
    hello = Hello(protocol_min=1, protocol_max=1, caller=Caller(id="local:test", access="auto"))

    async def race():
        async with socketless_host(root) as engine:
            admitted = await admit(engine, hello, kind(cwd=str(inner), **fields))
            swap(inner, key.parent)
            await Dispatcher(engine).perform(admitted)

    assert "is now a link" in refusal(lambda: asyncio.run(race())).message


def test_an_automation_does_not_follow_a_link_that_took_its_folders_place(rig, phone, inner, key):
    rig.open_to_callers()
    rig.model.play(lambda _: "Done.")
    made = phone.call(p.AutomationCreate(cwd=str(inner), prompt="Go.", every_seconds=1))
    swap(inner, key.parent)
    until(lambda: any(run.status == "failed" and "is now a link" in run.detail for run in history(rig, made)))
    assert rig.client.call(p.SessionList(cwd=str(key.parent))).sessions == ()
    rig.client.call(p.AutomationDelete(automation_id=made.id))


def test_a_checkpoint_does_not_follow_a_link_that_took_the_workspaces_place(rig, phone, inner, key):
    rig.model.play(steps(bash("touch a"), QUESTION, bash("sh -c true"), "Done."))
    phone.call(p.TurnStart(session_id=(session := rig.session(cwd=str(inner), mode="auto")), text="Go."))
    asked = rig.asked()
    swap(inner, key.parent)
    rig.client.call(answering(asked, allow=False))
    assert rig.wait().status == "completed"
    assert "PRIVATE" not in repr(phone.call(p.SessionDiff(session_id=session)))
    assert any("is now a link" in warning.text for warning in rig.events(p.HostWarning))


def test_a_childs_worktree_does_not_follow_a_link_that_took_the_workspaces_place(rig, inner, key):
    for words in (["init"], ["add", "-A"], ["-c", "user.name=A", "-c", "user.email=a@b", "commit", "-m", "A"]):
        assert rig.cli("-C", str(key.parent), *words, program="git").returncode == 0
    spawn = Call("agent_spawn", {"prompt": "Look.", "worktree": True})
    script = steps(Call("load_tools", {"group": "agents"}), QUESTION, spawn, "Done.")
    rig.start(
        lambda request: script(request) if len(request.results) < 3 else "Done.",
        session=rig.session(cwd=str(inner), mode="auto"),
    )
    asked = rig.asked()
    swap(inner, key.parent)
    rig.client.call(answering(asked, allow=False))
    until(lambda: any("is now a link" in event.agent.result for event in rig.events(p.AgentChanged)))


@pytest.mark.parametrize("is_added", [False, True])
def test_the_owners_session_in_the_home_folder_can_be_stopped_but_not_given_work(rig, phone, is_added):
    home = Path(rig.environment["HOME"])
    session = rig.session(cwd=str(rig.workspace if is_added else home), mode="ask")
    rig.model.play(steps(WRITE, WRITE, "Done."))
    rig.client.call(p.TurnStart(session_id=session, text="Go.", add_dirs=(str(home),) * is_added))
    asked = rig.asked()
    for operation in (
        answering(asked),
        answering(asked, allow=False, message="Do this instead."),
        p.MessageSend(session_id=session, text="Go."),
        p.JobStart(session_id=session, command="true"),
        p.AutomationCreate(session_id=session, prompt="Go.", after_seconds=10**6),
    ):
        assert "home folder" in refusal(lambda: phone.call(operation)).message  # noqa: B023
    phone.call(answering(asked, allow=False))
    phone.call(p.TurnStop(session_id=session))


def test_the_record_of_a_worktree_is_in_no_callers_workspace(rig, phone):
    (beside := rig.root.path / "worktrees" / "detour").mkdir(parents=True)
    assert refusal(lambda: phone.call(p.SessionCreate(cwd=str(beside)))).code == "forbidden"
    beside.rmdir()
