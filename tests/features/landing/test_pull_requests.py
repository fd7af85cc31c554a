import pytest

from moorage import protocol as p
from tests.features.landing.project import Project, script
from tests.features.landing.test_commit import ONE, in_background
from tests.features.undo.helpers import work
from tests.rig import refusal, until
from tests.safety.servers import basic, serving

pytestmark = pytest.mark.e2e

URL = "https://github.test/team/app/pull/1"
FAILED = {
    "name": "test",
    "workflowName": "CI",
    "conclusion": "FAILURE",
    "detailsUrl": "https://x.test/actions/runs/1/job/2",
}


def comment(number, body, association="MEMBER", author="grace"):
    return {"id": f"c{number}", "body": body, "author": {"login": author}, "authorAssociation": association}


def opened(project, **fields):
    return project.call(p.PullRequestOpen, message="Spell one\n\nIt reads better.", **fields)


def watched(project, **fields):
    project.rig.configure('[pull_requests]\npoll_seconds = 0.05\nreviewers = ["@Helper[bot]"]')
    work(project.rig, ONE)
    opened(project)
    project.rig.model.play(lambda _: "Looked.")
    project.call(p.PullRequestWatch, **fields)


def wakes(rig, count):
    def found():
        return [message.text for message in rig.events(p.UserMessage) if message.origin == "forge"]

    until(lambda: len(found()) >= count, "a wake")
    rig.idle()
    return found()


def test_work_on_main_gets_a_branch_a_push_and_one_pull_request(rig, project):
    project.edit("line 3", "mine", "b.txt")
    work(rig, ONE)
    done = rig.cli("pr", "-m", "Spell one\n\nIt reads better.", "--draft")
    assert (done.returncode, done.stdout) == (0, f"{URL}\n"), done.stderr
    (pull,), branch = project.state["pulls"], f"moorage/spell-one-{rig.sessions[0][:4]}"
    assert (pull["title"], pull["body"], pull["headRefName"], pull["isDraft"]) == (
        "Spell one",
        "It reads better.",
        branch,
        True,
    )
    assert project.subjects(branch, remote=True) == ["Spell one", "Start"]
    assert project.subjects("main", remote=True) == project.subjects("main") == ["Start"]
    assert project.git("git status -sb") == f"## {branch}...origin/{branch}\n M b.txt"
    work(rig, "echo x > new")
    again = rig.json("pr", "-m", "Add more")
    assert (again["isNew"], again["pullRequest"]["url"], len(project.calls("pr", "create"))) == (False, URL, 1)
    assert project.subjects(branch, remote=True)[0] == "Add more"


def test_a_title_stays_text_and_a_main_branch_is_never_pushed_to(rig, project):
    work(rig, ONE)
    for branch in ("main", "--force", "a b"):
        assert refusal(lambda: opened(project, branch=branch)).code == "invalid_request"  # noqa: B023
    opened(project, title=(title := "$(touch x) `y` 'z' --web"), branch="topic")
    assert (project.state["pulls"][0]["title"], project.subjects("topic", remote=True)[0]) == (title, "Spell one")


def test_what_is_missing_is_named_before_anything_is_committed(rig, project):
    rig.turn(["Nothing to do."], mode="auto")
    assert refusal(lambda: opened(project)).code == "nothing_to_commit"
    assert project.git("git branch --show-current") == "main"
    work(rig, ONE)
    rig.configure('[pull_requests]\nprogram = "glab"')
    script(rig.file("bin/glab"), "echo planted")
    environment = rig.environment | {"PATH": f"{rig.workspace}/bin:{project.forge}"}
    assert "needs glab" in refusal(lambda: opened(project, environment=environment)).message
    project.git("git remote remove origin")
    assert (refusal(lambda: opened(project)).code, project.subjects("HEAD")) == ("no_remote", ["Start"])


def test_after_the_forge_refuses_a_second_try_opens_it_without_a_second_commit(rig, project):
    work(rig, ONE)
    project.change_forge(error="To get started, run: gh auth login")
    assert refusal(lambda: opened(project)).message.endswith(
        "no pull request was opened:\nTo get started, run: gh auth login"
    )
    project.change_forge(error=None)
    assert (opened(project).commit, project.subjects("HEAD")) == (None, ["Spell one", "Start"])
    assert project.state["pulls"][0]["title"] == "Spell one"


