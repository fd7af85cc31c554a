"""Delegation while a host, the gateway or the network fails."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import trustme

from moorage import protocol as p
from moorage.features.links.channel import REQUEST_LABEL
from moorage.features.links.encryption import SealedExchange
from moorage.root import is_locked
from moorage.store.identity import load_identity
from moorage.testing import Call, ScriptedModel
from tests.features.links.machines import AGENTS, Pair, StandIn, clone_on_both, git
from tests.frontends.gateway.site import Gateway
from tests.rig import Rig, bash, gated, is_alive, shut_down, steps, until

pytestmark = pytest.mark.e2e

SPAWN = Call("agent_spawn", {"prompt": "Build.", "name": "builder", "machine": "box"})
CLONE_NEWNET = 0x40000000


def delegate(pair, work):
    """The parent ends its turn, so the result must wake it."""
    pair.box.model.play(steps(bash(f"echo ran >> count; cd {pair.box.workspace}; {work}"), "Built."))
    pair.laptop.start(steps(AGENTS, SPAWN, "Over."))


def check_done_once(pair):
    laptop = pair.laptop
    (agent,) = laptop.idle().agents
    assert (agent.status, agent.result) == ("completed", "Built.")
    git(laptop.workspace, "apply", *agent.patches)
    assert (laptop.file("count").read_text(), len(pair.sessions_on_box())) == ("ran\n", 1)
    assert [event.origin for event in laptop.events(p.UserMessage)] == ["user", "agent"]
    assert [event.status for event in laptop.events(p.ToolFinished, agent.id)] == ["ok"]
    assert len(pair.box.events(p.UserMessage, pair.there(agent.id))) == 1


@pytest.mark.parametrize("victim", ["laptop", "box", "gateway"])
def test_work_finishes_once_though_a_process_is_killed_after_each_kind_of_request(own_pair, victim):
    """The box has acted on the request each time, and the laptop has not heard so."""
    pair, killed = own_pair, []
    clone_on_both(pair)

    def kill(kind):
        killed.append(kind)
        if victim == "gateway":
            pair.gateway.kill()
            pair.gateway.start()
        else:
            os.kill(pid := getattr(pair, victim).registration()["pid"], 9)
            until(lambda: not is_alive(pid), "the host to die")

    def loses_reply(number):
        private = load_identity(pair.box.root.secrets).private
        headers, body = relay.posts[number - 1]
        plain = SealedExchange.unseal(headers["Authorization"].split()[1], private).decrypt(body, REQUEST_LABEL)
        if is_first := (kind := msgspec.msgpack.decode(plain)["type"]) not in killed:
            kill(kind)
        return is_first

    with contextlib.closing(StandIn(pair.gateway.port)) as relay:
        pair.link(at=relay.url)
        relay.loses_reply = loses_reply
        delegate(pair, gated())
        pair.box.started()
        until(lambda: "Follow" in killed, "the first report")
        pair.box.file("go", "")
        check_done_once(pair)
    assert killed == ["Locate", "Begin", "Send", "Follow", "Collect"]


def test_a_stop_stays_owed_through_a_crash_and_the_sessions_deletion(own_pair):
    laptop, box = own_pair.laptop, own_pair.box
    own_pair.link()
    own_pair.start_there(steps(bash(gated()), "Done."))
    pid = box.started()
    own_pair.gateway.kill()
    assert laptop.stop().status == "cancelled"
    laptop.client.call(p.SessionDelete(session_id=laptop.sessions[-1]))
    laptop.kill_host(keeper_too=True)
    assert "unreachable, 1 stop owed" in laptop.cli("links").stdout and is_alive(pid)
    own_pair.gateway.start()
    until(lambda: not is_alive(pid) and own_pair.links()[0].owed_stops == 0, "the stop to arrive")


def test_an_old_stop_lets_the_host_exit_and_the_next_one_delivers_it(own_pair):
    laptop = own_pair.laptop
    own_pair.link()
    own_pair.start_there(steps(bash(gated()), "Done."))
    pid = own_pair.box.started()
    own_pair.gateway.kill()
    laptop.stop()
    own_pair.rewrite("stops", since=0)
    laptop.configure("[host]\nidle_exit_seconds = 0.5")
    assert own_pair.links()[0].owed_stops == 1
    laptop.client.close()
    until(lambda: not is_locked(laptop.root.host_lock), "the host to exit")
    own_pair.gateway.start()
    laptop.status()
    until(lambda: not is_alive(pid), "the stop to arrive")


def test_an_answer_that_is_given_while_the_box_is_away_arrives_after_a_crash(own_pair):
    laptop = own_pair.laptop
    own_pair.link()
    own_pair.start_there(steps(bash("echo ran >> count"), "Done."), "ask")
    asked = laptop.asked()
    own_pair.gateway.kill()
    laptop.answer(asked)
    laptop.kill_host(keeper_too=True)
    own_pair.gateway.start()
    assert (laptop.wait().answer, own_pair.box.file("count").read_text()) == ("Done.", "ran\n")
    assert len(laptop.events(p.InteractionOpened)) == 1


def test_a_new_host_hears_of_an_approval_that_was_given_there(own_pair):
    laptop, box = own_pair.laptop, own_pair.box
    own_pair.link()
    own_pair.start_there(steps(bash("touch made"), "Done."), "ask")
    laptop.asked()
    there = own_pair.there()
    laptop.kill_host(keeper_too=True)
    box.answer(box.snapshot(there).interactions[0])
    assert laptop.once(lambda now: now.session.status == "idle").turn.answer == "Done."


class Network(ThreadPoolExecutor):
    """One thread in a network namespace of its own. Its sockets, and the processes that it starts, are there too."""

    def __init__(self):
        super().__init__(1)
        if self.do(lambda: ctypes.CDLL(None).unshare(CLONE_NEWNET)):
            pytest.skip("needs the right to make a network namespace")
        self.id = self.do(threading.get_native_id)
        self.run("ip link set lo up")

    def do(self, work, *arguments):
        return self.submit(work, *arguments).result()

    def run(self, command):
        self.do(lambda: subprocess.run(command, shell=True, check=True))

    def rig(self, stack, folder):
        folder.mkdir()
        model = self.do(lambda: stack.enter_context(ScriptedModel()))
        rig = stack.enter_context(contextlib.closing(Rig(folder / "root", folder / "ws", model)))
        stack.callback(shut_down, rig.root)
        self.do(rig.status)
        return rig


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("nft", path="/usr/sbin"), reason="needs nftables")
def test_work_finishes_once_across_a_partition_between_two_network_namespaces(tmp_path):
    trustme.CA().issue_cert("box").private_key_and_cert_chain_pem.write_to_path(certificate := tmp_path / "box.pem")
    with Network() as near, Network() as far, contextlib.ExitStack() as stack:
        near.run(f"ip link add wire type veth peer name wire netns {far.id}")
        for number, side in enumerate((near, far), 1):
            side.run(f"ip address add 10.77.0.{number}/30 dev wire && ip link set wire up")
        laptop, box = near.rig(stack, tmp_path / "laptop"), far.rig(stack, tmp_path / "box")
        gateway = far.do(Gateway, box.root.path, "--bind=10.77.0.2", f"--tls-cert={certificate}")
        stack.callback(gateway.kill)
        clone_on_both(pair := Pair(laptop, box, gateway))
        pair.link()
        delegate(pair, gated())
        box.started()
        rule = 'chain input { type filter hook input priority 0; iifname "wire" drop; }'
        for side in (near, far):
            side.run(f"nft 'table inet cut {{ {rule}; }}'")
        box.file("go", "")
        assert box.wait(pair.sessions_on_box()[0].id).answer == "Built."
        (agent,) = laptop.snapshot().agents
        assert "box cannot be reached" in laptop.next_event(p.HostWarning, agent.id).text
        assert laptop.snapshot().agents[0].status == "running"
        for side in (near, far):
            side.run("nft delete table inet cut")
        check_done_once(pair)
