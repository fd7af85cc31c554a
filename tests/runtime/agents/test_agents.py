import contextlib
import subprocess
import sys
import threading
from collections import Counter

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.features.mcp.support import serve, warnings
from tests.rig import bash, gated, is_alive, refusal, steps, until

LOAD = Call("load_tools", {"group": "agents"})
WAIT = Call("agent_wait")
UNTIL_STARTED = bash("until [ -e started ]; do sleep 0.02; done")


def spawn(name, **arguments):
    return Call("agent_spawn", {"prompt": name, "name": name, **arguments})


def cast(**scripts):
    """A script for each session, by the first word of its first prompt. The root's is `Do`."""
    return lambda request: scripts[request.prompts[0].split()[0]](request)


def parent(*calls, then=()):
    return steps(LOAD, *calls, *then, "Over.")


def requests_of(rig, word):
    return [request for request in rig.model.requests if request.prompts[0].startswith(word)]


def agents(rig):
    return {agent.name: agent for agent in rig.client.call(p.AgentGraphQuery(session_id=rig.sessions[-1])).agents}


def test_a_childs_result_wakes_its_idle_parent_once(rig):
    release = threading.Event()
    rig.turn(cast(Do=parent(spawn("scout", tools=["read", "Grep"])), scout=steps(Reply("Found it.", stall=release))))
    assert rig.snapshot().session.status == "running"
    release.set()
    rig.idle()
    assert requests_of(rig, "Do")[-1].prompts[1:] == ["<host-notice>Agent scout completed.\nFound it.</host-notice>"]
    assert requests_of(rig, "scout")[0].tools == ["Read", "Grep"]
    assert [row.id for row in rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions] == rig.sessions
    child = agents(rig)["scout"].id
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))
    assert refusal(lambda: rig.snapshot(child)).code == "not_found"


def test_a_result_that_is_waited_for_comes_once_and_an_ended_child_can_be_given_more(rig):
    hold = threading.Event()
    more = Call("agent_send", {"agent": "A", "message": "And again."})
    script = cast(Do=parent(spawn("a"), WAIT, more, WAIT), a=lambda r: Reply(f"Answer {len(r.prompts)}.", stall=hold))
    rig.start(script)
    until(lambda: "agent_wait" in [event.name for event in rig.events(p.ToolDispatched)], "the wait")
    hold.set()
    rig.idle()
    last = requests_of(rig, "Do")[-1]
    assert last.results[2] == "Agent a completed.\nAnswer 1."
    assert (last.raw.count(b"Answer 1."), last.raw.count(b"Answer 2.")) == (1, 1)


def test_a_child_waits_for_those_it_comes_after_and_gets_their_results(rig):
    calls = [spawn("a"), spawn("b", after=["a"]), spawn("bad"), spawn("c", after=["b", "bad"]), WAIT]
    rig.start(cast(Do=parent(*calls), a=steps("Forty-two."), b=steps("Used it."), bad=steps(Reply("No.", status=400))))
    rig.idle()
    assert "Agent a completed.\nForty-two." in requests_of(rig, "b\n")[0].prompts[0]
    assert [agent.status for agent in agents(rig).values()] == ["completed", "completed", "failed", "cancelled"]
    assert "bad, which it came after" in agents(rig)["c"].result


def test_a_grandchilds_approval_surfaces_at_the_root_and_clients_get_the_graph(rig):
    write = Call("Write", {"path": "made", "content": "x"})
    middle = steps(spawn("leaf"), WAIT, "Passed on.")
    rig.model.play(
        cast(Do=parent(spawn("middle", tools=["agents", "Write"]), WAIT), middle=middle, leaf=steps(write, "Done."))
    )
    session, frames = rig.session(mode="ask"), []
    rig.start(session=session)
    asked = rig.asked()
    assert (asked.agent, asked.session_id, asked.tool) == ("leaf", agents(rig)["leaf"].id, "Write")
    assert [row["id"] for row in rig.json("pending")] == [asked.id]
    assert rig.client.call(p.InteractionList(session_id=session)).interactions[0].id == asked.id
    with contextlib.closing(rig.client.follow(session, on_live=frames.append)) as items:
        next(items)
        rig.answer(asked)
        assert rig.snapshot().interactions == ()
        next(item for item in items if isinstance(item, p.TurnEnded))
    assert ("leaf", "completed") in [(frame.agent.name, frame.agent.status) for frame in frames]
    assert rig.file("made").exists()


