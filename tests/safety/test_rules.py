import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.core.rules import Rules, Subject
from moorage.testing import Call, Reply
from moorage.workspace.files import open_regular
from moorage.workspace.sandbox.layout import Layout
from moorage.workspace.sandbox.policy import CLOSED, allows
from moorage.workspace.sandbox.seatbelt import Seatbelt
from moorage.workspace.scope import Scope
from tests.rig import bash, steps


@pytest.mark.parametrize(
    ("rule", "text", "matches"),
    [
        ("bash(git status*)", "git status -s", True),
        ("Bash(git push:*)", "git push", True),
        ("Bash(git *)", "gitk", False),
        ("Read(.env)", "/ws/deep/.env", True),
        ("Read(.env)", "/ws2/.env", False),
        ("READ(secrets/)", "/ws/secrets/a/b", True),
        ("Read(./a/*.pem)", "/ws/a/b/c.pem", False),
        ("Read(~/notes/**)", "/home/notes/a", True),
        ("Grep", "/anything", True),
        ("Read(../other/.env)", "/other/.env", True),
        ("Read(.)", "/ws/a", True),
        ("Read(~)", "/home/a", True),
        ("Read(/)", "/etc/a", True),
        ("WebFetch(domain:Example.test)", "example.test", True),
        ("WebFetch(example.test)", "example.test:8080", False),
        ("WebFetch(example.test:*)", "example.test:8080", True),
    ],
)
def test_a_rule_matches_what_its_reader_would_expect(rule, text, matches):
    subject = Subject("Read" if text.startswith("/") else "WebFetch" if ".test" in text else "Bash", text)
    assert Rules((rule,), (), "/ws", "/home").allows(subject) == matches


@pytest.mark.parametrize(
    ("allow", "deny", "host", "open_ports"),
    [
        ("*.example.test", "", "a.example.test", [80, 443]),
        ("10.0.*", "", "10.0.0.1", [80, 443]),
        ("example.test:8080", "", "example.test", [8080]),
        ("example.test:*", "example.test:22", "example.test", [80, 443, 8080]),
        ("*:*", "example.test", "example.test", []),
        ("[2001:db8::1]:22", "", "2001:db8::1", [22]),
        ("localhost", "", "localhost", [22, 80, 443, 8080]),
    ],
)
def test_an_allowed_host_is_open_on_the_web_s_ports_unless_others_are_named(allow, deny, host, open_ports):
    policy = CLOSED | {"allow": [allow], "deny": [deny]}
    assert [port for port in (22, 80, 443, 8080) if allows(policy, host, port)] == open_ports


def test_a_remembered_approval_matches_only_itself():
    rules = Rules((Subject("Bash", "rm *.o").as_rule(), Subject("Bash", "rm *").as_rule()))
    assert [rules.allows(Subject("Bash", text)) for text in ("rm *.o", "rm -rf x.o", "rm *", "rm")] == [
        True,
        False,
        True,
        False,
    ]


def test_every_part_of_a_command_must_be_allowed(rig):
    rig.configure('[permissions]\nallow = ["Bash(git *)"]')
    assert rig.outcome(bash("git init -q && git add -A 2>&1 | head"), "ask") == "ok"
    tails = (" && touch m", "; touch m", " | touch m", "\ntouch m", " $(touch m)", " `touch m`", " > m", " 'unclosed")
    commands = [*(f"git status{tail}" for tail in tails), "PAGER='touch m' git log"]
    assert {rig.outcome(bash(command), "ask") for command in commands} == {"ask"}


def test_a_denied_command_is_denied_in_any_dress_and_any_mode(rig):
    rig.configure('[permissions]\nallow = ["Bash"]\ndeny = ["Bash(git push*)"]')
    dresses = (
        "git -C . push",
        "A=1 git push",
        "sh -c 'git push'",
        "true; /usr/bin/git 'push'",
        "echo $(env A=1 git push)",
    )
    for mode in ("ask", "full"):
        rig.turn([Reply(calls=list(map(bash, dresses))), "Done."], mode=mode)
        assert [result.status for result in rig.events(p.ToolFinished)] == ["denied"] * len(dresses)
    assert rig.outcome(bash("echo git push"), "full") == "ok"


