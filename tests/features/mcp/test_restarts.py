"""A call that is under way when the host ends goes on, and its real result arrives once."""

import contextlib

import apsw
import pytest

from moorage import protocol as p
from tests.features.mcp.remote import Remote
from tests.features.mcp.support import calls_are_allowed, docs, load, serve
from tests.rig import bash, gated, is_alive, steps, until

pytestmark = [pytest.mark.e2e, calls_are_allowed]

SCRIPT = steps(load(), docs("wait"), docs("echo"), "Done.")


def statuses(rig):
    assert rig.wait().answer == "Done."
    return [event.status for event in rig.events(p.ToolFinished)]


@pytest.fixture
def remote(own, tmp_path):
    with contextlib.closing(Remote(tmp_path)) as made:
        own.configure(f'[mcp.docs]\nurl = "{made.url}"')
        yield made
        (tmp_path / "go").touch()


@pytest.mark.parametrize("how", ["killed", "stopped", "modern"])
def test_a_stdio_server_and_its_call_outlive_the_host(own, how):
    server = serve(own, child=True, modern=how == "modern")
    own.start(SCRIPT)
    until(lambda: server.noted("calls"), "the call")
    pids = server.noted("pids")
    if how == "stopped":  # it answers while there is no host
        own.stop_host()
    else:
        own.kill_host()
        own.status()
    (server.folder / "go").touch()
    assert statuses(own) == ["ok", "ok", "ok"] and own.model.requests[-1].results[1].startswith("wait {}")
    assert (server.noted("calls"), server.noted("pids")) == (["wait", "echo"], pids)
    assert "notifications/cancelled" not in server.noted("notifications")
    own.stop_host()
    until(lambda: not any(map(is_alive, pids)), "the server and its child to end")


def test_a_server_is_kept_for_a_session_that_is_set_aside(own):
    server = serve(own)
    session = own.start(steps(load(), docs("echo"), bash(gated()), docs("echo"), "Done."))
    own.started()
    own.stop_host()
    with contextlib.closing(apsw.Connection(str(own.root.database))) as db:
        db.execute("UPDATE sessions SET set_aside = 'The host kept dying.'")
    assert own.json("sessions", "show", session)["status"] == "set_aside"
    own.client.call(p.SessionRetry(session_id=session))
    own.file("go", "")
    assert statuses(own) == ["ok"] * 4 and len(server.noted("pids")) == 1


def test_a_call_is_unknown_and_never_sent_again_if_the_keeper_dies_too(own):
    server = serve(own, child=True)
    own.start(SCRIPT)
    until(lambda: server.noted("calls"), "the call")
    orphans = server.noted("pids")
    own.kill_host(keeper_too=True)
    assert statuses(own) == ["ok", "unknown", "ok"] and server.noted("calls") == ["wait", "echo"]
    until(lambda: not any(map(is_alive, orphans)), "the old server to be ended")


@pytest.mark.parametrize("can_resume", [True, False])
def test_a_call_over_http_is_resumed_if_its_server_allows_that(own, remote, tmp_path, can_resume):
    remote.streams = {} if can_resume else None
    own.start(SCRIPT)
    until(lambda: any(own.root.run.glob("mcp-calls/[!.]*")) if can_resume else (tmp_path / "calls").exists())
    own.kill_host()
    (tmp_path / "go").touch()
    assert statuses(own) == ["ok", "ok" if can_resume else "unknown", "ok"] and remote.calls() == ["wait", "echo"]


def test_a_planned_restart_lets_a_call_over_http_finish(own, remote, tmp_path):
    own.start(SCRIPT)
    until(lambda: (tmp_path / "calls").exists(), "the call")
    restart = own.spawn("host", "restart")
    until(lambda: own.registration().get("state") == "draining")
    (tmp_path / "go").touch()
    assert restart.wait() == 0 and statuses(own) == ["ok", "ok", "ok"]
