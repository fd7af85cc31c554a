import contextlib
import json
import threading
import time
from functools import partial

import apsw
import pytest

from moorage import protocol as p
from moorage.store.copies import read_export
from moorage.testing import Call, Reply
from tests.pictures import picture
from tests.rig import FULL_MODE, bash, gated, refusal, steps
from tests.streams import delta, event, piece, stream

PRICE = "[connections.scripted.models.model]\nprice = {input = 2, output = 10, cache_read = 0.5, cache_write = 4}"
USED = p.Usage(input=1000, cache_read=8000, cache_write=1000, output=100)  # $0.011 at that price


def rows(rig, by="request"):
    return rig.client.call(p.UsageQuery(session_id=rig.sessions[-1], by=by)).rows


def test_every_physical_call_has_a_row_with_its_kind_status_and_cost(rig):
    rig.configure(PRICE)
    counted = [delta(content="Half"), event({"choices": [], "usage": {"prompt_tokens": 500}})]
    script = [Reply(status=503, headers={"Retry-After": "0"}), Reply("x" * 4000, usage=USED)]
    rig.model.play([*script, Reply(raw=counted, stall=threading.Event())], side=[Reply("Notes.", usage=USED)])
    rig.turn()
    rig.client.call(p.SessionCompact(session_id=rig.sessions[-1]))
    rig.wait()
    rig.start(session=rig.sessions[-1])
    rig.next_event(p.Delta, after=rig.events(p.TurnEnded)[-1].seq)
    rig.stop()
    assert [(row.kind, row.status, row.cost) for row in rows(rig)] == [
        ("main", "failed", 0),
        ("main", "ok", 0.011),
        ("history_compact", "ok", 0.011),
        ("main", "aborted", None),
    ]
    assert {(row.connection, row.provider, row.model) for row in rows(rig)} == {("scripted", "openai-chat", "model")}
    assert (len(rig.model.requests), rows(rig)[-1].input) == (4, 500)


def test_usage_sums_by_each_group_and_an_unknown_price_is_never_zero(own):
    own.configure(PRICE)
    own.model.play(lambda _: Reply("Yes.", usage=USED))
    own.turn()
    own.turn(session=own.sessions[-1], model="scripted/mystery")
    priced, mystery = own.json("usage")
    assert (priced["cost"], priced["cacheHitRate"], mystery["cost"], mystery["unpriced"]) == (0.011, 0.8, None, 1)
    keys = [[row["key"] for row in own.json("usage", "--by", by)] for by in ("session", "day", "kind")]
    assert keys == [own.sessions, [time.strftime("%Y-%m-%d")], ["main"]]
    table = own.cli("usage").stdout.splitlines()
    assert [line.split("80%")[1].strip() for line in table[1:4]] == ["$0.0110", "unknown", "$0.0110 + unknown"]
    own.cli("sessions", "fork")
    own.cli("sessions", "delete", own.sessions[0])
    assert own.cli("usage").stdout.splitlines() == table


@pytest.mark.parametrize("tokens", [1000, 300_000])
def test_the_price_list_gives_the_same_cost_as_its_own_library(rig, tokens):
    import genai_prices

    rig.configure(api="anthropic")
    used = p.Usage(input=tokens, cache_read=500, cache_write=200, output=70)
    rig.turn([Reply("Yes.", usage=used)], model="scripted/claude-sonnet-4-5")
    theirs = genai_prices.Usage(
        input_tokens=used.prompt, cache_read_tokens=500, cache_write_tokens=200, output_tokens=70
    )
    expected = genai_prices.calc_price(theirs, "claude-sonnet-4-5", provider_id="anthropic").total_price
    assert rows(rig)[0].cost == pytest.approx(float(expected))


def test_stopping_works_while_the_prices_are_being_read(own, tmp_path):
    stall = f"import time; print(1, file=open({str(own.file('started'))!r}, 'w'), flush=True); time.sleep(600)"
    (tmp_path / "genai_prices.py").write_text(stall)
    own.cli("host", "start", env=own.environment | {"PYTHONPATH": str(tmp_path)})
    own.start(model="scripted/gpt-4o")
    own.started()
    assert own.stop().status == "cancelled"


def test_a_cost_limit_ends_the_turn_and_needs_a_known_price(rig):
    rig.model.play(lambda request: Reply(calls=[bash(f"echo {len(request.results)}")], usage=USED))
    unknown = rig.cli("run", "Go.", "--max-cost", "$0.03")
    assert (unknown.returncode, rig.model.requests) == (2, []) and "Set `price`" in unknown.stderr
    rig.configure(PRICE)
    assert (rig.cli("run", "Go.", "--max-cost", "$0.03").returncode, len(rig.model.requests)) == (4, 3)