def test_stopping_the_root_stops_the_tree_and_wakes_nobody(rig):
    middle = steps(spawn("leaf"), "Left it running.")
    calls = [spawn("middle", tools=["agent_spawn", "Bash"]), spawn("next", after=["middle"])]
    rig.turn(cast(Do=parent(*calls), middle=middle, leaf=steps(bash(gated()))))
    pid = rig.started()
    assert rig.cli("stop").stdout == "Stopped.\n"
    assert {agent.status for agent in agents(rig).values()} == {"cancelled"}
    assert (is_alive(pid), rig.snapshot().session.status, len(rig.events(p.TurnStarted))) == (False, "idle", 1)


def test_the_parent_can_cancel_a_child_and_a_steer_ends_its_wait(rig):
    calls = [
        spawn("slow"),
        UNTIL_STARTED,
        Call("agent_wait", {"timeout_seconds": 0.01}),
        WAIT,
        Call("agent_cancel", {"agent": "slow"}),
    ]
    rig.start(cast(Do=parent(*calls, WAIT, Call("agent_list")), slow=steps(bash(gated()))))
    rig.started()
    until(lambda: len(rig.events(p.ToolDispatched)) == 5, "the second wait")
    rig.send("Enough.", steer=True)
    rig.idle()
    assert requests_of(rig, "Do")[-1].results[3:5] == ["slow: running"] * 2
    assert requests_of(rig, "Do")[-1].results[-1] == "slow: cancelled"


def test_a_child_gets_no_more_than_its_parent_has(rig):
    causes = {
        "above your own mode": {"mode": "full"},
        "cannot have Bash": {"tools": ["Bash"]},
        "cannot have Automation": {"tools": ["Automation"]},
        "no agent 'nobody'": {"after": ["nobody"]},
        "nowhere": {"model": "nowhere/x"},
        "no such preset": {"preset": "ghost"},
    }
    session = rig.session(mode="ask", tools=("agent_spawn", "Read", "Automation"))
    rig.turn([Reply(calls=[spawn("x", **arguments) for arguments in causes.values()]), "Done."], session=session)
    for cause, result in zip(causes, rig.events(p.ToolFinished), strict=True):
        assert (result.status, cause in result.text) == ("error", True), result.text
    assert agents(rig) == {}


def test_a_child_follows_its_parents_mode_down_and_keeps_its_deny_rules(rig):
    rig.configure('[permissions]\ndeny = ["Read(.env)"]')
    rig.file(".env", "KEY=1")
    child = steps(Call("Read", {"path": ".env"}), bash(gated()), Call("Write", {"path": "x", "content": "x"}), "Done.")
    rig.turn(cast(Do=parent(spawn("a")), a=child))
    rig.started()
    key = agents(rig)["a"].id
    rig.client.call(p.SessionConfigure(session_id=rig.sessions[-1], mode="read-only"))
    rig.once(lambda snapshot: snapshot.session.mode == "read-only", key)
    assert refusal(lambda: rig.client.call(p.SessionConfigure(session_id=key, mode="auto"))).code == "forbidden"
    rig.idle()
    assert [event.status for event in rig.events(p.ToolFinished, key)] == ["denied", "cancelled", "denied"]


def test_the_depth_is_bounded(rig):
    deeper = steps(spawn("deeper", tools=["agents"]), WAIT, "Over.")
    rig.start(cast(Do=parent(spawn("deeper", tools=["agents"]), WAIT), deeper=deeper))
    rig.idle()
    assert len(rig.client.call(p.AgentGraphQuery(session_id=rig.sessions[-1])).agents) == 3
    assert any("3 levels deep" in text for request in rig.model.requests for text in request.results)


def test_the_width_is_bounded(rig):
    waiting = [spawn(f"w{n}", after=["first"]) for n in range(64)]
    sends = [Call("agent_send", {"agent": name, "message": "More."}) for name in ("ended", "first")]
    lead = parent(spawn("ended"), WAIT, Reply(calls=[spawn("first"), *waiting, *sends]))
    rig.turn(cast(Do=lead, ended=steps("Done."), first=steps(bash(gated()))))
    assert ["64 agents" in event.text for event in rig.events(p.ToolFinished)[-4:]] == [False, True, True, False]
    rig.stop()


