import contextlib
import subprocess

import pytest

from moorage import protocol as p
from moorage.testing import Reply
from tests.rig import bash, gated, refusal, steps, until


def row(rig, session=None):
    return rig.client.call(p.SessionFind(session_id=session or rig.sessions[-1]))


def line_of(rig, session, *flags):
    return next((line for line in rig.cli("sessions", "list", *flags).stdout.splitlines() if session in line), "")


def make_repository(rig):
    for words in ("init -q -b trunk", "-c user.name=n -c user.email=n@example.com commit -q --allow-empty -m Begin"):
        subprocess.run(["git", *words.split()], cwd=rig.workspace, check=True)


def test_a_turn_that_failed_or_was_stopped_says_so_until_the_next_one_and_after_it_has_settled(rig):
    rig.turn([Reply("No.", status=400)])
    rig.start(steps(bash(gated())))
    rig.started()
    rig.stop()
    failed, stopped = rig.sessions
    assert [(row(rig, key).attention, row(rig, key).outcome) for key in rig.sessions] == [
        ("failed", "failed"),
        ("stopped", "cancelled"),
    ]
    rig.configure("[host]\nsettle_after_seconds = 0.001")
    assert row(rig, failed).attention == "settled"
    assert "failed (unread)" in line_of(rig, failed)
    assert " stopped " in line_of(rig, stopped)
    rig.configure()
    rig.turn(["Fine."], session=failed)
    assert (row(rig, failed).attention, row(rig, failed).outcome) == ("finished", "completed")


def test_a_goal_that_was_not_met_is_a_failure_though_its_turn_completed(rig):
    rig.model.play(["Tried."])
    rig.client.call(p.GoalSet(session_id=rig.session(), condition="No.", check="false", max_iterations=1))
    assert (rig.idle().turn.status, row(rig).attention) == ("completed", "failed")


def test_work_is_unread_until_someone_views_it_and_reading_does_not_reorder_the_list(rig):
    rig.turn(["Done."])
    before = row(rig)
    assert before.is_unread
    with contextlib.closing(rig.client.follow_view(before.id)) as changes:
        next(changes)
        until(lambda: not row(rig).is_unread, "the view to count")
        assert row(rig).updated_at == before.updated_at
        rig.turn(["Again."], session=before.id)
        until(lambda: not row(rig).is_unread, "the viewer to have seen the end")
    rig.client.call(p.SessionMarkRead(session_id=before.id, is_read=False))
    with rig.wire() as wire:
        wire.call("view.subscribe", sessionId=before.id, marksRead=False)
        wire.read()
    rig.client.call(p.SessionRename(session_id=before.id, title="A write that follows any mark"))
    assert row(rig).is_unread
    rig.client.call(p.SessionMarkRead(session_id=before.id))
    assert not row(rig).is_unread


def test_a_run_that_printed_its_answer_is_not_unread(rig):
    rig.model.play(["Done."])
    assert rig.cli("run", "Do it.").returncode == 0
    until(lambda: not rig.json("sessions", "list", "--here")[0]["isUnread"], "it to be read")


def test_a_title_is_one_masked_line_that_is_found_and_does_not_make_its_session_the_latest(rig):
    rig.environment["OPENAI_API_KEY"] = "sk-not-a-real-key-0123456789"
    rig.turn(["One."])
    rig.turn(["Two."])
    first, second = rig.sessions
    assert rig.cli("sessions", "rename", first[:8], " Quokka\n\tcount sk-not-a-real-key-0123456789").returncode == 0
    assert [(each["id"], each["title"]) for each in rig.json("sessions", "list", "--here")] == [
        (second, "Do it."),
        (first, "Quokka count [secret]"),
    ]
    assert [hit["id"] for hit in rig.json("sessions", "search", "quokka")] == [first]
    assert refusal(lambda: rig.client.call(p.SessionRename(session_id=first, title=" "))).code == "invalid_request"
    assert "There is no title" in rig.cli("sessions", "rename", second).stderr