def test_inspect_prints_any_request_exactly_and_refuses_bytes_that_fail_their_hash(own):
    own.turn(steps(bash("seq 500; echo é"), "Done."), images=(picture((4, 4)),))
    for number, request in enumerate(own.model.requests, 1):
        assert own.cli("inspect", "--request", number, text=True).stdout.encode() == request.raw
    report = own.json("inspect")
    assert [row["status"] for row in report["requests"]] == ["ok", "ok"]
    assert "Bash results" in [part["name"] for part in report["context"]["parts"]]
    assert "the system prompt" in own.cli("inspect").stdout
    with contextlib.closing(apsw.Connection(str(own.root.database))) as db:
        db.execute("UPDATE requests SET kept = kept - 1 WHERE base IS NOT NULL")
    assert "do not match its hash" in own.cli("inspect", "--request", "last").stderr


def test_search_finds_words_in_messages_calls_and_results_and_takes_any_query_as_text(own):
    own.turn(steps(bash("echo quok$((1))ka"), "The Café is fixed."), "修理港口的灯塔 please")
    first = own.sessions[-1]
    own.turn(["Nothing here."], "please stay")

    def found(query):
        return [hit.session.id for hit in own.client.call(p.SessionSearch(query=query)).hits]

    assert [found(query) for query in ("quok1ka", "ECHO", "cafe fix", "港口", '"is fixed"')] == [[first]] * 5
    assert [found(query) for query in ('"fixed is"', 'a" OR "b', "NEAR(", "*", "text:x -y", "")] == [[]] * 6
    own.turn(["A late narwhal."], session=first)
    assert own.json("sessions", "search", "narwhal")[0]["snippet"] == "A late narwhal."
    own.cli("sessions", "delete", first)
    assert (found("narwhal"), found("please")) == ([], own.sessions[-1:])
    assert b"narwhal" not in own.root.database.read_bytes()


def test_a_fork_goes_on_from_any_turn_and_takes_no_open_work(rig):
    source = rig.start([Reply(calls=[bash(gated())]), "One.", "Two.", "Forked."], "First.", images=(picture((4, 4)),))
    rig.started()
    second = rig.send("Second.")
    assert refusal(lambda: rig.client.call(p.SessionFork(session_id=source))).code == "not_found"
    rig.file("go", "")
    rig.wait(turn=second)
    fork = rig.cli("sessions", "fork", source, "--turn", 1).stdout.strip()
    rig.client.call(p.SessionDelete(session_id=source))
    assert rig.turn(text="Other.", session=fork).answer == "Forked."
    assert rig.model.requests[-1].prompts == ["First.", "Other."]
    assert rig.model.requests[-1].raw.startswith(rig.model.requests[1].raw[:-2])


def test_an_export_comes_back_whole(rig):
    rig.turn(steps(bash("echo é"), "x" * 40_000), images=(picture((4, 4)),))
    session, before, exported = rig.sessions[-1], rig.events(), rig.cli("sessions", "export").stdout
    rig.cli("sessions", "delete", session)
    assert (
        rig.cli("sessions", "import", "-", input="\ufeff" + exported.replace("\n", "\r\n\n")).stdout == f"{session}\n"
    )
    assert (rig.events(), rig.cli("sessions", "export").stdout) == (before, exported)
    assert rig.cli("inspect", "--request", 2).stdout.encode() == rig.model.requests[1].raw
    assert rig.turn(["More."], session=session).answer == "More."
    assert rig.cli("sessions", "import", "-", input=exported).stdout != f"{session}\n"


@pytest.mark.settings(FULL_MODE)
def test_an_import_resumes_nothing_and_gains_no_rights(rig, tmp_path):
    rig.start(steps(bash(gated())), add_dirs=("/",))
    pid = rig.started()
    rig.send("Queued.")
    rig.cli("sessions", "export", "-o", tmp_path / "export")
    rig.root.config.write_text(rig.root.config.read_text().replace("full", "ask"))
    made = rig.json("sessions", "import", tmp_path / "export", "-C", tmp_path)
    assert (made["status"], made["mode"], made["cwd"]) == ("idle", "ask", str(tmp_path))
    assert rig.events(p.SessionConfigured, made["id"])[-1].settings.add_dirs == ()
    assert (rig.events(p.ToolFinished, made["id"])[0].status, rig.started()) == ("unknown", pid)


