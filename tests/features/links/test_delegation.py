import os
import threading
from pathlib import Path

import apsw
import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.links.machines import AGENTS, clone_on_both, git
from tests.rig import bash, gated, is_alive, refusal, steps, until

pytestmark = pytest.mark.e2e

WAIT = Call("agent_wait")


def spawn(**arguments):
    return Call("agent_spawn", {"prompt": "Build.", "name": "builder", "machine": "box", **arguments})


def test_a_child_works_on_a_copy_with_unpushed_and_uncommitted_changes_and_its_patch_applies(pair):
    laptop, clone = pair.laptop, clone_on_both(pair)
    pair.link("auto")
    laptop.configure('[permissions]\ndeny = ["Read(private.txt)"]')
    laptop.file("b.txt", "unpushed\n")
    git(laptop.workspace, "add", "b.txt")
    git(laptop.workspace, "commit", "-m", "Second")
    laptop.file("old.txt").unlink()
    for name, content in {"a.txt": "one\ntwo\n", "big é": os.urandom(5 << 20), "x.log": "", "private.txt": ""}.items():
        laptop.file(name, content)
    status = git(laptop.workspace, "status", "--short")
    work = bash("ls; git status --short; git log -1 --format=%s; echo three >> a.txt; printf '\\0\\1' > new.bin")
    pair.box.model.play(steps(work, "Built."))

    def parent(request):
        if len(request.results) == 3:
            assert git(laptop.workspace, "status", "--short") == status
            return Reply(calls=[bash(request.results[2].splitlines()[0].rpartition(": ")[2])])
        return steps(AGENTS, spawn(), WAIT, None, "Over.")(request)

    assert laptop.turn(parent, mode="auto").answer == "Over."
    seen = pair.box.model.requests[-1].results[0]
    assert seen.startswith('a.txt\nb.txt\nbig é\n M a.txt\n D old.txt\n?? "big \\303\\251"\nSecond'), seen
    assert (laptop.file("a.txt").read_text(), laptop.file("new.bin").read_bytes()) == ("one\ntwo\nthree\n", b"\0\1")
    assert (git(clone, "status", "--short"), (clone / "a.txt").read_text()) == ("", "one\n")
    (agent,) = laptop.snapshot().agents
    assert (agent.machine, agent.status, agent.result) == ("box", "completed", "Built.") and agent.tokens


def test_run_may_leave_changes_behind_and_each_turn_gives_its_own_patch(pair):
    laptop, clone = pair.laptop, clone_on_both(pair)
    pair.link("auto")
    laptop.file("a.txt", "uncommitted\n")
    pair.box.model.play([Reply(calls=[bash("cp a.txt first")]), "One.", Reply(calls=[bash("echo 2 > second")]), "Two."])
    for words in (["--on", "box", "--committed", "--cwd", clone], ["-c"]):
        git(laptop.workspace, "apply", laptop.cli("run", *words, "Go.").stderr.split("git apply ")[1].split()[0])
    assert [laptop.file(name).read_text() for name in ("first", "second")] == ["one\n", "2\n"]


def test_a_parent_gets_the_patch_of_each_of_its_childs_turns_once(pair):
    laptop, hold = pair.laptop, threading.Event()
    clone_on_both(pair)
    pair.link("auto")
    one, two, three = (Reply(calls=[bash(f"echo {number} >> count")]) for number in (1, 2, 3))
    pair.box.model.play([one, Reply("One.", stall=hold), two, "Two.", three, "Three."])
    more = Call("agent_send", {"agent": "builder", "message": "Again."})
    laptop.start(steps(AGENTS, spawn(), WAIT, more, WAIT, "Over."))
    pair.box.model.wait_for_request(2)
    laptop.client.call(p.MessageSend(session_id=laptop.snapshot().agents[0].id, text="More."))
    hold.set()
    laptop.idle()
    for report in laptop.model.requests[-1].results[2::2]:
        git(laptop.workspace, "apply", *report.splitlines()[0].partition("git apply ")[2].split())
    assert laptop.file("count").read_text() == "1\n2\n3\n"


def test_a_copy_that_nobody_has_used_for_a_week_becomes_a_branch(pair):
    laptop, box, clone = pair.laptop, pair.box, clone_on_both(pair)
    pair.link("auto")

    def work_on_a_new_copy():
        pair.start_there(steps(bash("echo made > new"), "Built."), path=None)
        assert laptop.wait().answer == "Built."
        return pair.there(), Path(box.snapshot(pair.there()).session.cwd)

    (idle, idle_copy), (forked, forked_copy) = work_on_a_new_copy(), work_on_a_new_copy()
    box.client.call(p.SessionFork(session_id=forked))
    db = apsw.Connection(str(box.root.database))
    db.set_busy_timeout(10_000)
    db.execute("UPDATE sessions SET updated_at = 0 WHERE id IN (?, ?)", (idle, forked))
    db.close()
    for copy in (idle_copy, forked_copy):
        os.utime(copy.parent, (0, 0))
    work_on_a_new_copy()
    until(lambda: not idle_copy.parent.exists(), "the copy to go")
    branch = f"moorage/{idle_copy.parent.name}"
    assert git(clone, "show", f"{branch}:new") == "made\n"
    assert branch in laptop.turn(session=laptop.sessions[0]).error.message
    assert laptop.turn(session=laptop.sessions[1]).status == "completed" and forked_copy.exists()