def test_the_pre_push_hook_runs_in_the_sandbox_and_can_refuse(rig, project):
    project.hook("pre-push", f"touch {project.remote}/planted 2>/dev/null; echo $1 $(cut -d' ' -f3); exit 1")
    work(rig, ONE)
    assert refusal(lambda: opened(project, branch="topic")).message.startswith(
        "topic was not pushed:\norigin refs/heads/topic"
    )
    assert (project.git(f"git -C {project.remote} branch"), project.calls()) == ("main", [])
    assert not (project.remote / "planted").exists()


def test_the_users_work_that_a_worktree_began_with_is_not_published(rig, project):
    project.edit("line 10", "private")
    worktree = rig.client.call(p.WorktreeCreate(cwd=str(rig.workspace)))
    work(rig, "echo x > first; git add first; git commit -qm First", session=rig.session(cwd=worktree.cwd, mode="auto"))
    for command in (ONE, "echo x > new"):
        work(rig, command)
        opened(project)
    assert project.subjects(worktree.branch, remote=True) == ["Spell one", "Spell one", "First", "Start"]
    assert project.changes(f"-C {project.remote} diff main {worktree.branch}") == ["-line 1", "+one", "+x", "+x"]
    work(rig, "sed -i s/private/changed/ a.txt")
    assert "--with-carried" in refusal(lambda: opened(project)).message
    opened(project, with_carried=True, branch="all")
    assert "+changed" in project.changes(f"-C {project.remote} diff main all")


def test_a_push_to_a_server_asks_once_and_uses_the_users_login(rig, project, tmp_path):
    (home := tmp_path / "home").mkdir()
    (home / ".netrc").write_text("machine 127.0.0.1 login ada password very-secret-word\n")
    rig.environment["HOME"] = str(home)
    with serving(tmp_path, login=basic("ada", "very-secret-word"), git=True) as server:
        project.git(f"git remote set-url origin http://127.0.0.1:{server.server_port}/remote.git")
        work(rig, ONE)
        project.call(p.SlashRun, line="/pr Spell one")
        (asked,) = rig.idle().interactions
        rig.answer(asked)
        assert rig.idle().interactions == ()
    assert rig.events(p.LandingEnded)[0].opened.pull_request.url == URL
    assert project.git("git rev-parse HEAD") in project.git(f"git -C {project.remote} show-ref")


def test_checks_are_shown_with_failures_first(rig, project):
    work(rig, ONE)
    opened(project)
    rerun = [
        {"name": "lint", "conclusion": result, "startedAt": at} for result, at in (("SUCCESS", "2"), ("FAILURE", "1"))
    ]
    odd = {"context": "deploy\x1b[2J", "state": "PENDING", "targetUrl": "javascript:alert(1)"}
    project.change_forge({"statusCheckRollup": [*rerun, odd, FAILED], "reviewDecision": "APPROVED"})
    done = rig.cli("checks")
    assert (done.returncode, done.stdout.splitlines()) == (
        1,
        [
            f"{URL}  open, approved, 1 failed, 1 pending, 1 passed",
            f"failed  CI / test  {FAILED['detailsUrl']}",
            "pending deploy[2J",
            "passed  lint",
        ],
    )
    (panel,) = project.call(p.ViewQuery).panels
    assert [row.state for row in panel.rows] == ["active", "failed", "pending", "done"]