def test_a_row_names_its_project_branch_and_worktree_and_keeps_the_project_when_the_worktree_goes(rig):
    make_repository(rig)
    project = str(rig.workspace)
    tree = rig.client.call(p.WorktreeCreate(cwd=project))
    rig.file("docs/a", "")
    inner, apart = rig.session(cwd=f"{project}/docs"), rig.session(cwd=tree.cwd)
    rows = rig.client.call(p.SessionList(project=tree.cwd)).sessions
    assert [(each.id, each.project, each.branch, each.worktree) for each in rows] == [
        (apart, project, tree.branch, tree.path),
        (inner, project, "trunk", None),
    ]
    assert f"{project} (worktree {tree.branch})" in line_of(rig, apart, "--project")
    subprocess.run(["git", "checkout", "-q", "--detach"], cwd=project, check=True)
    rig.client.call(p.WorktreeRemove(worktree_id=tree.id))
    assert (row(rig, inner).branch, row(rig, apart).project, row(rig, apart).worktree) == (None, project, None)


def test_the_archive_can_be_listed(rig):
    kept, archived = rig.session(), rig.session()
    rig.client.call(p.SessionArchive(session_id=archived))
    assert [each["id"] for each in rig.json("sessions", "list", "--here", "--archived")] == [archived]
    assert [each["id"] for each in rig.json("sessions", "list", "--here")] == [kept]


def test_a_search_pages_through_every_match_once(rig):
    for number in range(5):
        rig.turn([f"A numbat, number {number}."])
    wanted = {"query": "numbat", "limit": 2, "project": str(rig.workspace)}
    pages = [rig.client.call(p.SessionSearch(**wanted))]
    while pages[-1].cursor:
        pages.append(rig.client.call(p.SessionSearch(**wanted, cursor=pages[-1].cursor)))
    assert [(len(page.hits), page.total, page.terms) for page in pages] == [(n, 5, ("numbat",)) for n in (2, 2, 1)]
    assert sorted(hit.session.id for page in pages for hit in page.hits) == sorted(rig.sessions)
    assert rig.client.call(p.SessionSearch(query="numbat", project="/elsewhere")).hits == ()
    assert refusal(lambda: rig.client.call(p.SessionSearch(query="a", cursor="-1"))).code == "invalid_request"
    assert "the best 3 of 5" in rig.cli("sessions", "search", "numbat", "--limit", "3").stderr


def test_a_hit_leads_to_the_message_call_or_reply_that_matches(rig):
    rig.turn(steps(Reply("Looking.", [bash("echo bil$((1+1))by # dunnart")]), "A potoroo."), "Find the wombat.")

    def item_for(word):
        (hit,) = rig.client.call(p.SessionSearch(query=word)).hits
        (item,) = rig.client.call(p.ViewQuery(session_id=hit.session.id, event_seq=hit.seq)).items
        return item

    assert item_for("wombat").text == "Find the wombat."
    assert item_for("potoroo").text == "A potoroo."
    assert item_for("dunnart") == item_for("bil2by")
    assert item_for("dunnart").output.strip() == "bil2by"


def test_a_subscribed_list_follows_new_renamed_and_deleted_sessions_across_a_restart(own):
    with contextlib.closing(own.client.follow_query(p.SessionList())) as pages:

        def shows(*titles):
            return next(page for page in pages if tuple(each.title for each in page.sessions) == titles)

        shows()
        own.turn(["Done."], "First.")
        shows("First.")
        own.kill_host()
        own.client.call(p.SessionRename(session_id=own.sessions[0], title="Renamed"))
        shows("Renamed")
        own.client.call(p.SessionDelete(session_id=own.sessions[0]))
        shows()


@pytest.mark.parametrize("query", ["session.delete", "session.search", "query.subscribe"])
def test_only_a_query_that_allows_it_can_be_subscribed_to(rig, query):
    given = {"sessionId": rig.session(), "query": "session.list"}
    assert (
        "cannot be subscribed to"
        in refusal(lambda: rig.client.call(p.QuerySubscribe(query=query, input=given))).message
    )


def test_a_retry_goes_on_from_the_failure_and_repeats_no_call(rig):
    rig.turn([Reply(calls=[bash("echo x >> tally")]), Reply("No.", status=400), "Done."])
    session = rig.sessions[-1]
    assert rig.client.call(p.ViewQuery(session_id=session)).status.can_retry
    turn = rig.client.call(p.SlashRun(line="/retry", session_id=session)).turn
    assert (rig.wait(session, turn.turn_id).answer, rig.file("tally").read_text()) == ("Done.", "x\n")
    assert "nothing to retry" in refusal(lambda: rig.client.call(p.TurnRetry(session_id=session))).message
