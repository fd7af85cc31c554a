"""The facts that the model is told of its session."""

import subprocess

import pytest

from moorage import protocol as p
from moorage.core import events as ev
from moorage.core.fold import apply
from moorage.core.limits import reminders
from moorage.core.state import Allowance, SessionState
from moorage.core.values import Limits, Settings
from moorage.testing import Call
from moorage.workspace.overview import overview
from tests.rig import bash, steps, until


def git(folder, *words):
    subprocess.run(["git", "-c", "user.name=A", "-c", "user.email=a@b.test", *words], cwd=folder, check=True)


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "ws").mkdir(exist_ok=True)
    git(folder, "init", "-q", "-b", "topic")
    (folder / "src").mkdir()
    for name in ("src/a.py", "b.py"):
        (folder / name).write_text("1\n")
        git(folder, "add", name)
        git(folder, "commit", "-qm", f"Add {name}")
    (folder / "b.py").write_text("2\n")
    (folder / "secret.txt").touch()
    return folder


def system(rig):
    return rig.model.requests[-1].body["messages"][0]["content"]


def test_the_first_request_has_the_mode_sandbox_project_and_limits(rig, project):
    rig.configure('[sandbox]\nallow_hosts = ["example.org"]\n[permissions]\ndeny = ["Read(secret.txt)"]')
    rig.turn(["Yes."], mode="auto", limits=p.Limits(max_steps=9, timeout_seconds=600, unattended=True))
    facts = ("Mode: auto.", "in a sandbox", "example.org", "Nobody can answer", "after 10 minutes or 9 steps")
    facts += ("Top level: src/, b.py\n", "Git branch: topic", "Add b.py; ", "Git status: M b.py")
    assert [fact for fact in facts if fact not in system(rig)] == []
    assert "secret.txt" not in system(rig)
    rig.turn(["Yes."], mode="read-only")
    assert "call ProposePlan" in system(rig) and "The user can answer" in system(rig)


def test_the_status_of_a_large_repository_comes_with_a_later_request(rig, project):
    empty = subprocess.check_output(["git", "hash-object", "-w", "secret.txt"], cwd=project, text=True).strip()
    rows = "".join(f"100644 {empty}\tz/{number:0200}\n" for number in range(4000))
    subprocess.run(["git", "update-index", "--index-info"], cwd=project, input=rows, text=True, check=True)
    rig.turn(["Yes."])
    assert "Git branch: topic" in system(rig) and "Git status" not in system(rig)

    def next_request():
        rig.turn(["Yes."], session=rig.sessions[-1])
        return str(rig.model.requests[-1].body["messages"])

    until(lambda: "Git status: M b.py" in next_request())
    assert next_request().count("Git status") == 1


def test_looking_at_a_repository_runs_and_changes_nothing_of_it(project):
    (project / ".gitattributes").write_text("* filter=spy\n")
    for key in ("filter.spy.clean", "core.fsmonitor", "gpg.program"):
        git(project, "config", key, f"touch {project}/ran; cat")
    git(project, "config", "log.showSignature", "true")
    index = (project / ".git/index").read_bytes()
    assert overview(project / "src", [project], lambda _: True)[-1].startswith("Git status: M ../b.py")
    assert not (project / "ran").exists() and (project / ".git/index").read_bytes() == index


def test_a_new_repository_and_a_crowded_folder_are_described_briefly(tmp_path):
    git(tmp_path, "init", "-q", "-b", "main")
    for number in range(300):
        (tmp_path / f"file\n{number}").touch()
    top, branch, commits, status = overview(tmp_path, [tmp_path], lambda _: True)
    assert (branch, commits) == ("Git branch: main", "Latest commits: none")
    assert top.endswith(" more") and "\n" not in top + status and len(top + status) < 600


def test_the_model_is_reminded_as_its_steps_run_out(rig):
    rig.turn(steps(*(Call("Glob", {"pattern": str(n)}) for n in range(10))), mode="auto", limits=p.Limits(max_steps=10))
    assert [len(request.prompts) for request in rig.model.requests] == [1] * 8 + [2, 3]
    assert "2 steps left" in rig.model.requests[-1].prompts[1] and "last step" in rig.model.requests[-1].prompts[2]


def test_time_and_money_each_get_one_reminder():
    state = SessionState.begin("s", ev.SessionCreated(cwd="/ws", settings=Settings(model="a/b", mode="auto")))
    apply(state, ev.TurnStarted(seq=2, turn_id="t", limits=(limits := Limits(timeout_seconds=100, max_cost=5))))
    state.open_turn.steps = 1
    assert reminders(state, 79) == {}
    state.allowance = Allowance(limits, cost=4)
    state.last_notices |= (due := reminders(state, 85))
    assert [text.partition(" left")[0] for text in due.values()] == ["You have 15 s", "You have $1.00"]
    assert reminders(state, 90) == {}


def test_a_page_and_a_child_need_no_loading_and_the_child_s_tools_follow_it(rig):
    def script(request):
        spawn = Call("Agent", {"description": "Look", "prompt": "Child.", "subagent_type": "general-purpose"})
        is_child = request.prompts[0] == "Child."
        return (
            steps(bash("true"), "Found.")(request) if is_child else steps(spawn, Call("agent_wait"), "Done.")(request)
        )

    assert rig.turn(script, mode="auto").answer == "Done."
    assert "Found." in rig.events(p.ToolFinished)[-1].text
    assert {"WebFetch", "agent_spawn"} <= set(rig.model.requests[0].tools)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_linked_worktree_has_its_own_branch_and_status(tmp_path, object_format):
    git(tmp_path, "init", "-q", f"--object-format={object_format}", "main")
    (tmp_path / "main/f").touch()
    git(tmp_path / "main", "add", "f")
    git(tmp_path / "main", "commit", "-qm", "One")
    git(tmp_path / "main", "worktree", "add", "-q", "-b", "side", "../side")
    (tmp_path / "side/f").write_text("x")
    _, branch, _, status = overview(tmp_path / "side", [], lambda _: True)
    assert (branch, status) == ("Git branch: side", "Git status: M f")