@pytest.mark.parametrize(("others", "mode"), [({}, "auto"), ({"defaultMode": "acceptEdits"}, "auto-edit")])
def test_with_no_mode_configured_an_import_gets_that_of_a_new_session(rig, tmp_path, others, mode):
    rig.turn(["Yes."])
    rig.cli("sessions", "export", "-o", tmp_path / "export")
    rig.root.config.write_text(rig.model.config())
    rig.file(".claude/settings.json", json.dumps({"permissions": others}))
    assert rig.json("sessions", "import", tmp_path / "export")["mode"] == mode


def test_a_spoiled_export_is_refused_with_the_cause(rig):
    rig.turn(["Yes."])
    lines = rig.cli("sessions", "export").stdout.splitlines()
    spoiled = {
        "not what": ["# Notes"],
        "cut short": lines[:-2],
        "line 3": [*lines[:2], "{", *lines[3:]],
        "event 2": [lines[0], lines[1], lines[3], lines[2], *lines[4:]],
        "Upgrade": [lines[0].replace(":1,", ":9,"), *lines[1:]],
    }
    for says, text in spoiled.items():
        assert says in refusal(partial(read_export, rig.file("spoiled", "\n".join(text)))).message
    done = rig.cli("sessions", "import", "-", input="\n".join(spoiled["cut short"]))
    assert done.returncode == 2 and "cut short" in done.stderr


def test_markdown_and_atif_hold_the_conversation(rig):
    rig.configure(PRICE)
    rig.turn([Reply("Looking.", [bash("echo '```'")], reasoning="Hm.", usage=USED), Reply("Done.", usage=USED)])
    markdown = rig.cli("sessions", "export", "--format", "Markdown").stdout
    assert "## User\n\nDo it.\n\n## scripted/model\n\nLooking." in markdown and "````\n```\n````\n\nDone." in markdown
    trajectory = json.loads(rig.cli("sessions", "export", "--format", "atif").stdout)
    assert [(step["step_id"], step["source"]) for step in trajectory["steps"]] == list(
        enumerate(["system", "user", "agent", "agent"], 1)
    )
    step = trajectory["steps"][2]
    assert step["observation"]["results"] == [
        {"source_call_id": step["tool_calls"][0]["tool_call_id"], "content": "```\n"}
    ]
    assert trajectory["final_metrics"]["total_cost_usd"] == 0.022


def test_a_cost_limit_ends_a_turn_whose_provider_reports_no_usage(rig):
    rig.configure(PRICE)
    turn = rig.turn(lambda _: stream(piece("Bash", '{"command": "true"}')), limits=p.Limits(max_cost=5))
    assert (turn.error.code, turn.steps) == ("max_cost", 1)


def test_a_key_in_an_answer_or_one_that_was_kept_later_reaches_no_export(own):
    key = "sk-learned-later-0123456789"
    own.turn(steps(bash(f"echo {key}"), "Done."))
    own.cli("login", "scripted", input=key)
    assert not any(key in own.cli("sessions", "export", "--format", f).stdout for f in ("moorage", "markdown", "atif"))
    own.start(steps(bash("touch m"), "Done."), mode="ask")
    own.answer(own.asked(), allow=False, message=f"Use {key}")
    assert own.events(p.InteractionClosed)[0].answer.message == "Use [secret]"


def test_a_secret_that_was_learned_after_the_title_is_in_no_markdown(rig):
    key = "learned-later-0123456789"
    rig.turn([f"I will store {key}."], f"Put {key} in .env", mode="auto")
    rig.file(".env", f"API_TOKEN={key}\n")
    served = rig.client.call(p.ViewMarkdown(session_id=rig.sessions[-1])).text
    for document in (served, rig.cli("sessions", "export", "--format", "markdown").stdout):
        assert document.startswith("# Put [secret] in .env\n") and key not in document


def test_usage_by_session_has_titles_whole_trees_and_every_row(own):
    used = p.Usage(input=1111, cache_read=222, output=33)
    calls = [Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Help out.", "name": "aide"})]
    parent = steps(*(Reply(calls=[call], usage=used) for call in calls), Reply("Done.", usage=used))
    own.start(lambda asked: Reply("Hi.", usage=used) if "Help out." in asked.prompts[0] else parent(asked), "Count me.")
    own.idle()
    figures = [f"{len(own.model.requests) * number:,}" for number in (1, 1111, 222, 0, 33)]
    for number in range(11):
        own.turn(["Done."], f"Another {number}")
    lines = own.cli("usage", "--by", "session").stdout.splitlines()
    (tree,) = (line for line in lines if "Count me." in line)
    assert tree.partition("Count me.")[2].split()[:5] == figures
    assert (sum("Another" in line for line in lines), any("aide" in line for line in lines)) == (11, False)
