import base64
import json

from moorage import protocol as p
from tests.features.links.machines import DEAD
from tests.rig import bash, refusal, steps, until


def descriptor_of(pair):
    return pair.gateway.request("GET", "/.well-known/moorage").json


def knows(stand_in, *secrets):
    heard = b"".join(stand_in.heard)
    heard += b"".join(base64.b64decode(headers["Authorization"].split()[1]) for headers, _ in stand_in.posts)
    return any(spelt.encode() in heard for secret in secrets for spelt in (secret, secret.replace("-", "")))


def test_a_link_is_added_listed_used_and_removed_by_command(pair):
    laptop, box = pair.laptop, pair.box
    added = laptop.cli("links", "add", DEAD, f"127.0.0.1:{pair.gateway.port}", "--access", "Auto", input=pair.code())
    assert added.stdout.startswith(f"Linked box ({pair.id[:12]}), with auto access")
    (row,) = laptop.json("links", "list")
    assert [row[key] for key in ("id", "label", "access", "status")] == [
        descriptor_of(pair)["id"],
        "box",
        "auto",
        "ready",
    ]
    box.model.play(steps(bash("echo $WHOSE > made"), "It is made."))
    done = laptop.cli("run", "--on", pair.id[:6], "--cwd", box.workspace, "Make it.")
    assert (done.returncode, done.stdout, box.file("made").read_text()) == (0, "It is made.\n", "gateway\n")
    assert "(box/default, auto)" in done.stderr and "• Bash echo" in done.stderr and laptop.model.requests == []
    assert "files are on box" in laptop.cli("diff").stderr
    assert "has ended" in laptop.cli("links", "remove", "box").stdout
    assert (pair.links(), pair.links(box)) == ((), ())
    assert "The machines are: none" in laptop.cli("run", "--on", "box", "Again.").stderr


def test_a_machine_cannot_link_itself_or_use_an_open_address(pair):
    adding = p.LinkAdd(addresses=(pair.gateway.url,), code=pair.code())
    assert "this machine itself" in refusal(lambda: pair.box.client.call(adding)).message
    for address in ("http://box.example:7420", "box", "https://me:word@box.example", "ftp://box", "https://[", ""):
        assert refusal(lambda at=address: pair.link(at=at or " ")).code == "invalid_request"
    assert pair.laptop.client.call(adding).status == "ready"


def test_an_attempt_may_be_made_again_and_its_code_is_good_for_no_other(pair, stand_in):
    relay = stand_in()
    relay.loses_reply = lambda number: number == 2
    adding = p.LinkAdd(addresses=(relay.url,), code=pair.code())
    assert pair.laptop.client.call(adding).id == pair.laptop.client.call(adding).id
    assert len(pair.links(pair.box)) == 1
    assert (
        refusal(lambda: pair.laptop.client.call(p.LinkAdd(addresses=(relay.url,), code=adding.code))).code
        == "invalid_code"
    )


def test_linking_again_ends_the_old_link(pair):
    pair.link("ask")
    pair.link("auto")
    until(lambda: [link.access for link in pair.links(pair.box)] == ["auto"])
    assert [link.access for link in pair.links()] == ["auto"]


def test_a_stand_in_that_copies_the_descriptor_or_has_its_own_key_learns_no_code(pair, stand_in):
    real, code = descriptor_of(pair), pair.code()
    copier = stand_in(descriptor=json.dumps(real).encode(), reply=b"x" * 80)
    own_key = stand_in(descriptor=json.dumps(real | {"key": base64.b64encode(b"k" * 32).decode()}).encode())
    error = refusal(lambda: pair.laptop.client.call(p.LinkAdd(addresses=(copier.url, own_key.url), code=code)))
    assert "does not hold the machine's key" in error.message and "was not made by the machine" in error.message
    link = pair.laptop.client.call(p.LinkAdd(addresses=(copier.url, own_key.url, pair.gateway.url), code=code))
    assert link.addresses == (pair.gateway.url,)
    assert copier.posts and not own_key.posts and not knows(copier, code, pair.token())


def test_a_relay_learns_nothing_and_repeats_nothing_by_sending_it_all_again(pair, stand_in):
    laptop, relay, code = pair.laptop, stand_in(), pair.code()
    laptop.client.call(p.LinkAdd(addresses=(relay.url,), code=code))
    pair.start_there(steps(bash("echo once >> count"), "A private answer."))
    assert laptop.wait().answer == "A private answer."
    assert not knows(relay, code, pair.token(), "private answer", "echo once")
    before = pair.box.events(session=pair.there()), pair.links(pair.box), pair.sessions_on_box()
    assert {relay.pass_on("POST", "/mcp", *request)[0] for request in list(relay.posts)} == {200}
    assert (pair.box.events(session=pair.there()), pair.links(pair.box), pair.sessions_on_box()) == before


def test_a_links_token_opens_nothing_else_and_an_unsealed_request_is_refused(pair):
    pair.link()
    for method, path in (("GET", "/pairing"), ("POST", "/mcp")):
        assert pair.gateway.request(method, path, token=pair.token()).status == 401
    for size in (10, 1 << 20):
        headers = {"Authorization": "Moorage-Link AAAA", "Content_Length": str(size)}
        assert pair.gateway.request("POST", "/mcp", b"x" * 10, **headers).status == 401


def test_a_machine_that_is_away_is_listed_so_and_refuses_a_run_at_once(pair, stand_in):
    relay = stand_in()
    pair.link(at=relay.url)
    relay.loses_reply = lambda number: True
    assert pair.laptop.client.call(p.LinkList(probe=True)).links[0].status == "unreachable"
    assert refusal(lambda: pair.start_there(["Done."])).code == "machine_unreachable"
    relay.loses_reply = lambda number: False
    assert pair.laptop.client.call(p.LinkList(probe=True)).links[0].status == "ready"
