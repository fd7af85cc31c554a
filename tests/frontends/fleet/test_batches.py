import asyncio
import json
import os
import re
import signal
import threading

import pytest
from temporalio.client import Client

from moorage import protocol as p
from moorage.frontends.fleet.workflows import MAX_HISTORY_EVENTS
from moorage.testing import Call, Reply
from tests.features.engines.test_engines import Outsider
from tests.frontends.fleet.fleet import PRICE, commit, finish, git
from tests.rig import PATIENCE, bash, is_alive, steps, until

pytestmark = pytest.mark.e2e

DOLLAR = p.Usage(input=10_000)


def test_each_job_yields_a_patch_a_result_and_a_session_and_a_bad_one_fails_alone(fleet):
    commit(fleet.repo, notes="second\n")
    outside = fleet.folder / "outside"
    fleet.model.play(steps(bash("echo added >> notes; env > variables"), "Added."))
    fleet.write_jobs(
        {"id": "latest", "check": f"touch litter {outside}; grep added notes"},
        {"id": "old", "revision": fleet.base[:10], "check": "echo too old; exit 3"},
        {"id": "no-repo", "repo": str(fleet.folder / "missing")},
        {"id": "no-revision", "revision": "nowhere"},
        {"id": "no-model", "model": "nobody/nothing"},
        {"id": "too-high", "mode": "full"},
        {"id": "reader", "mode": "read-only"},
    )
    machine = fleet.worker(slots=3, mode=None)
    done = fleet.run()
    assert done.returncode == 1, done.stderr
    results = fleet.results()
    assert {job: (result["status"], (result["error"] or {}).get("code")) for job, result in results.items()} == {
        "latest": ("completed", None),
        "old": ("completed", None),
        "reader": ("completed", None),
        "no-repo": ("failed", "repository"),
        "no-revision": ("failed", "repository"),
        "no-model": ("failed", "invalid_config"),
        "too-high": ("failed", "mode"),
    }
    latest, patched = results["latest"], fleet.patched("latest")
    assert (latest["answer"], latest["mode"], latest["check"]["passed"]) == ("Added.", "auto", True)
    assert latest["usage"]["requests"] == 2 and latest["usage"]["cost"] > 0
    assert (patched / "notes").read_text() == "second\nadded\n"
    assert not (patched / "litter").exists() and not outside.exists()
    assert "TEMPORAL_" not in (patched / "variables").read_text()
    assert (fleet.patched("old") / "notes").read_text() == "first\nadded\n"
    assert (results["old"]["check"]["exitCode"], results["old"]["check"]["output"]) == (3, "too old\n")
    assert (fleet.out / "reader.patch").read_text() == ""
    assert "7 jobs: 3 completed, 4 failed. Checks: 1 passed, 1 failed." in done.stdout
    assert git(fleet.repo, "status", "--porcelain") == ""

    imported = machine.json("sessions", "import", fleet.out / "latest.session.jsonl")
    assert machine.events(p.AssistantMessage, imported["id"])[-1].text == "Added."
    until(lambda: not list((machine.root.path / "fleet/jobs").iterdir()), "the working copies to go")
    assert [session["id"] for session in machine.json("sessions", "list")] == [imported["id"]]


def test_a_batch_is_left_and_rejoined_and_running_it_again_redoes_only_what_is_unfinished(fleet):
    go = threading.Event()
    fleet.model.play(lambda request: Reply("Done.", stall=go if "slow" in request.prompts[0] else None))
    later = fleet.folder / "later"
    jobs = ["quick", "slow", {"id": "red", "check": "false"}, {"id": "early", "repo": str(later)}]
    fleet.write_jobs(*jobs)
    fleet.worker(slots=2)
    first = fleet.start()
    until(lambda: len(fleet.results()) == 3 and fleet.asked("slow"), "three results")
    first.send_signal(signal.SIGINT)
    left = finish(first)
    assert (left.returncode, "The batch goes on" in left.stderr) == (130, True)
    status = fleet.status()
    assert [status[key] for key in ("state", "jobs", "completed", "failed", "running")] == ["running", 4, 2, 1, 1]
    assert "\nslow " in fleet.desk.cli("fleet", "status", status["id"]).stdout

    second = fleet.start()
    assert second.stderr.readline() == f"Rejoining batch {status['id']}.\n"
    go.set()
    assert "4 jobs: 3 completed, 1 failed" in finish(second).stdout
    assert len(fleet.model.requests) == 3

    commit(later, notes="here now\n")
    newest = commit(fleet.repo, notes="second\n")
    fleet.write_jobs({"id": "quick", "prompt": "quick again"}, *jobs[1:])
    assert "2 jobs, 2 finished already" in fleet.run().stderr
    assert [len(fleet.asked(job)) for job in ("quick", "slow", "red", "early")] == [2, 1, 1, 1]
    assert (fleet.result("quick")["commit"], fleet.result("slow")["commit"]) == (newest, fleet.base)
    assert json.loads(fleet.run("--json").stdout)["checksFailed"] == 1
    assert len(fleet.model.requests) == 5
    assert "1 job, 3 finished already" in fleet.run("--retry-failed").stderr
    assert len(fleet.asked("red")) == 2


