import signal
import threading

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.frontends.fleet.fleet import commit, finish
from tests.rig import PATIENCE, bash, is_alive, steps, until

pytestmark = pytest.mark.e2e

LEASE = ("--lease", "5")


def test_three_workers_lose_a_worker_a_machine_and_the_server_and_each_job_has_one_result(fleet):
    fleet.model.play(steps(bash("echo before >> notes"), bash(fleet.gate()), bash("echo after >> notes"), "Done."))
    jobs = [f"job{number}" for number in range(9)]
    fleet.write_jobs(*({"id": job, "check": "grep after notes"} for job in jobs))
    first, second, third = (fleet.worker(slots=2) for _ in range(3))
    run = fleet.start(*LEASE)
    fleet.at_gate(6)
    first.kill_worker()
    second.lose()
    fleet.server.kill()
    for machine in (first, third):  # a lease that ended after the gate opened could cut the next command off
        ends = [machine.wait(session.id).error.code for session in machine.client.call(p.SessionList()).sessions]
        assert ends == ["lease_expired"] * 2
    fleet.server.start()
    fleet.worker(on=first, slots=2)
    fleet.open_gate()
    done = finish(run)
    assert done.returncode == 0, done.stderr
    assert fleet.published() == sorted(fleet.results()) == jobs
    assert [(fleet.patched(job) / "notes").read_text() for job in jobs] == ["first\nbefore\nafter\n"] * 9
    assert sum(result["attempts"] > 1 for result in fleet.results().values()) >= 2


def test_a_command_runs_on_while_the_server_the_host_and_the_worker_restart_within_the_lease(fleet):
    fleet.model.play(steps(bash(f"{fleet.gate()}; echo once >> notes; echo real output"), "Done."))
    fleet.write_jobs("a")
    machine = fleet.worker()
    run = fleet.start()
    fleet.at_gate(1)
    fleet.server.kill()
    fleet.server.start()
    machine.kill_host()
    machine.kill_worker()
    fleet.worker(on=machine).has_logged("taken up")
    fleet.open_gate()
    assert finish(run).returncode == 0
    assert (fleet.result("a")["attempts"], len(fleet.at_gate(1)), len(fleet.model.requests)) == (1, 1, 2)
    assert "real output" in fleet.model.requests[1].results[0]


def test_the_host_stops_a_dead_workers_job_and_a_retry_on_that_machine_reattaches(fleet):
    commit(fleet.repo, **{".gitignore": "build\n"})
    fleet.model.play(steps(bash(f"echo built > build; {fleet.gate()}"), bash("cat build >> notes"), "Done."))
    fleet.write_jobs("a")
    machine = fleet.worker()
    run = fleet.start(*LEASE)
    (command,) = fleet.at_gate(1)
    machine.kill_worker()
    (session,) = machine.client.call(p.SessionList()).sessions
    assert machine.wait(session.id).error.code == "lease_expired" and not is_alive(command)
    until(lambda: fleet.status()["running"] == 0, "Temporal to give the attempt up")
    fleet.worker(on=machine)
    assert finish(run).returncode == 0
    assert (fleet.result("a")["attempts"], len(fleet.at_gate(1))) == (2, 1)
    assert (fleet.patched("a") / "notes").read_text() == "first\nbuilt\n"


def test_another_machine_goes_on_from_the_last_checkpoint_after_the_host_has_stopped_the_job(fleet):
    alive_at_takeover = []

    def script(request):
        if len(request.results) == 2:
            alive_at_takeover.append(is_alive(command))
        return steps(bash("echo saved >> notes; printf '\\0\\1' > binary"), bash(fleet.gate()), "Done.")(request)

    fleet.model.play(script)
    fleet.write_jobs("a")
    frozen = fleet.worker()
    run = fleet.start(*LEASE)
    (command,) = fleet.at_gate(1)
    until(lambda: any("+saved" in patch for patch in fleet.checkpoints()), "a checkpoint")
    other = fleet.worker()
    other.has_logged("is ready")
    frozen.worker.send_signal(signal.SIGSTOP)
    assert finish(run).returncode == 0
    assert alive_at_takeover == [False]
    assert fleet.result("a")["worker"].startswith(f"{other.worker.pid}@")
    assert "outcome is unknown" in fleet.model.requests[-1].results[1]
    patched = fleet.patched("a")
    assert ((patched / "notes").read_text(), (patched / "binary").read_bytes()) == ("first\nsaved\n", b"\0\1")


