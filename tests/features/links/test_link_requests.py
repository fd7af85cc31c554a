import json
import threading
from concurrent.futures import ThreadPoolExecutor

import apsw
import pytest

from moorage import protocol as p
from moorage.store.packing import pack, unpack_event
from moorage.testing import Call, Reply
from tests.features.links.machines import DEAD, MACHINES
from tests.frontends.gateway.site import as_caller
from tests.rig import files_holding, refusal, steps, until

pytestmark = pytest.mark.e2e


def notices(rig, session=None):
    return [event.text for event in rig.events(p.UserMessage, session) if event.origin != "user"]


def outcomes(rig, session=None):
    return [event.status for event in rig.events(p.CardSettled, session)]


def attention(rig):
    return rig.client.call(p.SessionFind(session_id=rig.sessions[-1])).attention


def is_unspent(pair, code):
    return pair.gateway.request("POST", "/pair", {"code": code}).status == 200


def test_a_request_is_pending_at_once_with_one_card_and_may_not_name_both_a_url_and_an_id(pair):
    url = pair.gateway.url
    both, bad, good = pair.ask({"url": url, "environment_id": pair.id}, {"url": "http://box:7420"}, {"url": url})
    assert both.startswith("invalid_request") and "is not encrypted" in bad and good.startswith("pending")
    assert pair.laptop.wait().status == "completed"
    rows = [row for row in pair.laptop.json("pending") if row["sessionId"] == pair.laptop.sessions[-1]]
    assert [row["kind"] for row in rows] == ["link"]


def test_only_a_session_in_full_mode_that_no_link_started_may_ask(pair):
    assert pair.ask({}, mode="auto")[0].startswith("capability_denied")
    assert pair.laptop.events(p.InteractionOpened) == []
    pair.link()
    pair.start_there(steps(MACHINES, Call("environment_link"), "Done."))
    assert pair.laptop.wait().status == "completed"
    assert pair.box.model.requests[-1].results[1].startswith("capability_denied: The link from laptop")
    assert pair.box.events(p.InteractionOpened, pair.there()) == []


def test_a_card_names_a_machine_only_if_it_was_asked_for_by_id(pair):
    pair.ask({"url": f"{pair.gateway.url}/mcp"}, {"environment_id": pair.id}, {"hint": "the build box"})
    cards = pair.laptop.snapshot().interactions
    assert [(card.link.url, card.link.machine) for card in cards] == [
        (pair.gateway.url, None),
        (None, pair.id),
        (None, None),
    ]
    assert refusal(lambda: pair.answer(cards[2], code=pair.code())).code == "invalid_request"
    assert pair.answer(cards[2], code=pair.code(), addresses=(pair.gateway.url,)).status == "linked"


def test_a_card_for_one_machine_links_no_other(pair):
    card, code = pair.card(environment_id="0" * 32), pair.code()
    outcome = pair.answer(card, code=code, addresses=(pair.gateway.url,))
    assert (outcome.status, pair.links()) == ("failed", ()) and "is not 0000" in outcome.text
    assert is_unspent(pair, code)


def test_a_card_may_name_its_machine_by_the_short_id_that_listings_show(pair):
    card = pair.card(environment_id=pair.id[:12])
    assert pair.answer(card, code=pair.code(), addresses=(pair.gateway.url,)).status == "linked"


def test_a_card_outlasts_a_steer_and_its_turn_and_keeps_its_place(pair):
    laptop, hold = pair.laptop, threading.Event()
    laptop.start(
        [Reply(calls=[MACHINES]), Reply(calls=[Call("environment_link")]), Reply("Hm.", stall=hold), "On.", "Ok."]
    )
    opened = laptop.next_event(p.InteractionOpened)
    laptop.model.wait_for_request(3)
    assert (laptop.snapshot().turn.status, attention(laptop)) == ("running", "needs_input")
    laptop.send("Also this.", steer=True)
    hold.set()
    assert laptop.wait().answer == "On."
    assert pair.answer(opened.interaction, "decline").status == "declined"
    assert laptop.events(p.InteractionOpened) == [opened]
    assert opened.seq == laptop.events(p.ToolFinished)[-1].seq + 1


def test_an_open_card_needs_input_and_does_not_settle_until_the_user_writes_again(pair):
    laptop = pair.laptop
    laptop.configure("[host]\nsettle_after_seconds = 0.001")
    card = pair.card(url=pair.gateway.url)
    assert attention(laptop) == "needs_input"
    waited = laptop.cli("wait", laptop.sessions[-1])
    assert waited.returncode == 3 and f"moorage answer {card.id} link" in waited.stderr
    laptop.turn(text="Never mind.", session=laptop.sessions[-1])
    until(lambda: attention(laptop) == "settled")
    assert pair.answer(card, code=pair.code()).status == "linked"