def test_a_cancelled_batch_keeps_its_work_and_goes_on_from_there(fleet):
    fleet.model.play(steps(bash("echo once >> notes"), bash(fleet.gate()), "Done."))
    fleet.write_jobs("a", "b", "c")
    fleet.worker()
    run = fleet.start("--lease", "20")  # a worker hears of a cancel within a tenth of it
    (command,) = fleet.at_gate(1)
    assert "is cancelled" in fleet.desk.cli("fleet", "cancel").stdout
    done = finish(run)
    assert (done.returncode, "3 jobs: 1 cancelled, 2 not started" in done.stdout) == (130, True)
    assert not is_alive(command) and fleet.status()["state"] == "cancelled"
    (stopped,) = fleet.results()
    assert "+once" in (fleet.out / f"{stopped}.patch").read_text()

    fleet.open_gate()
    assert fleet.run().returncode == 0
    assert [(fleet.patched(job) / "notes").read_text() for job in "abc"] == ["first\nonce\n"] * 3
    assert fleet.result(stopped)["usage"]["requests"] == 3


def test_a_batch_that_no_worker_serves_can_be_seen_and_cancelled(fleet):
    fleet.write_jobs("a")
    run = fleet.start()
    batch = run.stderr.readline().split()[1].rstrip(":")
    assert fleet.run("--detach").stdout == f"{batch}\n"
    assert fleet.run("--max-cost", "1").returncode == 2
    until(lambda: [row for row in fleet.desk.json("fleet", "status") if row["id"] == batch and row["waiting"] == 1])
    assert "is cancelled" in fleet.desk.cli("fleet", "cancel", batch).stdout
    done = finish(run)
    assert (done.returncode, "Waiting for a free worker" in done.stderr) == (130, True)
    assert fleet.desk.cli("fleet", "status", "no-such-batch").returncode == 2


def test_a_result_never_replaces_a_file_that_was_in_the_folder(fleet):
    fleet.out.mkdir()
    (fleet.out / "package.json").write_text("{}")
    fleet.write_jobs("package")
    done = fleet.run()
    assert (done.returncode, "package.json" in done.stderr) == (2, True)

    fleet.write_jobs("a")
    fleet.desk.cli("fleet", "cancel", fleet.run("--detach").stdout.strip())
    fleet.write_jobs("a", "package")
    done = fleet.run("--detach")
    assert (done.returncode, "package.json" in done.stderr) == (2, True)


def test_a_job_lasts_until_its_children_have_ended_and_pays_for_them(fleet):
    load, spawn = Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Help."})

    def script(request):
        calls = [bash(f"{fleet.gate()}; echo helped >> notes")] if request.prompts[0] == "Help." else [load, spawn]
        if "Helped." in request.prompts[-1]:
            return Reply(usage=DOLLAR, text="All done.")
        if len(request.results) == 2:
            fleet.open_gate()
        last = "Helped." if request.prompts[0] == "Help." else "Waiting."
        return Reply("" if calls[len(request.results) :] else last, calls[len(request.results) :][:1], usage=DOLLAR)

    fleet.model.play(script)
    fleet.write_jobs({"id": "a", "check": "grep helped notes"})
    fleet.worker()
    assert fleet.run().returncode == 0
    assert (fleet.result("a")["answer"], fleet.result("a")["usage"]["cost"]) == ("All done.", len(fleet.model.requests))


def test_a_jobs_background_commands_end_before_its_check(fleet):
    wait = bash(f"until [ -s {fleet.folder}/started ]; do sleep 0.1; done")
    fleet.model.play(steps(bash(fleet.gate(), run_in_background=True), wait, "Done."))
    fleet.write_jobs({"id": "a", "check": f"! kill -0 $(cat {fleet.folder}/started)"})
    fleet.worker()
    assert fleet.run().returncode == 0
    assert (len(fleet.model.requests), fleet.result("a")["attempts"]) == (3, 1)


def test_a_job_runs_on_an_outside_engine_and_goes_on_after_a_cancel(fleet):
    machine = fleet.machine()
    engine = Outsider(machine)
    engine.play([["run", "echo once >> notes"], ["await_cancel"]], [["say", "Done."]])
    fleet.write_jobs({"id": "a", "engine": "other", "check": "grep once notes"})
    fleet.worker(on=machine)
    run = fleet.start("--lease", "10")
    until(lambda: any("once" in path.read_text() for path in machine.root.path.glob("fleet/jobs/*/workspace/notes")))
    fleet.desk.cli("fleet", "cancel", fleet.out)
    assert (finish(run).returncode, fleet.run().returncode) == (130, 0)
    assert (fleet.result("a")["answer"], (fleet.patched("a") / "notes").read_text()) == ("Done.", "first\nonce\n")


