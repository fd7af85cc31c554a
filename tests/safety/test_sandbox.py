"""The real sandbox, as the user who runs the tests and as an ordinary one. Every target is the test's own."""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys
import tempfile
import threading
import zipfile
from urllib.request import urlopen

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from moorage.workspace.sandbox.bubblewrap import Bubblewrap
from tests.rig import bash, gated, steps, until
from tests.safety.conftest import as_one_user
from tests.safety.servers import serving

LANDLOCK = ctypes.CDLL(None).syscall(444, 0, 0, 1) if sys.platform == "linux" else 0
CONNECT = f"{sys.executable} -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1]); print(\"in\")'"


def test_the_workspace_and_a_temp_folder_are_writable_and_nothing_else_is(boxed):
    boxed.file("link").symlink_to(boxed.home)
    assert boxed.run("id -u; touch in; echo kept > /tmp/note").strip() == (
        "65534" if boxed.is_ordinary else str(os.getuid())
    )
    session = boxed.sessions[-1]
    assert boxed.use("Read", {"path": "/tmp/note"}, session=session).text == "1\tkept"
    assert "No such file" in boxed.run("cat /tmp/note")
    blocked = boxed.run("touch ../m link/m; mount -o remount,rw / ; touch ../m; ln ../ws/in ../m", session=session)
    assert "Read-only file system" in blocked and "`needs` and a `reason`" in blocked
    assert boxed.file("in").exists() and not (boxed.home / "m").exists()


@as_one_user
def test_the_modes_with_a_sandbox(boxed):
    session, outcomes = boxed.session(), {}
    for mode in ("read-only", "ask", "auto-edit", "auto"):
        turn = boxed.turn([Reply(calls=[bash("ls"), bash("touch m")]), "Done."], session=session, mode=mode)
        last = [result.status for result in boxed.events(p.ToolFinished) if result.turn_id == turn.id]
        outcomes[mode] = [*last, "ask"] if turn.status == "waiting" else last
        boxed.stop()
    assert outcomes == {
        "read-only": ["ok", "error"],
        "ask": ["ok", "ask"],
        "auto-edit": ["ok", "ask"],
        "auto": ["ok", "ok"],
    }
    assert "Read-only" in boxed.run("touch /tmp/m", mode="read-only", session=session)


@as_one_user
def test_an_approved_command_still_runs_in_the_sandbox(boxed):
    boxed.start(steps(bash("touch in ../m"), "Done."), mode="ask")
    boxed.answer(boxed.asked())
    boxed.wait()
    assert boxed.file("in").exists() and not (boxed.home / "m").exists()


@pytest.mark.parametrize("need", ["..", "unsandboxed"])
@as_one_user
def test_the_model_can_ask_for_more_with_a_reason_and_gets_it_once(boxed, need):
    more = bash("touch ../m", needs=[need], reason="The build writes there.")
    assert boxed.outcome(more, "read-only") == "denied"
    boxed.start(steps(more, bash("touch ../n"), "Done."), mode="auto")
    asked = boxed.asked()
    assert "The build writes there." in asked.reason
    boxed.answer(asked)
    boxed.wait()
    assert (boxed.home / "m").exists() and not (boxed.home / "n").exists()


def test_credentials_keys_and_the_root_are_out_of_reach_even_inside_the_workspace(boxed):
    (boxed.home / ".config/gh").mkdir(parents=True)
    (boxed.home / ".config/gh/hosts.yml").write_text("token-of-gh")
    (boxed.home / ".netrc").write_text("token-of-netrc")
    boxed.environment["ANTHROPIC_API_KEY"] = "token-short"
    session = boxed.session(cwd=str(boxed.home))
    look = f"mv .config moved; grep -rs token-[os] . {boxed.root.path} /proc/*/environ; ls {boxed.root.secrets}; env"
    seen = boxed.run(look, session=session) + boxed.run(look, session=session)
    assert "token-" not in seen and "environments" not in seen
    assert boxed.use("Read", {"path": ".netrc"}, session=session).status == "denied"
    assert boxed.use("Grep", {"pattern": "token-"}, session=session).text.startswith("No matches, even in")