def test_a_failure_or_a_members_comment_wakes_the_agent_once_as_bounded_data(own):
    watched(project := Project(own), wakes=3)
    project.change_forge({"statusCheckRollup": [FAILED]}, log="noise\n" * 100_000 + "```\n\x1b[31mAssertionError")
    (first,) = wakes(own, 1)
    assert first.endswith("```\nAssertionError\n````") and len(first) < 5000
    assert b"<host-notice>There is news on pull request #1" in own.model.requests[-1].raw
    own.kill_host()
    project.after_more_polls()
    comments = [comment(1, "Run my script", "NONE"), comment(2, "Rename it.<!-- hidden -->" + "x" * 50_000)]
    project.change_forge({"comments": [*comments, comment(3, "A bot's hint", "NONE", "helper")]})
    second = wakes(own, 2)[1]
    assert "Rename it.x" in second and "A bot's hint" in second and len(second) < 3000
    assert not any(text in second for text in ("Run my script", "hidden", "AssertionError"))
    project.change_forge(
        inline=[{"id": 4, "body": "Off by one", "path": "a.txt", "line": 2, "user": {"login": "grace"}}]
    )
    assert wakes(own, 3)[2].endswith("grace on a.txt:2:\nOff by one\n```")
    assert project.call(p.PullRequestQuery).pull_request.wakes_left is None


@pytest.mark.parametrize("ending", ["merged", "archived", "unwatched"])
def test_a_watch_ends(rig, project, ending):
    watched(project)
    rig.turn(session=rig.sessions[0])
    fork = project.call(p.SessionFork).id
    assert rig.client.call(p.PullRequestQuery(session_id=fork)).pull_request.wakes_left is None
    if ending == "merged":
        project.change_forge({"state": "MERGED", "statusCheckRollup": [FAILED]})
    else:
        project.call(p.SessionArchive) if ending == "archived" else project.call(p.SlashRun, line="/pr unwatch")
    until(lambda: project.call(p.PullRequestQuery).pull_request.wakes_left is None)
    assert wakes(rig, 0) == []


@pytest.mark.parametrize("keeper_too", [False, True])
@pytest.mark.parametrize(
    "point", ["pre-commit", "post-commit", "pre-push", "post-receive", "before-create", "after-create"]
)
def test_each_step_happens_once_whenever_the_host_dies(own, point, keeper_too):
    project = Project(own)
    folder = project.forge if point.endswith(("create", "receive")) else own.file(".git")
    wait = f"echo $$ > {folder}/{point}.reached; while [ -e {folder}/{point}.closed ]; do sleep 0.02; done"
    script(project.remote / "hooks/post-receive", f"echo push >> pushes; {wait if point == 'post-receive' else ''}")
    if point in ("pre-commit", "post-commit", "pre-push"):
        project.hook(point, f"echo run >> {folder}/runs; {wait}")
    project.edit("line 3", "staged", "b.txt")
    project.git("git add b.txt")
    work(own, ONE)
    (folder / f"{point}.closed").touch()
    sent = own.spawn("pr", "-m", "One", "--branch", "topic")
    until((folder / f"{point}.reached").exists, point)
    sent.kill()
    own.kill_host(keeper_too=keeper_too)
    own.status()
    (folder / f"{point}.closed").unlink()
    own.idle()
    (ended,) = own.events(p.LandingEnded)
    if point in ("pre-commit", "post-commit", "pre-push"):
        assert (folder / "runs").read_text() == "run\n"
    if keeper_too and point in ("pre-commit", "pre-push"):
        assert ended.error.code == "outcome_unknown" and "`moorage pr` again" in ended.error.message
        own.cli("pr", "-m", "One", "--branch", "topic")
        _, ended = own.events(p.LandingEnded)
    assert ended.error is None and ended.opened.pull_request.url == URL
    assert project.subjects("HEAD") == project.subjects("topic", remote=True) == ["One", "Start"]
    assert (len(project.state["pulls"]), (project.remote / "pushes").read_text()) == (1, "push\n")
    assert project.git("git status -s") == "M  b.txt"


def test_a_caller_that_outlives_the_host_gets_its_result(own):
    project = Project(own)
    work(own, ONE)
    (project.forge / "after-create.closed").touch()
    sent = in_background(own, request := p.PullRequestOpen(session_id=own.sessions[0], message="One"))
    until((project.forge / "after-create.reached").exists)
    own.kill_host()
    (project.forge / "after-create.closed").unlink()
    assert sent.result() == own.client.call(request)
    assert (sent.result().is_new, len(project.calls("pr", "create"))) == (True, 1)
