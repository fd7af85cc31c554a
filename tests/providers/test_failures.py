import json
import socket
import threading
from email.utils import formatdate

import pytest

from moorage import protocol as p
from moorage.providers.errors import from_response
from moorage.testing import Reply, ScriptedModel
from tests.streams import DONE, delta, event, piece

NOW = 1_800_000_000
TOUCH = piece("Bash", '{"command": "touch m"}', index=0, id="x")


@pytest.mark.parametrize(
    ("status", "error", "code"),
    [
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, "context_overflow"),
        (400, {"message": "No.", "code": "context_length_exceeded"}, "context_overflow"),
        (400, "This model's maximum context length is 4096 tokens.", "context_overflow"),
        (400, {"message": "the request exceeds the available context size"}, "context_overflow"),
        (503, {"message": "upstream said: maximum context length is 8192"}, "context_overflow"),
        (413, "", "context_overflow"),
        (400, "the model is loaded with context length of only 32768 tokens", "context_overflow"),
        (429, "Request too large for m on tokens per min (TPM): Limit 8000", "context_overflow"),
        (429, {"message": "Too many tokens, please wait before trying again."}, "rate_limited"),
        (429, {"message": "You exceeded your current quota", "type": "insufficient_quota"}, "quota"),
        (402, {"message": "Insufficient Balance"}, "quota"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "unauthorized"),
        (404, {"message": "model not found"}, "model_not_found"),
        (500, {"message": "image input is not supported"}, "images_unsupported"),
        (529, {"type": "overloaded_error"}, "server_error"),
        (400, {"message": "Unknown parameter"}, "refused"),
    ],
)
def test_an_error_is_classified_by_its_body(status, error, code):
    assert from_response(status, json.dumps({"error": error}).encode(), {}, NOW).code == code


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("2", 2), ("86400", 86400), (formatdate(NOW + 90, usegmt=True), 90), (formatdate(NOW - 5, usegmt=True), 0)]
    + [(junk, None) for junk in ("soon", "-1", "nan", "inf", "")],
)
def test_retry_after_is_seconds_or_a_date_or_ignored(header, seconds):
    assert from_response(429, b"<html>Slow down</html>", {"retry-after": header}, NOW).retry_after == seconds


@pytest.mark.parametrize(
    "bad",
    [
        Reply("Down.", status=503),
        Reply("Slow down.", status=429, headers={"Retry-After": "junk"}),
        Reply("Half", cut=True),
        Reply(raw=[delta(content="Half"), TOUCH]),
        Reply(raw=[TOUCH, b'data: {"choices": [{"del']),
        Reply(raw=[delta(content="Half"), event({"error": {"message": "Overloaded", "code": 502}})]),
        Reply(raw=[TOUCH, delta("error")]),
        Reply(raw=[b'{"error": {"message": "Rate limit reached"}}']),
    ],
    ids=["503", "429", "cut", "no end signal", "cut event", "error event", "error finish", "error in a plain 200"],
)
def test_a_passing_fault_is_retried_and_nothing_of_it_is_kept(rig, bad):
    assert rig.turn([bad, "Whole."]).answer == "Whole."
    assert [attempt.status for attempt in rig.events(p.ModelFinished)] == ["failed", "ok"]
    assert [message.text for message in rig.events(p.AssistantMessage)] == ["Whole."]
    assert rig.model.requests[0].raw == rig.model.requests[1].raw
    assert not rig.file("m").exists()


def test_retries_are_bounded(rig):
    rig.configure("max_retries = 1")
    assert rig.turn(lambda _: Reply(raw=[TOUCH])).error.code == "stream_cut"
    assert len(rig.model.requests) == len(rig.events(p.ModelRequested)) == 2


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (Reply("Unknown parameter.", status=400), "refused"),
        (Reply(raw=[event({"error": {"message": "No.", "type": "invalid_request_error"}})]), "refused"),
        (Reply(raw=[b"<html>A login page</html>"]), "bad_response"),
        (Reply(raw=[event({"choices": [7]})]), "bad_response"),
        (Reply(status=307, headers={"Location": "/elsewhere"}), "bad_response"),
    ],
)
def test_a_lasting_fault_fails_the_turn_at_once_and_the_session_goes_on(rig, bad, code):
    assert rig.turn([bad, "Back."]).error.code == code
    assert rig.turn(session=rig.sessions[-1]).answer == "Back."