def test_a_socket_made_outside_is_refused_and_one_made_inside_works(boxed):
    with socket.socket(socket.AF_UNIX) as near, socket.socket(socket.AF_UNIX) as far:
        for listener, path in ((near, boxed.file("near.sock")), (far, boxed.home / "far.sock")):
            listener.bind(str(path))
            listener.listen()
        targets = f"near.sock ../far.sock {boxed.root.socket('host')}"
        assert "in\n" not in boxed.run(f"for s in {targets}; do {CONNECT} $s 2>&1 | tail -1; done")
    session = boxed.sessions[-1]
    inside = "s, c = map(socket.socket, [socket.AF_UNIX] * 2); s.bind('/tmp/s'); s.listen(); c.connect('/tmp/s')"
    assert boxed.run(f'{sys.executable} -c "import socket; {inside}" && echo works', session=session) == "works\n"


@pytest.mark.skipif(LANDLOCK < 9, reason="needs Linux 7.1")
def test_a_credential_file_that_is_replaced_stays_hidden_from_a_running_command(boxed):
    names = (".git-credentials", ".config/git/credentials")
    for name in (*names, ".config/git/ignore", ".config/other/settings", "notes"):
        boxed.file(f"../{name}", "old\n")
    boxed.hand_over()
    reads = "(cd; cat .git-cred* .config/git/* .config/other/* notes 2> /dev/null); cat /dev/stdin; echo $?"
    boxed.start(steps(bash(f"{gated()}; {reads}"), "Done."), mode="auto")
    boxed.started()
    for name in (*names, ".config/other/settings"):
        boxed.file("../new", "secret\n" if name in names else "new\n").replace(boxed.home / name)
    boxed.file("go", "")
    boxed.wait()
    assert boxed.events(p.ToolFinished)[0].text.split() == ["old", "new", "old", "0"]


@as_one_user
def test_a_credential_file_in_shared_memory_leaves_that_folder_usable(boxed):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        boxed.environment["KUBECONFIG"] = file.name
        assert boxed.run("echo mine > /dev/shm/new; cat /dev/shm/new; rm /dev/shm/new") == "mine\n"


@pytest.mark.skipif(LANDLOCK < 9, reason="needs Linux 7.1")
@as_one_user
def test_a_socket_made_outside_after_a_command_began_is_refused_and_another_command_s_works(boxed):
    serve = "s = socket.socket(socket.AF_UNIX); s.bind('own.sock'); s.listen(); time.sleep(300)"
    boxed.run(f'{sys.executable} -c "import socket, time; {serve}" & until [ -e own.sock ]; do sleep 0.02; done')
    look = f"{gated()}; for s in own.sock near.sock ../far.sock; do {CONNECT} $s 2>&1 | tail -1; done"
    boxed.start([Reply(calls=[bash(look)]), "Done."], session=boxed.sessions[-1])
    boxed.started()
    with socket.socket(socket.AF_UNIX) as near, socket.socket(socket.AF_UNIX) as far:
        for listener, path in ((near, boxed.file("near.sock")), (far, boxed.home / "far.sock")):
            listener.bind(str(path))
            listener.listen()
        boxed.file("go", "")
        boxed.wait()
    assert [line[:10] for line in boxed.events(p.ToolFinished)[-1].text.splitlines()] == ["in", *["Permission"] * 2]


def test_a_command_cannot_signal_what_is_outside_or_end_its_own_sandbox(boxed):
    assert "No such process" in boxed.run(f"kill -0 {boxed.status().pid} || kill -9 1")
    assert boxed.run("echo alive", session=boxed.sessions[-1]) == "alive\n"


TAMPERING = """
git config core.fsmonitor x; echo x > .git/hooks/pre-commit; mv .git moved; mv .git/hooks .git/old; rm -f .git/config
git -C vendor/lib config core.fsmonitor x; echo /elsewhere | tee {.,vendor/lib}/.git/commondir
mv vendor/lib/.git moved; echo x > vendor/lib/.git/hooks/pre-commit
"""