@pytest.mark.parametrize(
    ("given", "code", "granted"),
    [("full", "full", "full"), ("ask", "full", "ask"), (None, "full", "auto-edit"), ("full", "auto", "auto")],
)
def test_the_user_may_grant_more_or_less_and_only_working_addresses_are_kept(pair, given, code, granted):
    card, url = pair.card(requested_access="auto-edit"), pair.gateway.url
    assert pair.answer(card, code=pair.code(code), addresses=(DEAD, url), mode=given).status == "linked"
    assert [(link.id, link.access, link.addresses) for link in pair.links()] == [(pair.id, granted, (url,))]
    assert [(link.label, link.access) for link in pair.links(pair.box)] == [("laptop", granted)]


@pytest.mark.parametrize("status", ["linked", "declined", "failed"])
def test_an_outcome_ends_the_card_and_the_snooze_and_wakes_the_agent_once_as_the_host(pair, status):
    laptop, card = pair.laptop, pair.card(url=DEAD if status == "failed" else pair.gateway.url)
    laptop.client.call(p.SessionSnooze(session_id=card.session_id, until=2**32))
    outcome = pair.answer(card, "decline") if status == "declined" else pair.answer(card, code=pair.code())
    assert outcome.status == status and (status != "failed" or f"nothing answers at {DEAD}" in outcome.text)
    for again in (lambda: pair.answer(card, code=pair.code()), lambda: laptop.answer(card, False)):
        assert refusal(again).code == "already_answered"
    assert (laptop.idle().session.snoozed_until, outcomes(laptop)) == (None, [status])
    told = f"Link request {card.id}: {status}. {outcome.text}"
    assert (notices(laptop), laptop.model.requests[-1].prompts[1:]) == ([told], [f"<host-notice>{told}</host-notice>"])


def test_answering_a_secret_request_ends_the_snooze_too(rig):
    rig.turn(steps(MACHINES, Call("secret_request", {"label": "token"}), "Done."))
    rig.client.call(p.SessionSnooze(session_id=rig.sessions[-1], until=2**32))
    rig.client.call(p.SecretProvide(interaction_id=rig.asked().id, value="a-long-secret"))
    assert rig.idle().session.snoozed_until is None


def test_no_code_accepted_or_refused_is_in_any_file_or_model_request(pair):
    laptop, good, unknown = pair.laptop, pair.code(), "ZZZZ-YYYY-XXXX-WWWW-VVVV"
    pair.ask(*[{"url": pair.gateway.url, "hint": str(number)} for number in range(4)])
    first, second, third, fourth = (card.id for card in laptop.snapshot().interactions)
    assert "box is linked" in laptop.cli("answer", first, "link", input=f"\ufeff{good.lower()}\r\n").stdout
    assert "used or expired" in laptop.cli("answer", second, "link", input=good).stderr
    assert "mistyped" in laptop.cli("answer", third, "link", input=unknown).stderr
    assert laptop.cli("answer", fourth, good).returncode == 2
    assert laptop.cli("answer", fourth, "deny", good).returncode == 0
    laptop.idle()
    assert outcomes(laptop) == ["linked", "failed", "failed", "declined"]
    assert files_holding(laptop.root.path, f"Link request {first}")  # so the search does reach the log
    for code in (good, unknown):
        for text in {spelt for case in (code, code.lower()) for spelt in (case, case.replace("-", ""))}:
            assert files_holding(laptop.root.path, text) + files_holding(pair.box.root.path, text) == []
            assert not any(text.encode() in request.raw for request in laptop.model.requests)


def test_a_retry_gives_the_cards_state_and_another_sessions_key_is_its_own(pair):
    laptop, request = pair.laptop, {"url": pair.gateway.url, "client_request_id": "k"}
    first, again = pair.ask(request, request)
    (card,) = laptop.snapshot().interactions
    assert first == again and len(laptop.events(p.InteractionOpened)) == 1
    laptop.model.play([Reply(calls=[Call("environment_link", request)]), "Ok."])
    pair.answer(card, "decline")
    laptop.idle()
    assert laptop.model.requests[-1].results[-1].startswith("declined")
    assert (len(laptop.events(p.InteractionOpened)), outcomes(laptop)) == (1, ["declined"])
    assert pair.card(**request).id != card.id


@pytest.mark.parametrize("end", [p.TurnStop, p.SessionArchive])
def test_stopping_or_archiving_cancels_cards_and_an_answer_that_races_it_wakes_nobody(pair, stand_in, end):
    laptop, slow, code = pair.laptop, stand_in(), pair.code()
    card = pair.card(url=slow.url)
    slow.is_open.clear()
    with ThreadPoolExecutor() as pool, as_caller(laptop, "full") as other:
        answer = p.LinkAnswer(interaction_id=card.id, choice="link", code=code)
        racing = pool.submit(refusal, lambda: other.call(answer))
        assert slow.is_reached.wait(30)
        laptop.client.call(end(session_id=card.session_id))
        slow.is_open.set()
        assert racing.result().code == "already_answered"
    assert (outcomes(laptop), notices(laptop), laptop.snapshot().session.status) == (["cancelled"], [], "idle")
    assert is_unspent(pair, code)