def test_a_cost_limit_covers_the_whole_tree(rig):
    rig.configure("[connections.scripted.models.model]\nprice = {input = 0, output = 1}")

    def spender(request):
        return Reply(calls=[bash(f"echo {len(request.results)}")], usage=p.Usage(output=1_000_000))

    rig.start(cast(Do=parent(spawn("a"), spawn("b"), WAIT), a=spender, b=spender), limits=p.Limits(max_cost=10))
    assert rig.idle().turn.error.code == "max_cost"
    assert 10 <= len(requests_of(rig, "a") + requests_of(rig, "b")) < 20  # alone, each could have made 10


def test_presets_load_from_both_folders_and_a_broken_one_is_named_once(rig):
    front = "\ufeff---\r\nname: Reviewer\r\ndescription: Use when: code changed\r\ntools: Read, Task, Bash(git:*)\r\n"
    rig.file(".claude/agents/r.md", f"{front}model: sonnet\r\n---\r\nBe strict.\r\n")
    rig.file(".moorage/agents/other.md", "---\nmodel: scripted/small\ndisallowedTools: [Bash]\n---\nBe quick.")
    rig.file(".moorage/agents/leak.md").symlink_to(rig.root.config)
    calls = [spawn("a", preset="reviewer"), spawn("b", preset="other"), WAIT]
    rig.start(cast(Do=parent(*calls), a=steps("Fine."), b=steps("Fine.")))
    rig.idle()
    (a,), (b,) = requests_of(rig, "a"), requests_of(rig, "b")
    assert (a.tools, a.body["model"], b"Be strict." in a.raw) == (["Read", "Bash", "agent_spawn"], "model", True)
    assert (b.body["model"], "Bash" in b.tools, "Edit" in b.tools) == ("small", False, True)
    assert b"- reviewer: Use when: code changed" in requests_of(rig, "Do")[0].raw
    skipped, aliased = (warning.text for warning in rig.events(p.HostWarning))
    assert "leak.md is skipped" in skipped and "runs on its parent's model, and not on sonnet" in aliased
    assert "the limit in Bash(git:*)" in rig.cli("doctor").stdout


def test_a_key_in_a_preset_reaches_neither_a_log_nor_a_model(rig):
    rig.environment["OPENAI_API_KEY"] = key = "sk-only-for-this-test"
    rig.file(".claude/agents/r.md", f"---\ndescription: Uses {key}\n---\nUse {key}.")
    rig.start(cast(Do=parent(spawn("a", preset="r"), WAIT), a=steps("Fine.")))
    rig.idle()
    assert b"Use [secret]." in requests_of(rig, "a")[0].raw
    assert key not in str(rig.events()) and not any(key.encode() in request.raw for request in rig.model.requests)


def test_a_server_named_in_a_preset_or_a_list_stands_for_its_tools(rig):
    serve(rig, tools=[{"name": name} for name in ("get", "put")])
    get, put = "mcp__docs__get", "mcp__docs__put"
    rig.file(".claude/agents/a.md", "---\ntools: Read, mcp__docs, mcp__gone\n---\nLook.")
    rig.file(".claude/agents/b.md", "---\ntools: mcp__Docs__*\ndisallowedTools: mcp__docs__p*\n---\nLook.")
    calls = [spawn("a", preset="a"), spawn("b", preset="b"), spawn("c", tools=["mcp__gone"]), WAIT]
    rig.turn(cast(Do=parent(*calls), a=steps("Fine."), b=steps("Fine.")))
    assert [requests_of(rig, name)[0].tools for name in "ab"] == [["Read", get, put], [get]]
    assert "cannot have mcp__gone" in requests_of(rig, "Do")[-1].results[3]
    script = cast(Do=steps(spawn("d", preset="a"), WAIT, "Over."), d=steps("Fine."))
    rig.turn(script, session=rig.session(tools=("agent_spawn", "agent_wait", put)))
    assert requests_of(rig, "d")[0].tools == [put]