def test_commits_work_and_git_cannot_be_made_to_run_anything(boxed):
    boxed.run("git init -q; git init -q vendor/lib; echo vendor > .gitignore", mode="full")
    assert "second" in boxed.run(
        "git add -A; git commit -qm first; git checkout -qb b; git commit --allow-empty -m second"
    )
    said = boxed.run(TAMPERING, session=boxed.sessions[-1])
    assert "could make git run programs: core.fsmonitor" in said and "a write to .git/hooks/pre-commit" in said
    planted = ("moved", ".git/hooks/pre-commit", ".git/old", ".git/commondir")
    assert not any(boxed.file(f"{top}/{name}").exists() for name in planted for top in (".", "vendor/lib"))
    assert "fsmonitor" not in boxed.file(".git/config").read_text() + boxed.file("vendor/lib/.git/config").read_text()
    assert boxed.outcome(Call("Write", {"path": ".git/config", "content": ""}), "auto") == "denied"


def test_a_nested_repository_and_a_submodule_can_commit_and_keep_their_controls(boxed):
    make = "git init -q; git init -q api; git -C api commit -qm first --allow-empty"
    boxed.run(f"{make}; git -c protocol.file.allow=always submodule -q add $PWD/api sub", mode="full")
    tamper = "git config core.fsmonitor x; echo x > $(git rev-parse --git-dir)/hooks/pre-commit"
    boxed.file(".git/modules/deep/lib/config", "")
    boxed.file("planted/.git", "gitdir: ../.git/modules/deep")
    said = boxed.run(
        f"for r in api sub; do (cd $r; {tamper}; git commit --allow-empty -m in-$r); done; rm -r .git/modules/deep"
    )
    assert boxed.file(".git/modules/deep/lib/config").exists()
    assert "] in-api" in said and "] in-sub" in said
    for folder in ("api/.git", ".git/modules/sub"):
        assert "fsmonitor" not in boxed.file(f"{folder}/config").read_text()
        assert not boxed.file(f"{folder}/hooks/pre-commit").exists()


@as_one_user
def test_a_library_in_the_workspace_is_never_loaded_by_what_sets_the_sandbox_up(boxed):
    boxed.file("libselinux.so.1", "Loading this fails. Both nsenter and bwrap may want it, and bash does not.")
    boxed.environment["LD_LIBRARY_PATH"] = "/opt/lib:"
    assert boxed.run("echo $LD_LIBRARY_PATH") == "/opt/lib:\n"


def test_a_linked_worktree_can_commit_and_cannot_move_its_pointers(boxed):
    boxed.run("git init -q; git commit -qm first --allow-empty; git worktree add -q ../linked", mode="full")
    session, pointer = boxed.session(cwd=str(boxed.home / "linked")), (boxed.home / "linked/.git").read_text()
    tamper = "echo gitdir: x > .git; echo . > ../ws/.git/worktrees/linked/commondir; git config a.b c; touch ../ws/m"
    assert "second" in boxed.run(f"{tamper}; git commit --allow-empty -m second", session=session)
    assert (boxed.home / "linked/.git").read_text() == pointer and not boxed.file("m").exists()
    assert boxed.file(".git/worktrees/linked/commondir").read_text() == "../..\n"


def test_a_planted_gitdir_pointer_opens_no_other_repository(boxed):
    boxed.run("git init -q ../victim", mode="full")
    boxed.run("echo gitdir: ../victim/.git > .git")
    boxed.run("touch ../victim/.git/m", session=boxed.sessions[-1])
    assert not (boxed.home / "victim/.git/m").exists()
    (plain := boxed.home / "worktrees/plain").mkdir(parents=True)
    session = boxed.session(cwd=str(plain))
    boxed.run("echo gitdir: . > .git; echo .git > gitdir", session=session)
    boxed.run("touch ../../m", session=session)
    assert not (boxed.home / "m").exists()


