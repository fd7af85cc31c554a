import threading
from concurrent.futures import ThreadPoolExecutor

from moorage import protocol as p
from moorage.client import BlockingClient
from moorage.testing import Reply
from tests.rig import files_holding, refusal


def test_a_repeated_command_returns_its_first_result_across_restarts(own):
    own.model.play(["Once."])
    create = p.SessionCreate(cwd=str(own.workspace))
    session = own.client.call(create)
    start = p.TurnStart(session_id=session.id, text="Go.")
    accepted = own.client.call(start)
    own.wait(session.id)
    own.kill_host()
    assert own.client.call(create) == session
    assert own.client.call(start) == accepted
    assert len(own.client.call(p.SessionList()).sessions) == len(own.events(p.TurnStarted, session.id)) == 1


def test_the_same_id_with_another_input_is_a_conflict(rig):
    rig.model.play(["Yes."])
    session = rig.session()
    key = rig.send("One.")
    assert refusal(lambda: rig.send("Two.", command_id=key)).code == "conflict"
    assert refusal(lambda: rig.client.call(p.TurnStop(session_id=session, command_id=key))).code == "conflict"


def test_the_same_command_from_many_clients_at_once_runs_once(rig):
    rig.model.play(["Yes."])
    command = p.MessageSend(session_id=rig.session(), text="Once.")

    def send(_):
        with BlockingClient(rig.root) as client:
            return client.call(command)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(send, range(8)))) == 1
    rig.wait()
    assert len(rig.events(p.UserMessage)) == 1


def test_a_refused_command_leaves_its_id_free(rig):
    release = threading.Event()
    session = rig.start([Reply("First.", stall=release), "Second."])
    again = p.TurnStart(session_id=session, text="Again.")
    assert refusal(lambda: rig.client.call(again)).code == "session_busy"
    release.set()
    rig.wait()
    rig.client.call(again)
    assert rig.wait().answer == "Second."


def test_a_session_is_named_by_a_unique_prefix(rig):
    sessions = [rig.session() for _ in range(17)]
    assert rig.snapshot(sessions[0][:10].upper()).session.id == sessions[0]
    firsts = [session[0] for session in sessions]
    assert refusal(lambda: rig.snapshot(max(firsts, key=firsts.count))).code == "ambiguous"
    assert refusal(lambda: rig.snapshot("%")).code == "not_found"


def test_the_list_comes_in_pages_with_the_latest_first(rig):
    made = [rig.session() for _ in range(5)]
    rig.turn(["Hello."], session=made[0])
    listed, cursor = [], None
    for _ in range(3):
        page = rig.client.call(p.SessionList(cwd=str(rig.workspace), limit=2, cursor=cursor))
        listed, cursor = [*listed, *(session.id for session in page.sessions)], page.cursor
    assert (listed[0], sorted(listed), cursor) == (made[0], sorted(made), None)


def test_a_busy_session_cannot_be_archived_or_deleted(rig):
    session = rig.start([Reply(stall=threading.Event())])
    for command in (p.SessionArchive, p.SessionDelete):
        assert refusal(lambda command=command: rig.client.call(command(session_id=session))).code == "session_busy"


def test_deleting_a_session_leaves_nothing_of_it_and_spares_shared_blobs(own):
    shared = "shared " * 5000
    kept = own.start(["Kept."], shared)
    own.wait()
    own.turn(["Doomed."], shared)
    doomed, size_before = own.sessions[-1], own.client.call(p.HostBackup(path=str(own.file("copy")))).size
    own.use("Bash", {"command": "head -c 2000000 /dev/urandom | base64"}, session=doomed, text="zebra-crossing")
    own.client.call(p.SessionDelete(session_id=doomed))
    assert own.events(p.UserMessage, kept)[0].text == shared
    assert files_holding(own.root.path, "zebra-crossing") == list(own.root.path.rglob(f"*{doomed}*")) == []
    assert own.root.database.stat().st_size < 1.25 * size_before


def test_the_environment_is_kept_with_the_secrets_and_never_in_the_log(own):
    own.environment["PRIVATE"] = "hunter2-hunter2"
    own.turn(["Hello."])
    assert "hunter2" not in repr(own.events())
    holders = files_holding(own.root.path, "hunter2")
    assert [(path.is_relative_to(own.root.secrets), path.stat().st_mode & 0o777) for path in holders] == [(True, 0o600)]
