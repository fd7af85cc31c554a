import asyncio
from functools import partial

import msgspec
import pytest

from moorage import protocol as p
from moorage.features.links import channel, wire
from moorage.features.links.store import SavedLinks
from moorage.testing import Call
from tests.features.links.machines import AGENTS, MACHINES, git
from tests.rig import bash, gated, is_alive, refusal, steps, until

pytestmark = pytest.mark.e2e

GO = wire.SendMessage(work="w", turn_id="turn", message_id="m", text="Go.", images=(), limits=p.Limits())


def begin(folder, mode="ask"):
    return wire.CreateSession(work="w", path=str(folder), mode=mode, model=None, tools=None, prompt="")


def ask_box(pair, token, request):
    (link,) = msgspec.json.decode((pair.laptop.root.secrets / "links.json").read_bytes(), type=SavedLinks).links
    return asyncio.run(channel.ask(pair.gateway.url, link.key, token, request))


@pytest.mark.parametrize(("access", "mode", "lower"), [("auto", "full", "auto"), ("full", "ask", "ask")])
def test_work_runs_at_the_lower_of_the_links_access_and_the_callers_mode(pair, access, mode, lower):
    pair.link(access)
    pair.start_there(["Done."], mode)
    pair.laptop.wait()
    assert pair.laptop.snapshot().session.mode == pair.box.snapshot(pair.there()).session.mode == lower


def test_the_box_holds_a_link_to_its_access_whatever_the_laptop_asks_for(pair):
    box = pair.box
    pair.link("auto")
    box.model.play(steps(Call("Write", {"path": "/var/tmp/moorage-fence/m", "content": ""}), "Done."))
    ask = partial(ask_box, pair, pair.token())
    box.sessions.append(ask(begin(box.workspace, "full")).session_id)
    assert box.snapshot().session.mode == "auto"
    ask(wire.ChangeMode("w", "change", "full"))
    assert box.snapshot().session.mode == "auto"
    raising = p.SessionConfigure(session_id=box.sessions[-1], mode="full")
    assert refusal(lambda: box.client.call(raising)).code == "forbidden"
    ask(GO)
    assert refusal(partial(ask, wire.AnswerInteraction("w", box.asked().id, p.Answer(allow=True)))).code == "forbidden"
    assert box.events(p.ToolDispatched) == []


@pytest.mark.parametrize(("access", "mode"), [("auto", "full"), ("full", "auto")])
def test_work_below_full_mode_starts_only_in_the_folders_that_a_paired_device_may_use(pair, access, mode):
    pair.link(access)
    for path in ("/etc", "~", str(pair.box.root.path)):
        pair.start_there(["Done."], mode, path=path)
        assert pair.laptop.wait().error.code == "forbidden"
    assert pair.box.model.requests == []


def test_a_links_work_and_its_children_carry_its_origin_and_can_schedule_and_link_nothing(pair):
    pair.link()
    onward = Call("agent_spawn", {"prompt": "On.", "machine": "box"})
    child = Call("agent_spawn", {"prompt": "Child.", "tools": ["agents"]})
    later = Call("Automation", {"action": "create", "prompt": "Later.", "after_seconds": 1000})
    top, inner = steps(AGENTS, MACHINES, later, onward, child, Call("agent_wait"), "Done."), steps(onward, "Over.")
    pair.start_there(lambda request: (inner if request.prompts[0] == "Child." else top)(request))
    assert pair.laptop.wait().answer == "Done."
    last, of_child = pair.box.model.requests[-1], [r for r in pair.box.model.requests if r.prompts[0] == "Child."][-1]
    assert not {"Automation", "secret_request", "environment_list"} & set(last.tools)
    assert pair.box.client.call(p.AutomationList()).automations == ()
    assert all("capability_denied: the link from laptop" in result for result in (last.results[3], of_child.results[0]))
    (agent,) = pair.box.snapshot(pair.there()).agents
    assert pair.box.snapshot(agent.id).settings.origin.pairing_id == pair.links(pair.box)[0].id


def test_a_link_cannot_name_the_owners_sessions_or_another_links(pair):
    owners = pair.box.start(["Done."])
    pair.box.wait()
    pair.link()
    pair.start_there(["Done."])
    pair.laptop.wait()
    ask = partial(ask_box, pair)
    assert ask(pair.token(), wire.FollowSession(pair.laptop.sessions[-1], 0)).ended.status == "completed"
    ask("", wire.RedeemCode(pair.code(), other := "t" * 32, "other", "full"))
    for token, name in ((pair.token(), owners), (other, pair.there()), (other, pair.laptop.sessions[-1])):
        for request in (
            wire.FollowSession(name, 0),
            wire.StopTurn(name, "turn"),
            wire.ChangeMode(name, "change", "ask"),
        ):
            assert refusal(partial(ask, token, request)).code == "not_found"
    assert refusal(partial(ask, "", wire.FollowSession(owners, 0))).code == "incompatible"


def test_a_link_gets_no_patch_of_a_repository_that_lies_around_its_folder(pair):
    pair.box.file("private", "Not for links.")
    pair.box.file("open").mkdir()
    git(pair.box.workspace, "init")
    pair.link("read-only")
    ask = partial(ask_box, pair, pair.token())
    ask(begin(pair.box.file("open")))
    empty_tree = git(pair.box.workspace, "write-tree").strip()
    assert "not in a copy" in refusal(partial(ask, wire.CollectPatch("w", empty_tree))).message


def test_work_whose_stop_came_before_its_message_is_reported_as_cancelled(pair):
    pair.link()
    ask = partial(ask_box, pair, pair.token())
    ask(begin(pair.box.workspace))
    ask(wire.StopTurn("w", "turn"))
    ask(GO)
    assert (ask(wire.FollowSession("w", 0)).ended.status, pair.box.model.requests) == ("cancelled", [])


@pytest.mark.parametrize("how", ["revoke", "remove", "expire"])
def test_the_end_of_a_link_stops_its_work(pair, how):
    laptop, box = pair.laptop, pair.box
    pair.link(seconds=10 if how == "expire" else 1000)
    pair.start_there(steps(bash(gated()), "Done."))
    pid, there = box.started(), pair.there()
    if how != "expire":
        rig, name = (box, "laptop") if how == "revoke" else (laptop, "box")
        assert rig.cli("links", how, name).returncode == 0
    until(lambda: not is_alive(pid), "the command to end")
    assert (box.wait(there).status, laptop.wait().status) == ("cancelled", "failed")
    assert [link.status for link in pair.links()] == {"revoke": ["revoked"], "remove": [], "expire": ["expired"]}[how]
    assert box.snapshot(box.client.call(p.SessionFork(session_id=there)).id).settings.origin is None
