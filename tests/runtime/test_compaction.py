import threading
from itertools import pairwise

import pytest

from benchmarks.long_session import long_session
from moorage import protocol as p
from moorage.providers.formats import FORMATS
from moorage.testing import Reply
from tests.rig import bash, gated, refusal, steps

pytestmark = pytest.mark.e2e


def window(rig, tokens, **options):
    rig.configure(f"[connections.scripted.models.model]\ncontext_window = {tokens}", **options)


def within(tokens, script):
    """A provider that really has this window."""
    return lambda request: Reply("prompt is too long", status=400) if len(request.raw) > 4 * tokens else script(request)


def methods(rig):
    return [event.method for event in rig.events(p.HistoryCompacted)]


def chat(rig, turns, size=2800):
    session = rig.session()
    return [rig.turn(text=f"<{n}>".ljust(size, "x"), session=session).status for n in range(turns)]


@pytest.mark.parametrize("api", FORMATS)
def test_five_long_turns_fit_a_tiny_window_by_a_separate_call_that_does_not_stream(rig, api):
    window(rig, 3400, api=api)
    rig.model.play(within(3400, lambda _: "Yes."), side=within(3400, lambda _: "THE NOTES"))
    assert chat(rig, 5) == ["completed"] * 5
    assert {end.status for end in rig.events(p.ModelFinished)} == {"ok"}
    summary = next(request for request in rig.model.requests if not request.is_main)
    assert summary.tools == [] and "<0>" in summary.prompts[0]
    assert "THE NOTES" in rig.model.requests[-1].prompts[0] and len(rig.model.requests[-1].prompts[-1]) == 2800
    assert [len(message.text) for message in rig.events(p.UserMessage)] == [2800] * 5


def test_where_the_fixed_part_crowds_the_window_it_warns_once_and_lets_the_provider_decide(rig):
    window(rig, 1000)
    rig.model.play(lambda _: "Yes.")
    assert chat(rig, 4) == ["completed"] * 4
    assert len(rig.events(p.HostWarning)) == 1
    assert len(rig.model.requests[-1].prompts) == 2


def test_the_provider_s_count_decides_when_it_is_larger_than_ours(rig):
    window(rig, 100_000)
    rig.model.play([Reply("One.", usage=p.Usage(input=1000, cache_read=94_000)), "Two."], side=["THE NOTES"])
    chat(rig, 2, size=20)
    assert methods(rig) == ["summary"]
    assert "THE NOTES" in rig.model.requests[-1].prompts[0]


def test_old_tool_output_is_hidden_first_in_rare_batches_and_requests_extend_between_them(rig):
    window(rig, 32_000)
    replies = (Reply(calls=[bash(f"seq {n} {n + 1000}")]) for n in range(49))
    rig.turn(within(32_000, lambda _: next(replies, "Done.")))
    assert methods(rig) == ["hide"] * 4
    assert sum(not b.raw.startswith(a.raw[:-2]) for a, b in pairwise(rig.model.requests)) == 4
    results = rig.model.requests[-1].results
    assert len(results) == 49 and "hidden" in results[0] and results[-1].endswith("1048\n")


def test_in_mid_task_the_job_is_carried_over_and_signatures_for_the_old_history_are_not(rig):
    window(rig, 8000, api="anthropic")
    made = iter(range(40))

    def script(_):
        n = next(made)
        return Reply("word " * 300, [bash(f"echo {n}")] * (n < 39), reasoning="Hm.")

    rig.model.play(within(8000, script), side=lambda _: "Notes that forget the job.")
    assert rig.turn(text="Rename Foo to Bar.").status == "completed"
    assert methods(rig).count("summary") >= 2
    assert "Rename Foo to Bar." in rig.model.requests[-1].prompts[0]
    assert all(b"signature" not in b.raw for a, b in pairwise(rig.model.requests) if not a.is_main)