def test_work_starts_in_a_folder_that_git_does_not_carry_and_a_lost_patch_is_reported(pair):
    laptop = pair.laptop
    clone_on_both(pair)
    pair.link()
    laptop.file("empty").mkdir()
    pair.box.model.play(steps(bash("pwd; rm ../.git"), "Built."))
    laptop.turn(steps(AGENTS, spawn(), WAIT, "Over."), session=laptop.session(cwd=str(laptop.file("empty"))))
    assert pair.box.model.requests[-1].results[0].strip().endswith("/empty")
    assert "Built.\n\nNo patch came back" in laptop.model.requests[-1].results[2]


def test_run_does_not_guess_at_a_blank_machine_or_a_folder_that_counts_from_here(pair):
    pair.link()
    for words, cause in ((["--on", ""], "needs a machine"), (["--on", "box", "--cwd", "."], "no folder on box")):
        done = pair.laptop.cli("run", *words, "Go.")
        assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_project_that_the_machine_lacks_fails_with_what_to_do(pair):
    git(clone_on_both(pair), "remote", "remove", "origin")
    pair.link("auto")
    pair.start_there(["Done."], path=None)
    assert "or a clone of example.com/team/app. Clone it there" in pair.laptop.wait().error.message


def test_a_childs_approvals_and_questions_reach_the_user_here_within_the_links_access(pair):
    laptop, box = pair.laptop, pair.box
    pair.link("ask")
    outside = Call("Write", {"path": "/var/tmp/moorage-fence/m", "content": ""})
    question = Call("AskUserQuestion", {"questions": [{"question": "Which?"}]})
    box.model.play(steps(bash("touch made"), outside, question, "Built."))
    tools = ["Bash", "Write", "AskUserQuestion"]
    laptop.start(steps(AGENTS, spawn(path=str(box.workspace), tools=tools), WAIT, "Over."))
    asked = laptop.asked()
    assert (asked.agent, asked.detail, asked.rules) == ("builder", "touch made", ()) and "On box." in asked.reason
    laptop.answer(asked)
    asked = laptop.asked()
    assert refusal(lambda: laptop.answer(asked)).code == "forbidden"
    laptop.answer(asked, False, message="Not there.")
    laptop.answer(laptop.asked(), answers=("This.",))
    assert laptop.wait().answer == "Over." and box.file("made").exists()
    results = box.model.requests[-1].results
    assert "Not there." in results[1] and "This." in results[2]


def test_an_approval_that_is_given_there_closes_here_and_a_change_of_mode_goes_there(pair):
    laptop, box = pair.laptop, pair.box
    pair.link()
    pair.start_there(steps(bash("touch one"), bash("touch two"), "Done."), "ask")
    laptop.asked()
    box.answer(box.snapshot(pair.there()).interactions[0])
    laptop.once(lambda now: [asked.detail for asked in now.interactions] == ["touch two"])
    laptop.client.call(p.SessionConfigure(session_id=laptop.sessions[-1], mode="auto"))
    assert laptop.once(lambda now: now.session.status == "idle").turn.answer == "Done." and box.file("two").exists()


def test_a_steer_and_the_limits_go_along_and_what_needs_a_local_model_is_refused(pair):
    laptop, hold = pair.laptop, threading.Event()
    pair.link()
    pair.start_there([Reply("Hm.", stall=hold), "Steered."])
    pair.box.model.wait_for_request(1)
    laptop.send("Go left.", steer=True)
    pair.box.next_event(p.MessageQueued, pair.there())
    hold.set()
    assert laptop.wait().answer == "Steered."
    pair.box.model.play(lambda request: Reply(calls=[bash("true")]))
    session = laptop.sessions[-1]
    assert laptop.turn(session=session, limits=p.Limits(max_steps=2)).error.code == "max_steps"
    for refused in (
        p.SessionCompact(session_id=session),
        p.GoalSet(session_id=session, condition="Done"),
        p.SessionConfigure(session_id=session, model="a/b"),
    ):
        assert "runs on box" in refusal(lambda it=refused: laptop.client.call(it)).message
    assert "is a copy" in laptop.turn(session=laptop.client.call(p.SessionFork(session_id=session)).id).error.message


def test_work_is_done_once_though_every_other_reply_is_lost(pair, stand_in):
    relay = stand_in()
    clone_on_both(pair)
    pair.link("auto", at=relay.url)
    before = len(pair.sessions_on_box())
    relay.loses_reply = lambda number: number % 2
    pair.box.model.play(steps(bash("echo ran >> count"), "Built."))
    pair.laptop.turn(steps(AGENTS, spawn(), WAIT, "Over."))
    (agent,) = pair.laptop.snapshot().agents
    git(pair.laptop.workspace, "apply", *agent.patches)
    assert (pair.laptop.file("count").read_text(), len(pair.sessions_on_box())) == ("ran\n", before + 1)
    assert [len(pair.laptop.events(kind, agent.id)) for kind in (p.ToolFinished, p.AssistantMessage)] == [1, 2]


def test_a_stop_reaches_the_child_and_background_commands_end_with_the_work(pair):
    laptop, box = pair.laptop, pair.box
    pair.link()
    box.model.play(steps(bash(gated()), "Built."))
    laptop.start(steps(AGENTS, spawn(path=str(box.workspace)), WAIT, "Over."))
    pid = box.started()
    laptop.stop()
    until(lambda: not is_alive(pid), "the command to end")
    assert laptop.idle().agents[0].status == "cancelled"
    box.file("started").unlink()
    hold = threading.Event()
    pair.start_there(steps(bash(gated(), run_in_background=True), Reply("Begun.", stall=hold)))
    pid = box.started()
    hold.set()
    assert laptop.wait().status == "completed"
    until(lambda: not is_alive(pid), "the background command to end")