def test_a_denied_file_is_denied_to_every_tool_by_any_name(rig):
    rig.configure('[permissions]\ndeny = ["read(.env)"]')
    rig.file("app/.env", "hidden-value")
    rig.file("alias").symlink_to("app/.env")
    direct = [Call("Read", {"path": "alias"}), Call("Write", {"path": "app/.env", "content": ""}), bash("cat < alias")]
    searches = [Call("Grep", {"pattern": "hidden"}), bash("grep -rs hidden .")]
    rig.turn([Reply(calls=[*direct, *searches]), "Done."], mode="auto")
    results = rig.events(p.ToolFinished)
    assert [result.status for result in results] == [*["denied"] * 3, "ok", "error"]
    assert "hidden-value" not in repr(results)


def test_a_denied_name_is_denied_in_an_added_folder_too(rig):
    rig.configure('[permissions]\ndeny = ["Read(.env)"]')
    secret = rig.file("../added/.env", "hidden-value").resolve()
    session = rig.session(mode="auto", add_dirs=(str(secret.parent),))
    assert rig.use("Read", {"path": str(secret)}, session=session).status == "denied"
    assert "hidden-value" not in rig.use("Bash", {"command": "grep -rs hidden ../added"}, session=session).text


def test_allowing_the_network_or_typing_for_the_session_does_not_let_the_command_leave_the_sandbox(rig):
    online = bash("cat", needs=["network"], run_in_background=True)
    session = rig.start([Reply(calls=[online, online]), "Done."], mode="auto")
    rig.cli("answer", rig.asked().id, "allow", "--for-session")
    assert rig.wait().status == "completed"
    typing = Call("WriteStdin", {"ref": rig.snapshot().jobs[0].id, "input": "x", "wait_ms": 0})
    rig.start([Reply(calls=[typing, typing, bash("cat", needs=["unsandboxed"])]), "Done."], session=session)
    rig.cli("answer", rig.asked().id, "allow", "--for-session")
    assert "run with no sandbox" in rig.asked().reason


@pytest.mark.parametrize("less", ["typing", "folder"])
def test_leaving_the_sandbox_for_the_session_is_not_made_permanent_by_always_allowing_less(rig, less):
    rig.start([Reply(calls=[bash("cat", needs=["unsandboxed"], run_in_background=True)]), "Done."], mode="auto")
    rig.cli("answer", rig.asked().id, "allow", "--for-session")
    rig.wait()
    rig.file("../cache").mkdir()
    call = {
        "typing": Call("WriteStdin", {"ref": rig.snapshot().jobs[0].id, "input": "x", "wait_ms": 0}),
        "folder": bash("cat", needs=["network", "../cache"]),
    }[less]
    rig.start([Reply(calls=[call, call]), "Done."], session=rig.sessions[-1])
    rig.cli("answer", rig.asked().id, "allow", "--always")
    assert rig.wait().status == "completed"
    assert rig.outcome(bash("cat", needs=["unsandboxed"]), "auto") == "ask"


@pytest.mark.parametrize(("kind", "outcome"), [("allow", "ok"), ("deny", "denied")])
def test_a_rule_on_leaving_the_sandbox_covers_the_whole_network_too(rig, kind, outcome):
    rig.configure(f'[permissions]\n{kind} = ["Unsandboxed(true)"]')
    assert rig.outcome(bash("true", needs=["network"]), "auto") == outcome


def test_a_rule_with_a_wildcard_makes_no_folder_and_a_root_that_cannot_be_made_is_named(rig):
    rig.configure(f'[permissions]\nallow = ["Writable({rig.workspace.parent}/caches/*)"]')
    assert rig.outcome(bash("touch m"), "auto") == "ok" and not rig.file("../caches").exists()
    rig.configure(f'[sandbox]\nwritable_roots = ["{rig.file("../a-file", "")}/below"]')
    assert "Correct sandbox.writable_roots" in rig.use("Bash", {"command": "touch m"}, mode="auto").text