def test_an_attempt_that_was_replaced_cannot_publish(fleet):
    stale, fresh = threading.Event(), threading.Event()
    fleet.model.play([Reply("Stale.", stall=stale), Reply("Fresh.", stall=fresh)])
    fleet.write_jobs("a")
    frozen = fleet.worker()
    run = fleet.start(*LEASE)
    fleet.model.wait_for_request(1)
    frozen.worker.send_signal(signal.SIGSTOP)
    stale.set()
    assert frozen.wait(frozen.client.call(p.SessionList()).sessions[0].id).answer == "Stale."
    fleet.worker()
    fleet.model.wait_for_request(2)
    frozen.worker.send_signal(signal.SIGCONT)
    frozen.has_logged("nothing is published")
    fresh.set()
    assert finish(run).returncode == 0
    assert (fleet.result("a")["answer"], fleet.published()) == ("Fresh.", ["a"])


def test_sigterm_lets_the_running_job_finish_and_a_second_hands_it_over(fleet):
    fleet.model.play(steps(bash("echo once >> notes"), bash(fleet.gate()), "Done."))
    fleet.write_jobs("a", "b", "c")
    patient, hurried = fleet.worker(), fleet.worker()
    run = fleet.start("--lease", "1h")
    fleet.at_gate(2)
    for machine in (patient, hurried):
        machine.worker.terminate()
        machine.has_logged("Draining")
    hurried.worker.terminate()
    assert hurried.worker.wait(PATIENCE) == 0
    fleet.open_gate()
    assert patient.worker.wait(PATIENCE) == 0
    assert (len(fleet.published()), len(fleet.at_gate(2))) == (1, 2)

    fleet.worker()
    assert finish(run).returncode == 0
    assert [(fleet.patched(job) / "notes").read_text() for job in "abc"] == ["first\nonce\n"] * 3
    assert len(fleet.model.requests) == 9


def hand_over_after_one_step(fleet):
    once = Reply(calls=[bash(f"echo once | tee -a notes {fleet.folder}/effects")], usage=p.Usage(input=10_000))
    fleet.model.play(steps(once, bash(fleet.gate()), "Done."))
    fleet.write_jobs("a")
    machine = fleet.worker("--drain", "0.1")
    run = fleet.start()
    fleet.at_gate(1)
    machine.worker.terminate()
    assert machine.worker.wait(PATIENCE) == 0
    fleet.open_gate()
    return run


def goes_on_without_repeating_it(fleet):
    fleet.worker()
    done = fleet.run()
    assert done.returncode == 0, done.stderr
    assert (fleet.folder / "effects").read_text() == "once\n"
    assert (fleet.patched("a") / "notes").read_text() == "first\nonce\n"
    return done


def test_a_job_that_is_cancelled_between_two_attempts_keeps_its_work_and_its_cost(fleet):
    run = hand_over_after_one_step(fleet)
    fleet.desk.cli("fleet", "cancel", fleet.out)
    assert "1 job: 1 cancelled. Cost: $1." in finish(run).stdout
    goes_on_without_repeating_it(fleet)


def test_a_job_keeps_its_work_when_the_next_machine_cannot_take_it_up(fleet):
    run = hand_over_after_one_step(fleet)
    away = fleet.repo.rename(fleet.folder / "away")
    cut_off = fleet.worker()
    assert (finish(run).returncode, fleet.result("a")["error"]["code"]) == (1, "repository")
    cut_off.worker.terminate()
    away.rename(fleet.repo)
    assert cut_off.worker.wait(PATIENCE) == 0
    goes_on_without_repeating_it(fleet)


def test_a_job_keeps_its_work_when_temporal_loses_its_state(fleet):
    run = hand_over_after_one_step(fleet)
    fleet.server.kill()
    fleet.server.forget()
    fleet.server.start()
    assert "no longer knows batch" in finish(run).stderr
    assert "cancel it there" in goes_on_without_repeating_it(fleet).stderr


def test_a_worker_whose_key_is_refused_does_not_use_the_batch_up(fleet):
    fleet.model.play(lambda _: Reply("Invalid API key", status=401))
    fleet.write_jobs(*"abc")
    broken = fleet.worker()
    run = fleet.start()
    broken.has_logged("This slot rests")
    broken.worker.terminate()
    assert broken.worker.wait(PATIENCE) == 0
    fleet.model.play(steps("Done."))
    fleet.worker()
    assert "3 jobs: 2 completed, 1 failed" in finish(run).stdout
