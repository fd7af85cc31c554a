import contextlib
import json
import os
import queue
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.runtime.session import WIND_DOWN_SECONDS
from moorage.testing import Call, Reply
from tests.rig import PATIENCE, bash, gated, steps, until
from tests.runtime.agents.test_agents import UNTIL_STARTED, cast, parent, spawn

WRITE = Call("Write", {"path": "private-name", "content": "private-content"})
SLOW_CHILD = {
    "Do": parent(spawn("slow"), UNTIL_STARTED, Call("agent_cancel", {"agent": "slow"})),
    "slow": steps(bash(f"trap '' TERM; {gated()}")),
}


class Hook(HTTPServer):
    def __init__(self):
        self.posts, self.statuses = queue.Queue(), []
        self.before_answering = []
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}/hidden-topic"

    def next(self):
        return self.posts.get(timeout=PATIENCE)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.before_answering:
            self.server.before_answering.pop()()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        with contextlib.suppress(OSError):  # the host may have died
            self.end_headers()
        self.server.posts.put((self.headers, body if "Content-Encoding" in self.headers else body.decode()))

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with Hook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_ntfy_hears_that_a_person_is_needed_and_then_that_it_has_finished(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nlink = "https://box.example.net/"\ntoken_env = "NTFY"')
    rig.environment["NTFY"] = "tk_1"
    session = rig.start(steps(WRITE, "Done."), "Prüfe\r\nX-Evil: 1", mode="ask")
    headers, body = hook.next()
    assert (headers["Title"], headers["Authorization"]) == ("Moorage: needs an approval", "Bearer tk_1")
    assert (headers["Click"], body) == (f"https://box.example.net/#/s/{session}", "Prüfe X-Evil: 1")
    assert "private" not in f"{headers}{body}"
    rig.answer(rig.asked())
    assert hook.next()[0]["Title"] == "Moorage: finished"


def test_a_secret_that_was_learned_after_the_title_is_not_posted(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "slack"')
    key = "learned-later-0123456789"
    rig.turn(steps(bash(f"echo API_TOKEN={key} > .env"), bash("cat .env"), "Done."), f"Keep {key}", mode="auto")
    assert json.loads(hook.next()[1]) == {"text": "Finished: Keep [secret]"}


def test_a_title_stays_text_in_slack(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "Slack"')
    rig.turn(["Done."], "<!channel> & co")
    assert json.loads(hook.next()[1]) == {"text": "Finished: &lt;!channel&gt; &amp; co"}


def test_what_is_answered_in_time_or_stopped_is_no_news(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "json"\nafter_seconds = 3600')
    rig.start(steps(WRITE, "Done."), mode="ask")
    rig.asked()
    rig.stop()
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "json"\nafter_seconds = 0.1')
    left_alone = rig.start(mode="ask")
    news = json.loads(hook.next()[1])
    assert (news["event"], news["sessionId"]) == ("needs_input", left_alone)


def test_a_goal_that_a_fault_paused_is_news_and_one_that_a_person_paused_is_not(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "slack"')
    rig.model.play(steps("Done."), side=[Reply("No.", status=400)])
    rig.client.call(p.GoalSet(session_id=rig.session(), condition="Paused.", check=gated()))
    rig.started()
    rig.client.call(p.GoalPause(session_id=rig.sessions[-1]))
    rig.client.call(p.GoalSet(session_id=rig.session(), condition="Unjudged."))
    assert rig.idle().goal.status == "paused"
    assert json.loads(hook.next()[1]) == {"text": "Did not succeed: Unjudged."}


def test_the_end_of_a_turn_is_news_though_a_child_that_it_cancelled_is_slow_to_stop(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nformat = "slack"')
    rig.turn(cast(**SLOW_CHILD))
    assert json.loads(hook.next()[1]) == {"text": "Finished: Do it."}


def test_a_passing_fault_is_retried_and_a_lasting_one_is_shown_without_the_address(rig, hook):
    rig.configure(f'[notify]\nurl = "{hook.url}"\nevents = ["finished"]')
    hook.statuses = [503, 403]
    assert rig.turn(["Done."]).status == "completed"
    warning = rig.next_event(p.HostWarning).text
    assert "HTTP 403" in warning and "hidden-topic" not in warning
    assert hook.next()[1] == hook.next()[1] and hook.posts.empty()


@pytest.mark.e2e
def test_the_next_host_posts_what_the_last_one_died_with_and_a_third_does_not(own, hook):
    own.configure(f'[notify]\nurl = "{hook.url}"\nformat = "json"\nafter_seconds = 3600')
    own.turn(["Done."], "Finishes.")
    own.turn(steps(WRITE, "Done."), "Waits.", mode="ask")
    own.turn(["Done."], "Is deleted.")
    own.kill_host(keeper_too=True)
    own.client.call(p.SessionDelete(session_id=own.sessions[-1]))
    own.stop_host()
    own.configure(f'[notify]\nurl = "{hook.url}"\nformat = "json"')
    own.status()
    news = {(one["title"], one["event"]) for one in (json.loads(hook.next()[1]) for _ in range(2))}
    assert news == {("Finishes.", "finished"), ("Waits.", "needs_input")}
    until(lambda: json.loads(own.root.database.with_name("news.json").read_text()) == {"due": []})
    own.kill_host()
    own.turn(["Done."], "The last.")
    assert json.loads(hook.next()[1])["title"] == "The last."


@pytest.mark.e2e
def test_the_next_host_tells_of_a_turn_whose_cancelled_child_outlasted_a_slow_stop(own, hook):
    own.configure(f'[notify]\nurl = "{hook.url}"\nformat = "slack"')
    release = threading.Event()
    own.start(cast(**SLOW_CHILD, Stalls=steps(Reply("Late.", stall=release))), "Stalls the stop.")
    until(lambda: own.model.requests)
    own.turn()
    threading.Timer(WIND_DOWN_SECONDS + 1, release.set).start()
    own.stop_host()
    own.status()
    assert "Finished: Do it." in {json.loads(hook.next()[1])["text"] for _ in range(2)}


@pytest.mark.e2e
def test_a_message_that_is_posted_again_after_a_crash_keeps_its_id(own, hook):
    own.configure(f'[notify]\nurl = "{hook.url}"\nformat = "json"')
    pid = own.status().pid
    hook.before_answering.append(lambda: os.kill(pid, signal.SIGKILL))
    session = own.start(steps("Done."))
    posts = [hook.next(), hook.next()]
    own.turn(session=session)
    posts.append(hook.next())
    first, repeat, later = (json.loads(body)["id"] for _, body in posts)
    assert first == repeat != later
    assert [headers["Idempotency-Key"] for headers, _ in posts] == [first, repeat, later]


def test_a_watcher_hears_when_any_session_changes(rig):
    with BlockingClient(rig.root) as watcher, ThreadPoolExecutor(1) as pool:
        before = watcher.call(p.SessionWatch()).revision
        waiting = pool.submit(watcher.call, p.SessionWatch(revision=before))
        rig.turn(["Done."])
        assert waiting.result(PATIENCE).revision != before