@pytest.mark.parametrize(("flag", "later"), [("--for-session", "ask"), ("--always", "ok")])
def test_an_approval_can_last_for_the_session_or_the_project(rig, flag, later):
    rig.start(steps(bash("touch m"), bash("ls; touch m m"), bash("mkdir n")), mode="ask")
    asked = rig.asked()
    assert "adds the rule Bash(touch *)" in rig.cli("pending").stdout
    rig.cli("answer", asked.id, "allow", flag)
    assert rig.asked().detail == "mkdir n"
    assert rig.outcome(bash("touch m"), "ask") == later
    assert list(rig.workspace.iterdir()) == [rig.file("m")]
    rig.cli("trust", "--revoke")
    assert rig.outcome(bash("touch m"), "ask") == "ask"


@pytest.mark.parametrize(("mode", "status"), [("auto-edit", "ok"), ("read-only", "denied")])
def test_a_change_of_mode_in_mid_turn_judges_the_open_approval_afresh(rig, mode, status):
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    rig.asked()
    rig.cli("sessions", "mode", mode)
    assert (rig.wait().status, rig.events(p.ToolFinished)[0].status) == ("completed", status)


@pytest.mark.parametrize("word", ["allow", "deny"])
def test_accepting_a_plan_raises_the_mode_and_starts_the_work(rig, word):
    rig.model.play(
        steps(Call("ProposePlan", {"plan": "1. Make m."}), Call("Write", {"path": "m", "content": ""}), "Done.")
    )
    proposed = rig.cli("run", "--mode", "read-only", "Plan it.")
    assert proposed.returncode == 3 and "1. Make m." in proposed.stderr
    rig.cli("answer", rig.json("pending")[0]["id"], word)
    rig.cli("wait")
    is_accepted = word == "allow"
    assert (rig.file("m").exists(), rig.json("sessions", "show")["mode"]) == (
        is_accepted,
        "auto" if is_accepted else "read-only",
    )
    assert ("ProposePlan" in rig.model.requests[-1].tools) != is_accepted


def test_a_project_s_configuration_acts_only_while_its_content_is_trusted(rig):
    own = rig.file(".moorage/config.toml", '\ufeffmodel = "scripted/theirs"\r\npermissions.allow = "Bash(touch *)"\r\n')

    def effect():
        return rig.outcome(bash("touch m"), "ask"), rig.model.requests[-1].body["model"]

    assert effect() == ("ask", "model") and "moorage trust" in rig.events(p.HostWarning)[0].text
    assert "scripted/theirs" in rig.cli("trust").stdout
    assert effect() == ("ok", "theirs") and list(own.parent.iterdir()) == [own]
    own.write_text(own.read_text() + "# changed")
    assert effect() == ("ask", "model")


def test_a_trusted_project_s_deny_rules_outlast_the_file_until_it_is_trusted_anew(rig):
    rig.file(".moorage/config.toml", 'permissions.deny = "Read(.env)"')
    rig.file(".env", "KEY=1")
    rig.cli("trust")
    assert rig.outcome(bash("echo > .moorage/config.toml"), "auto") == "ok"
    assert rig.outcome(Call("Read", {"path": ".env"}), "auto") == "denied"
    rig.cli("trust")
    assert rig.outcome(Call("Read", {"path": ".env"}), "auto") == "ok"