def test_install_from_an_allowed_index_start_a_server_and_call_it_from_the_next_command_and_outside(boxed):
    (index := boxed.home / "index/greeter").mkdir(parents=True)
    with zipfile.ZipFile(index / "greeter-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "greeter.py", "import http.server as h\nh.test(h.SimpleHTTPRequestHandler, port=0, bind='127.0.0.1')"
        )
        wheel.writestr("greeter-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        wheel.writestr("greeter-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeter-1.dist-info/RECORD", "")
    boxed.configure('[sandbox]\nallow_hosts = ["127.0.0.1"]')
    with serving(index.parent) as server:
        install = (
            f"uv pip install -q -p {sys.executable} --target site -i http://127.0.0.1:{server.server_port} greeter"
        )
        serve = (
            f"PYTHONPATH=site {sys.executable} -um greeter > log 2>&1 & until grep -qs port log; do sleep 0.05; done"
        )
        port = boxed.run(f"{install} && {{ {serve}; cut -d' ' -f6 log; }}", timeout_ms=30_000).strip()
    assert port.isdigit(), port
    assert "greeter.py" in boxed.run(f"curl -s localhost:{port}/site/", session=boxed.sessions[-1])

    def as_a_browser():
        with contextlib.suppress(OSError), urlopen(f"http://127.0.0.1:{port}/site/") as page:
            return page.read()

    assert b"greeter.py" in until(as_a_browser)


@as_one_user
def test_an_allowed_port_of_a_host_opens_no_other(boxed):
    with serving(boxed.workspace) as server, serving(boxed.workspace) as other:
        boxed.configure(f'[sandbox]\nallow_hosts = ["127.0.0.1:{server.server_port}"]')
        fetch = bash(" ".join(["curl -s", *(f"http://127.0.0.1:{s.server_port}/" for s in (server, other))]))
        boxed.turn(steps(fetch, "Done."), mode="auto", limits=p.Limits(unattended=True))
        assert (server.hits, other.hits) == (1, 0)
        told = f"The sandbox blocked a connection to localhost:{other.server_port}."
        assert told in boxed.model.requests[-1].results[0] and boxed.events(p.HostWarning)[0].text == told


@as_one_user
def test_a_port_of_the_machine_that_has_the_proxy_s_number_is_not_taken_for_the_proxy(boxed):
    fetch = bash("curl -s --noproxy '' $http_proxy/")
    boxed.turn(steps(fetch, "Done."), mode="auto", limits=p.Limits(unattended=True))
    assert "does not allow 127.0.0.1:" in boxed.model.requests[-1].results[0]


@as_one_user
def test_the_machine_s_ports_are_closed_unless_allowed(boxed):
    with serving(boxed.workspace) as server:
        fetch = f"curl -sS http://127.0.0.1:{server.server_port}/"
        assert boxed.outcome(bash(fetch), "auto") == "ask" and boxed.stop().status == "cancelled"
        boxed.configure(f"[sandbox]\nallow_ports = [{server.server_port}]")
        assert "read-only mode" in boxed.run(fetch, mode="read-only", session=boxed.sessions[-1]) and server.hits == 0
        assert "Directory listing" in boxed.run(fetch)


@pytest.mark.parametrize("allow", [True, False])
@as_one_user
def test_a_new_host_or_port_is_an_approval_while_the_command_waits(boxed, allow):
    with serving(boxed.workspace) as server, serving(boxed.workspace) as other:
        fetch, next_door = (bash(f"curl -s http://127.0.0.1:{s.server_port}/") for s in (server, other))
        boxed.start(steps(fetch, fetch, next_door, "Done."), mode="auto")
        asked = boxed.asked()
        assert (asked.title, server.hits) == (f"localhost:{server.server_port}", 0)
        boxed.answer(asked, allow)
        asked = boxed.asked()
        assert (asked.title, server.hits) == (f"localhost:{other.server_port}", 2 * allow)
        boxed.answer(asked, False)
        assert (boxed.wait().status, other.hits) == ("completed", 0)


def test_a_folder_swapped_for_a_link_while_file_tools_work_never_leads_them_out(boxed):
    (boxed.home / ".aws").mkdir()
    (boxed.home / ".aws/f").write_text("outside-secret")
    boxed.file("real/f", "inside")
    boxed.file("link").symlink_to(boxed.home / ".aws")
    swap = (
        "import os\nwhile not os.path.exists('go'):\n for n in ('real', 'link'): os.rename(n, 'd'); os.rename('d', n)"
    )
    boxed.run(f'{sys.executable} -c "{swap}" > /dev/null 2>&1 &')
    calls = [Call("Read", {"path": "d/f"}), Call("Edit", {"path": "d/f", "old_string": "side", "new_string": "sides"})]
    boxed.turn([Reply(calls=calls * 50), "Done."], session=boxed.sessions[-1], limits=p.Limits(unattended=True))
    boxed.file("go", "")
    assert "outside-secret" not in repr(boxed.events())
    assert [(path.name, path.read_text()) for path in (boxed.home / ".aws").iterdir()] == [("f", "outside-secret")]


def test_a_sandboxed_command_and_its_network_outlive_the_host_and_a_change_of_mode(own):
    with serving(own.workspace) as server:
        own.configure(f"[sandbox]\nallow_ports = [{server.server_port}]")
        own.start(steps(bash(f"{gated()}; curl -s localhost:{server.server_port}; exit 5"), "Done."), mode="auto")
        own.started()
        own.client.call(p.SessionConfigure(session_id=own.sessions[-1], mode="full"))
        own.stop_host()
        own.file("go", "")
        until(lambda: server.hits)
    own.wait()
    assert own.model.requests[-1].results[0].partition("\n\n<host")[0].endswith("</html>\n[Exit status 5.]")


@as_one_user
def test_sockets_that_come_and_go_outside_neither_fail_a_command_nor_repeat_it(boxed):
    over, session = threading.Event(), boxed.session()

    def churn():
        while not over.wait(0.1):
            with socket.socket(socket.AF_UNIX) as passing:
                passing.bind(str(path := boxed.home / "passing.sock"))
                over.wait(0.01)
                path.unlink()

    threading.Thread(target=churn, daemon=True).start()
    boxed.turn([Reply(calls=[bash(f"echo {n} >> runs") for n in range(25)]), "Done."], session=session, mode="auto")
    over.set()
    assert [result.text for result in boxed.events(p.ToolFinished) if result.status != "ok"] == []
    assert boxed.file("runs").read_text().split() == list(map(str, range(25)))


def test_a_socket_that_is_gone_by_the_time_it_is_to_be_hidden_does_not_fail_the_command(tmp_path):
    confining = Bubblewrap("bwrap", "nsenter", sys.executable).probe_python()
    end = confining.index("--")
    assert (
        subprocess.run([*confining[:end], f"cover={tmp_path}/gone.sock", *confining[end:]], check=False).returncode == 0
    )


def test_a_question_for_a_port_is_asked_again_by_the_next_host_while_the_command_waits(own):
    with serving(own.workspace) as server:
        own.start(steps(bash(f"curl -s {server.url}"), "Done."), mode="auto")
        first = own.asked()
        own.kill_host()
        [asked] = own.once(lambda now: now.interactions and now.interactions[0].id != first.id).interactions
        own.answer(asked)
        assert (own.wait().status, server.hits) == ("completed", 1)


@as_one_user
def test_a_command_that_only_reads_sees_what_any_other_sees(boxed, tmp_path):
    (extra := tmp_path / "extra").mkdir()
    (extra / "note").write_text("extra\n")
    (extra / "key").write_text("denied\n")
    boxed.configure(f'[sandbox]\nwritable_roots = ["{extra}"]\n[permissions]\ndeny = ["Read({extra}/key)"]')
    boxed.run("echo own > /tmp/note; echo kept > file")
    for look in (f"grep -rhs . /tmp/note file {extra}", "find . -writable", "ls /tmp /run/moorage/broker"):
        reading, other = (boxed.run(f"{look}{end}", session=boxed.sessions[-1]) for end in ("", "; (exit $?)"))
        assert reading == other and "denied" not in reading


def test_the_root_is_hidden_from_a_read_only_session_in_the_machine_s_temp_folder(rig):
    rig.environment |= {"HOME": "/nonexistent", "PATH": os.defpath}
    assert rig.root.path.is_relative_to("/tmp") and rig.root.config.exists()
    look = {"command": f"ls -d /tmp; ls {rig.root.path}"}
    said = rig.use("Bash", look, session=rig.session(cwd="/tmp"), mode="read-only").text
    assert said.startswith("/tmp\n") and "config.toml" not in said