@pytest.mark.parametrize(
    ("summary", "method"),
    [
        (Reply(""), "trim"),
        (Reply("I'm sorry, I can't help with that."), "trim"),
        (Reply("No.", status=400), "trim"),
        (Reply("maximum context length exceeded", status=400), "trim"),
        (Reply(status=500, headers={"Retry-After": "0"}), "trim"),
        (Reply("endless " * 50_000), "summary"),
    ],
    ids=["empty", "refusal", "refused", "overflows", "fails", "too long"],
)
def test_whatever_becomes_of_the_summary_the_request_shrinks_and_the_turn_goes_on(rig, summary, method):
    window(rig, 6000)
    rig.model.play(within(6000, lambda _: "Yes."), side=lambda _: summary)
    assert chat(rig, 8) == ["completed"] * 8
    assert set(methods(rig)) == {method}
    assert all(event.size_after < event.size_before * 0.75 for event in rig.events(p.HistoryCompacted))


def test_one_result_larger_than_the_window_is_cut(rig):
    window(rig, 4000)
    script = within(4000, lambda request: "Done." if request.results else Reply(calls=[bash("seq 6000")]))
    assert rig.turn(script).answer == "Done."
    assert rig.model.requests[-1].results[0].endswith("6000\n")


def test_with_no_known_window_an_overflow_compacts_and_retries_once(rig):
    rig.model.play(within(6000, lambda _: "Yes."))
    assert chat(rig, 8) == ["completed"] * 8
    assert [end.error.code for end in rig.events(p.ModelFinished) if end.error] == ["context_overflow"]
    assert methods(rig) == ["summary"]


def test_what_cannot_fit_is_named_and_does_not_spoil_the_session(rig):
    rig.model.play(within(6000, lambda _: "Yes."), side=within(6000, lambda _: "Notes."))
    assert "are your messages" in rig.turn(text="x" * 100_000).error.message
    assert len(rig.model.requests) == 2
    assert rig.turn(session=rig.sessions[-1]).answer == "Yes."
    assert "are the tool descriptions" in rig.turn(within(100, lambda _: "Yes.")).error.message


def test_compaction_on_request_survives_a_crash_and_can_be_stopped(own):
    own.model.play(lambda _: "Yes.", side=[Reply(stall=threading.Event())] * 2 + ["THE NOTES"])
    assert refusal(lambda: own.client.call(p.SessionCompact(session_id=own.session()))).code == "invalid_request"
    chat(own, 3)
    own.client.call(p.SessionCompact(session_id=own.sessions[-1]))
    stalled = own.model.wait_for_request(4)
    assert own.stop().status == "cancelled" and stalled.hung_up.wait(30)
    client = own.spawn("sessions", "compact")
    own.model.wait_for_request(5)
    own.kill_host()
    assert "summarised it" in client.communicate()[1]
    own.turn(text="Next.", session=own.sessions[-1])
    assert "THE NOTES" in own.model.requests[-1].prompts[0] and own.model.requests[-1].prompts[1:] == ["Next."]


def test_a_long_session_completes_in_a_small_window_and_takes_linear_space(tmp_path):
    halves, content = long_session(tmp_path, steps=300, window=6000)
    assert halves[1] < 1.2 * halves[0]
    assert sum(halves) < 10 * content


def test_a_rejected_key_during_the_summary_fails_the_turn_and_loses_no_history(rig):
    window(rig, 6000)
    rig.model.play(lambda _: "Yes.", side=lambda _: Reply(status=401))
    assert chat(rig, 6)[-1] == "failed"
    assert methods(rig) == []


def test_an_outage_during_the_summary_is_waited_out_and_loses_no_history(rig):
    window(rig, 6000)
    outage = iter([Reply(status=status, headers={"Retry-After": "0"}) for status in (503, 429, 529, 503, 503, 503)])
    rig.model.play(lambda _: "Yes.", side=lambda _: next(outage, "A summary."))
    assert chat(rig, 6)[-1] == "completed"
    assert set(methods(rig)) == {"summary"}


def test_a_steer_does_not_make_a_fresh_result_old(rig):
    window(rig, 8000)
    rig.start(steps(bash(f"{gated()}; seq 6000"), "Done."))
    rig.started()
    rig.send("Steer.", steer=True)
    rig.file("go", "")
    rig.wait()
    assert methods(rig) and rig.model.requests[-1].results[0].endswith("6000\n")