def test_a_preset_that_would_be_misread_is_skipped(rig):
    rig.file(".claude/agents/blank.md", "")
    rig.file(".claude/agents/odd.md", "---\ntools:\n  bash: false\n---\nLook.")
    rig.file(".claude/agents/README.md", "About these.")
    rig.turn(parent(spawn("a", preset="odd")))
    assert "presets are: none" in rig.events(p.ToolFinished)[-1].text
    assert all(cause in text for cause, text in zip(["empty", "a table"], warnings(rig), strict=True))


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_presets_behind_a_link_or_with_odd_file_names_do_not_stop_a_turn(rig):
    rig.file(".claude/agents/caf\udce9.md", "Look.")
    rig.file(".claude/agents/vid\udce9.md", "")
    rig.file(".claude/agents/team").symlink_to(rig.file("shared/linked.md", "Look.").parent)
    assert rig.turn(parent(spawn("a", preset="none"))).status == "completed"
    assert "presets are: caf\ufffd, linked" in rig.events(p.ToolFinished)[-1].text


def test_a_child_whose_goal_gave_up_or_that_never_began_is_reported_so(rig):
    goal = Call("GoalSet", {"condition": "Never.", "check": "false", "max_iterations": 1})
    again = Call("agent_send", {"agent": "b", "message": "Go anyway."})
    calls = [spawn("a", tools=["GoalSet"]), spawn("b", after=["a"]), WAIT, again, WAIT]
    rig.start(cast(Do=parent(*calls), a=steps(goal, "All done.")))
    a, b = rig.idle().agents
    assert (a.status, "out of iterations" in a.result, "Spawn another" in b.result) == ("failed", True, True)


def test_a_fork_leaves_the_children_to_the_original(rig):
    rig.turn(cast(Do=parent(spawn("a")), a=steps(bash(gated()), "Done.")))
    rig.started()
    fork = rig.client.call(p.SessionFork(session_id=rig.sessions[-1]))
    assert (fork.status, rig.snapshot(fork.id).agents[0].status) == ("idle", "cancelled")
    rig.file("go", "")
    assert rig.idle().agents[0].status == "completed"


@pytest.mark.e2e
def test_a_goal_fans_out_to_eight_worktrees_and_each_result_arrives_once_through_two_kills(own):
    names, gate, ledger = [f"part{n}" for n in range(8)], own.file("gate"), own.workspace.parent / "ledger"
    own.file(".gitignore", "gate*")
    git = "git -c user.name=t -c user.email=t@example.com"
    subprocess.run(f"git init -q && git add -A && {git} commit -qm start", shell=True, cwd=own.workspace, check=True)

    def child(request):
        name = request.prompts[0]
        wait = f"until [ -e {gate}{int(name[-1]) % 2} ]; do sleep 0.1; done"
        work = f"echo {name} >> {ledger}; {wait}; echo {name} > {name} && git add -A && {git} commit -qm {name}"
        return steps(bash(work), f"Result of {name}.")(request)

    def lead(request):
        merge = bash(f"for b in $(git branch --list 'moorage/*' --format='%(refname)'); do {git} merge -q $b; done")
        if len(request.results) < 2:
            return Reply(calls=[spawn(name, worktree=True) for name in names] if request.results else [LOAD])
        is_sent_on = "does not hold yet" in request.prompts[-1] and len(request.results) == 9
        return Reply(calls=[merge]) if is_sent_on else "Waiting."

    own.model.play(cast(Do=lead, **dict.fromkeys(names, child)))
    own.client.call(p.GoalSet(session_id=own.session(), condition="Do all.", check=f"ls {' '.join(names)}"))
    until(lambda: ledger.exists() and len(ledger.read_text().split()) == 8, "the children's commands")
    own.kill_host()
    own.file("gate0", "")
    own.once(lambda snapshot: any(agent.status == "completed" for agent in snapshot.agents))
    own.file("gate1", "")
    own.kill_host()
    assert own.idle().goal.status == "achieved"
    assert sorted(ledger.read_text().split()) == names
    heard = Counter(event.text.rpartition("\n")[2] for event in own.events(p.UserMessage) if event.origin == "agent")
    assert heard == {f"Result of {name}.": 1 for name in names}