def test_a_path_is_opened_with_no_link_followed_anywhere_in_it(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/f").touch()
    (tmp_path / "swapped").symlink_to("real")
    with pytest.raises(OSError, match=r"Not a directory|symbolic links"):
        open_regular(tmp_path / "swapped/f")


def test_no_path_is_part_of_the_seatbelt_profile():
    odd = Path('/ws")(allow default)')
    scope = Scope(cwd=odd, home="/h", folders=(odd,), outputs=Path("/o"), private=(), temp=Path("/t"))
    layout = Layout(
        scope=scope,
        is_read_only=False,
        writable=[odd],
        protected=[],
        hidden=[Path("/h/.ssh")],
        sockets=[],
        cache=Path("/c"),
    )
    *parameters, _, profile, _ = Seatbelt().wrap(layout, 0, with_network=False)
    assert "allow default" not in profile and profile.count("(") == profile.count(")")
    assert f"-DP0={odd}" in parameters
    assert all(need in profile for need in ("bsd.dirhelper", "/T/tmp", "SystemConfiguration.configd", "AF_UNIX"))
    sockets = re.search(r"\(allow network-bind network-inbound network-outbound (.*)", profile)[1]
    assert [p.partition("=")[2] for p in parameters if f'"{p[2:].partition("=")[0]}"' in sockets] == ["/c", "/t"]


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hosts.append(self.headers["Host"].partition(":")[0])
        elsewhere = f"http://localhost:{self.server.server_port}/page"
        targets = {"/near": "/page", "/far": elsewhere, "/loop": "/loop", "/file": "file:///etc/hostname"}
        wide = elsewhere.replace("l", "\uff4c", 1).encode().decode("latin-1")
        target = (targets | {"/wide": wide, "/junk": "http://[/"}).get(self.path)
        self.send_response(302 if target else 200)
        self.send_header(*(("Location", target) if target else ("Content-Type", "text/html; charset=latin-1")))
        self.end_headers()
        page = b"<h1>Caf\xe9</h1><script>noise()</script><a href='/x'>more</a>"
        self.wfile.write(page + b"x" * 3_000_000 * (self.path == "/huge"))

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.hosts, server.handle_error = [], lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def fetch(site, path):
    return Call("WebFetch", {"url": f"http://127.0.0.1:{site.server_port}{path}"})


LOAD = Call("load_tools", {"group": "web"})


def test_a_page_is_fetched_as_markdown_within_limits_and_loading_its_group_does_no_harm(own, site):
    own.configure('[permissions]\nallow = ["WebFetch"]')
    own.turn([Reply(calls=[LOAD]), "Loaded."])
    paths = ("/near", "/huge", "/loop", "/file", "/wide", "/junk")
    own.turn([Reply(calls=[fetch(site, path) for path in paths]), "Done."], session=own.sessions[-1])
    assert own.model.requests[0].tools == own.model.requests[-1].tools
    _, page, huge, loop, file, wide, junk = own.model.requests[-1].results
    assert page == "# Café\n\n[more](/x)"
    assert len(huge) < 51_000 and "more than 10 times" in loop and "not an http" in file
    assert "in ASCII" in wide and "cannot be reached" in junk


@pytest.mark.parametrize(
    ("rules", "says"), [("", "needs its own approval"), ('deny = ["WebFetch(localhost)"]', "Denied")]
)
def test_below_full_a_fetch_asks_first_and_a_redirect_is_checked_again(rig, site, rules, says):
    rig.configure(f"[permissions]\n{rules}")
    rig.start(steps(LOAD, fetch(site, "/far"), "Done."), mode="auto")
    asked = rig.asked()
    assert site.hosts == []
    rig.answer(asked)
    rig.wait()
    assert says in rig.model.requests[-1].results[1] and site.hosts == ["127.0.0.1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm")
def test_in_a_folder_that_no_sandbox_can_show_reading_works_and_other_commands_ask(rig):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "a.txt").write_text("found\n")
        assert rig.use("Bash", {"command": "cat a.txt"}, session=rig.session(cwd=folder, mode="auto")).text == "found\n"
        assert f"cannot show {folder}" in rig.events(p.HostWarning)[0].text
        assert "found" in rig.use("Grep", {"pattern": "f"}, session=rig.sessions[-1]).text
        rig.start([Reply(calls=[bash("touch b")]), "Done."], session=rig.sessions[-1])
        rig.answer(rig.asked())
        assert rig.wait().status == "completed" and Path(folder, "b").exists()


def test_the_whole_file_system_is_neither_granted_nor_taken_for_a_sandboxed_workspace(rig):
    assert rig.outcome(bash("true", needs=["/"]), "auto") == "error"
    assert rig.outcome(bash(": ; exit"), "auto", session=rig.session(cwd="/")) == "ask"