def test_the_ceiling_stops_the_batch_and_a_higher_one_lets_it_go_on(fleet):
    step = Reply(calls=[bash("echo once >> notes")], usage=DOLLAR)
    fleet.model.play(steps(step, Reply("Done.", usage=DOLLAR)))
    fleet.write_jobs(*"abcde")
    fleet.worker()
    done = fleet.run("--max-cost", "5")
    assert (done.returncode, "The ceiling of $5.00 is reached" in done.stderr) == (4, True)
    assert "5 jobs: 2 completed, 1 cancelled, 2 not started. Cost: $5.00." in done.stdout
    assert fleet.run("--max-cost", "5").returncode == 4
    assert len(fleet.model.requests) == 5

    done = fleet.run("--max-cost", "10")
    assert (done.returncode, "5 jobs: 5 completed. Cost: $10.00." in done.stdout) == (0, True)


def test_the_ceiling_stops_jobs_that_spend_together_and_a_budget_stops_only_its_own(fleet):
    def spend_on(*commands):
        fleet.model.play(steps(*(Reply(calls=[bash(command)], usage=DOLLAR) for command in commands)))

    spend_on("echo 1", "echo 2", "echo 3")
    fleet.worker(slots=3)
    fleet.write_jobs({"id": "frugal", "budget": 2}, {"id": "brief", "max_steps": 3})
    assert fleet.run().returncode == 1
    ends = {job: (result["error"]["code"], result["usage"]["cost"]) for job, result in fleet.results().items()}
    assert ends == {"frugal": ("max_cost", 2), "brief": ("max_steps", 3)}

    spend_on("echo 1", "echo 2", fleet.gate())  # so none ends by itself, or reaches the ceiling alone
    fleet.write_jobs(*"abc")
    assert fleet.run("--max-cost", "9").returncode == 4
    assert [(fleet.result(job)["status"], fleet.result(job)["usage"]["cost"]) for job in "abc"] == [
        ("cancelled", 3)
    ] * 3


def test_histories_stay_short_and_hold_nothing_of_the_jobs(fleet):
    fleet.model.play(steps(bash("echo private-output"), "A private-answer."))
    refused = [{"id": f"private-{number}", "mode": "full"} for number in range(70)]
    fleet.write_jobs({"id": "private-id", "prompt": "private-prompt", "check": "echo private-check"}, *refused)
    machine = fleet.machine()
    machine.environment["PRIVATE_KEY"] = "private-key"
    machine.configure(f'api_key_env = "PRIVATE_KEY"\n{PRICE}')
    fleet.worker(on=machine, mode="auto", slots=2)
    finish(fleet.start("--parallel", "2", "--max-cost", "5"))
    assert len(fleet.published()) == len(fleet.results()) == 71
    assert fleet.result("private-id")["check"]["passed"]

    async def histories():
        temporal = await Client.connect(fleet.server.address)
        runs = [run async for run in temporal.list_workflows(f"TaskQueue = '{fleet.queue}'")]
        handles = [temporal.get_workflow_handle(run.id, run_id=run.run_id) for run in runs]
        return [await handle.fetch_history() for handle in handles]

    found = asyncio.run(histories())
    assert [history.workflow_id for history in found].count(fleet.status()["id"]) > 1
    assert max(len(history.events) for history in found) < MAX_HISTORY_EVENTS + 100
    stored = b"".join(event.SerializeToString() for history in found for event in history.events)
    assert b"completed" in stored and b"private" not in stored


def test_a_store_is_any_fsspec_url_and_a_worker_with_the_wrong_one_gives_the_job_back(fleet):
    fleet.model.play(steps(Call("Write", {"path": "new", "content": "text"}), "Done."))
    fleet.write_jobs("a")
    url = f"dir://inner::file://{fleet.folder}/remote"
    astray = fleet.worker("--store", fleet.folder / "elsewhere")
    run = fleet.start("--store", url)
    astray.has_logged("Every machine needs the same --store")
    fleet.worker("--store", url)
    assert finish(run).returncode == 0
    assert (fleet.patched("a") / "new").read_text() == "text"
    assert list(fleet.folder.glob("remote/inner/*/ledger/0.json")) and not (fleet.folder / "elsewhere").exists()


def test_a_terminal_shows_a_bar_with_counts_cost_and_time_left(fleet):
    go = threading.Event()
    fleet.model.play([Reply("Done.", usage=DOLLAR), Reply("Done.", stall=go)])
    fleet.write_jobs("a", "b")
    fleet.worker()
    screen, terminal = os.openpty()
    run = fleet.desk.spawn(*fleet.words(), stderr=terminal, env=fleet.desk.environment | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    while not re.search(r"━.*1/2 done, 1 running, 0 failed, \$1\.00, [\d.]+ s left", shown.decode(errors="ignore")):
        shown += os.read(screen, 4096)
    go.set()
    assert run.wait(PATIENCE) == 0
    os.close(screen)