def test_a_request_that_races_a_stop_leaves_no_card(pair):
    laptop = pair.laptop
    for number in (0, 2, 4, 7):
        requests = [Call("environment_link", {"hint": str(each)}) for each in range(10)]
        laptop.start(steps(MACHINES, Reply(calls=requests), Reply(stall=threading.Event())))
        laptop.next_event(p.ToolDispatched, after=laptop.next_event(p.ToolFinished).seq + number)
        laptop.stop()
        stopped = laptop.events(p.TurnStopping)[0].seq
        assert laptop.snapshot().interactions == ()
        assert all(event.seq < stopped for event in laptop.events(p.InteractionOpened))


def test_a_slow_machine_holds_up_only_its_own_cards_answer(pair, stand_in):
    laptop, slow = pair.laptop, stand_in()
    pair.ask({"url": slow.url}, {"url": pair.gateway.url})
    held, free = laptop.snapshot().interactions
    slow.is_open.clear()
    with ThreadPoolExecutor() as pool, as_caller(laptop, "full") as other:
        waiting = pool.submit(other.call, p.LinkAnswer(interaction_id=held.id, choice="link", code=pair.code()))
        assert slow.is_reached.wait(30)
        assert pair.answer(free, code=pair.code()).status == "linked"
        assert laptop.wait().status == "completed" and not waiting.done()
        slow.is_open.set()
        assert waiting.result().status == "linked"


def test_a_linked_machine_needs_no_card_and_a_retry_closes_one_as_linked(pair):
    laptop, request = pair.laptop, {"environment_id": pair.id, "client_request_id": "k"}
    pair.card(**request)
    pair.link()
    assert laptop.use("environment_link", request, session=laptop.sessions[-1]).text.startswith("linked")
    assert (outcomes(laptop), laptop.snapshot().interactions) == (["linked"], ())
    assert pair.ask({"environment_id": "Box"})[0].startswith("linked")
    assert laptop.events(p.InteractionOpened) == []


def test_an_existing_link_is_used_as_it_is_unless_it_has_expired(pair):
    pair.link("ask")
    before = pair.links(pair.box)
    outcome = pair.answer(pair.card(url=pair.gateway.url, requested_access="full"), "existing", mode="full")
    assert "with ask access" in outcome.text and pair.links(pair.box) == before
    assert refusal(lambda: pair.link(seconds=1e-9)).code == "link_expired"
    outcome = pair.answer(pair.card(environment_id=pair.id), "existing")
    assert (outcome.status, outcome.text) == ("failed", "The link to box has expired. Link it again.")
    assert pair.answer(pair.card(environment_id="box"), code=pair.code()).status == "linked"


def test_a_link_made_without_the_fence_needs_a_card_again(pair):
    pair.link()
    pair.rewrite("links", is_fenced=False)
    assert "does not confine its work" in pair.answer(pair.card(environment_id=pair.id), "existing").text
    assert refusal(lambda: pair.start_there(["Done."])).code == "link_unfenced"


def test_a_stored_card_that_names_an_address_and_a_machine_links_nothing(pair):
    laptop, code = pair.laptop, pair.code()
    card = pair.card(url=pair.gateway.url)
    opened = laptop.next_event(p.InteractionOpened).seq
    laptop.stop_host()
    where = "WHERE seq = ? AND session = (SELECT key FROM sessions WHERE id = ?)"
    with (db := apsw.Connection(str(laptop.root.database))):
        event = json.loads(
            unpack_event(db, db.execute(f"SELECT body FROM events {where}", (opened, card.session_id)).get)
        )
        event["interaction"]["link"]["machine"] = pair.id
        db.execute(f"UPDATE events SET body = ? {where}", (pack(json.dumps(event).encode()), opened, card.session_id))
    db.close()
    outcome = pair.answer(card, code=code)
    assert (outcome.status, pair.links()) == ("failed", ()) and "both" in outcome.text
    assert is_unspent(pair, code)


def test_a_card_is_not_linked_by_a_lesser_caller_or_by_a_plain_allow(pair):
    card = pair.card(url=pair.gateway.url)
    with as_caller(pair.laptop, "auto") as phone:
        linking = p.LinkAnswer(interaction_id=card.id, choice="link", code=pair.code())
        assert refusal(lambda: phone.call(linking)).code == "forbidden"
    assert "moorage answer" in refusal(lambda: pair.laptop.answer(card)).message
    assert pair.laptop.snapshot().interactions == (card,)


def test_run_finishes_its_turn_and_then_says_how_to_answer(pair):
    pair.laptop.model.play(steps(MACHINES, Call("environment_link"), "I have asked."))
    done = pair.laptop.cli("run", "Use the box.")
    assert (done.returncode, done.stdout) == (3, "I have asked.\n") and "link URL|use MACHINE|deny" in done.stderr