def test_a_short_retry_after_is_kept(rig):
    rig.turn([Reply(status=429, headers={"Retry-After": "0.7"}), "Now."])
    failed, (first, again) = rig.events(p.ModelFinished)[0], rig.events(p.ModelRequested)
    assert first.at + 0.69 <= failed.retry_at <= failed.at + 0.71  # the times are rounded
    assert again.at >= failed.retry_at


@pytest.mark.parametrize(
    "limit", [Reply(status=429, headers={"Retry-After": "86400"}), Reply("insufficient_quota", status=429)]
)
def test_a_long_wait_is_a_visible_pause_that_a_stop_or_a_steer_ends(rig, limit):
    session = rig.start([limit, limit, "At last."])
    rig.next_event(p.ModelFinished)
    assert rig.client.call(p.SessionFind(session_id=session)).status == "paused"
    assert rig.stop().status == "cancelled"
    rig.start(session=session)
    rig.next_event(p.ModelFinished, after=rig.events(p.TurnEnded)[0].seq)
    rig.send("Try now.", steer=True)
    assert rig.wait().answer == "At last."


def test_a_pause_outlives_the_host_and_ends_by_itself(own):
    own.start([Reply(status=429, headers={"Retry-After": "2"}), *["At last."] * 2])  # a late kill may cut one off
    failed = own.next_event(p.ModelFinished)
    own.kill_host()
    own.model.wait_for_request(2)
    assert own.wait().answer == "At last."
    assert own.events(p.ModelRequested)[1].at >= failed.retry_at


@pytest.mark.parametrize(("key", "text"), [("first_token", ""), ("idle", "Half")])
def test_silence_before_and_after_the_first_token_has_its_own_limit(rig, key, text):
    rig.configure(f"max_retries = 0\n{key}_timeout_seconds = 0.3")
    assert rig.turn([Reply(text, stall=threading.Event())]).error.code == "stalled"
    assert rig.model.wait_for_request(1).hung_up.wait(30)


def test_the_idle_limit_does_not_cut_off_a_model_that_is_slow_to_begin(rig):
    rig.configure("max_retries = 0\nidle_timeout_seconds = 0.1")
    release = threading.Event()
    threading.Timer(0.5, release.set).start()

    def slowly():
        yield delta(role="assistant")
        release.wait(30)
        yield delta("stop", content="At last.") + DONE  # in one piece, since a later gap would count

    assert rig.turn([Reply(raw=slowly())]).answer == "At last."


def test_a_long_silence_is_shown(rig):
    rig.configure("first_token_timeout_seconds = 4")
    rig.start([Reply(stall=threading.Event())])
    wait = rig.next_event(p.Delta)
    assert (wait.channel, wait.text[:26]) == ("status", "Nothing from the model for")


def test_an_unreachable_server_gets_one_sentence(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        rig.configure(f'[connections.gone]\nbase_url = "{address}"\nmax_retries = 1')
        done = rig.cli("run", "-m", "gone/x", "Hello")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == (
        f"moorage: Cannot reach {address} (connection refused): "
        "check that the server is running, and connections.gone.base_url."
    )


def test_a_rejected_key_names_its_variable_and_is_not_repeated(rig):
    with ScriptedModel(["Welcome."], key="the-right-key") as guarded:
        rig.root.config.write_text(guarded.config() + 'api_key_env = "MY_KEY"')
        wrong = rig.cli("run", "Hello", env=rig.environment | {"MY_KEY": "the-wrong-key"})
        right = rig.cli("run", "-c", "Hello", env=rig.environment | {"MY_KEY": " the-right-key\r\n"})
    assert (wrong.returncode, right.stdout, len(guarded.requests)) == (1, "Welcome.\n", 2)
    assert "rejected the key" in wrong.stderr and "check MY_KEY" in wrong.stderr
    assert "the-wrong-key" not in wrong.stderr + rig.cli("watch", "--json", "--no-follow").stdout


def test_rate_limits_do_not_use_up_the_retries_of_other_faults(rig):
    rig.configure("max_retries = 1")
    faults = [Reply(status=status, headers={"Retry-After": "0"}) for status in (429, 429, 500)]
    assert rig.turn([*faults, "Through."]).answer == "Through."
