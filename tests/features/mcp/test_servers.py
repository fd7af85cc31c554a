import base64
import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Call
from tests.features.mcp.support import (
    Sloppy,
    calls_are_allowed,
    catalog,
    docs,
    load,
    outside_tools,
    results,
    serve,
    warnings,
)
from tests.pictures import picture
from tests.rig import is_alive, steps, until

pytestmark = calls_are_allowed


def tool(name, schema=None, **more):
    return {"name": name, "inputSchema": schema or {"type": "object"}, **more}


def test_a_server_costs_a_line_of_the_catalog_until_it_is_loaded(rig):
    rig.turn(["Hello."])
    bare = len(rig.model.requests[-1].raw)
    server = serve(
        rig, tools=[tool(f"tool_{n}", description="word " * 50) for n in range(200)], instructions="Be kind."
    )
    rig.turn(["Hello."])
    assert len(rig.model.requests[-1].raw) - bare < 20 and server.noted("pids") == []

    loaded, called = results(rig, load(), docs("tool_199"))
    assert "Be kind." in loaded.text and called.text == "tool_199 {}" and len(outside_tools(rig)) == 200
    assert "`tools` setting" in warnings(rig)[0]

    rig.turn(["Hello."])
    assert "docs (tool_0, tool_1, " in catalog(rig) and len(rig.model.requests[-1].raw) - bare < 400


def test_names_are_legal_and_do_not_depend_on_the_order(rig):
    names = ["docs.get", "a.b", "a/b", "a_b", "Same", "same", "x" * 70 + "1", "x" * 70 + "2", "天気"]
    forth = Sloppy(rig, "my.docs", tools=[tool(name, description=name) for name in names])
    back = Sloppy(rig, "my docs", tools=[tool(name, description=name) for name in names[::-1]])
    aliases = []
    for server in (forth, back):
        rig.configure(server.table())
        results(rig, load("my_docs"))
        aliases.append({t.description: t.name for t in rig.events(p.ContextSet)[-1].tools if t.description in names})
    assert aliases[0] == aliases[1] and len({alias.lower() for alias in aliases[0].values()}) == len(names)
    assert (aliases[0]["docs.get"], aliases[0]["a_b"]) == ("mcp__my_docs__docs_get", "mcp__my_docs__a_b")
    results(rig, load("my_docs"), *(Call(alias) for alias in aliases[0].values()))
    assert back.noted("calls") == list(aliases[0])


@pytest.mark.parametrize(
    ("quirks", "expected"),
    [
        ({"page": 2}, "abcde"),
        ({"modern": True}, "abcde"),
        ({"page": 2, "stuck": True}, "abcd"),
        ({"banner": 'Welcome!\n{"level": "info"}\n\xff\nListening... '}, "abcde"),
    ],
)
def test_pages_a_newer_protocol_a_stuck_cursor_and_a_banner_do_not_stop_the_list(rig, quirks, expected):
    serve(rig, tools=[tool(name) for name in "abcde"], **quirks)
    assert results(rig, load(), docs("a"))[1].status == "ok"
    assert outside_tools(rig) == [f"mcp__docs__{name}" for name in expected]


def test_a_malformed_tool_does_not_cost_the_others(rig):
    odd = [7, {"description": "No name."}, {"name": "bare"}, tool("b", {"properties": [], "required": True})]
    serve(rig, 'tools = ["B*", "good"]', tools=[*odd, tool("good", annotations=[]), tool("unwanted")])
    results(rig, load())
    assert outside_tools(rig) == ["mcp__docs__bare", "mcp__docs__b", "mcp__docs__good"]


@pytest.mark.e2e
def test_each_broken_server_is_skipped_and_named_once_with_the_cause(rig):
    causes = {
        "absent": ('command = "no-such-program"', "no-such-program: No such file"),
        "quits": ("""command = ["sh", "-c", "echo bad key $K_TOKEN >&2; exit 3"]\nenv.K_TOKEN = "hunter2hunter2" """,
                  "exited with status 3, and said: bad key [secret]"),
        "mute": ('command = "sleep 600"\nstartup_timeout_seconds = 0.2', "did not start in 0.2 s"),
        "typo": ('comand = "x"', "Did you mean `command`?"),
        "empty": ("", "either a `command` or a `url`"),
        "unset": ('url = "http://127.0.0.1/${NOT_SET}"', "NOT_SET is not set"),
    }  # fmt: skip
    rig.configure(Sloppy(rig).table() + "".join(f"[mcp.{name}]\n{table}\n" for name, (table, _) in causes.items()))
    found = results(rig, load("absent"), load("quits"), load("mute"), load(), docs("echo"))
    assert [result.status for result in found] == ["error"] * 3 + ["ok"] * 2
    again = results(rig, load("absent"), load("mute"), load("mute"), session=rig.sessions[-1])
    assert ["left alone" in result.text for result in again] == [False, False, True]
    assert len(said := warnings(rig)) == len(causes)
    for name, (_, cause) in causes.items():
        assert any(name in text and cause in text for text in said), (name, said)


def test_a_server_that_dies_leaves_that_call_unknown_and_starts_again_for_the_next(rig):
    server = serve(rig)
    _, died, after = results(rig, load(), docs("die"), docs("echo"))
    assert (died.status, after.status) == ("unknown", "ok") and "out of cheese" in died.text
    listing = p.McpList(cwd=str(rig.workspace), environment=rig.environment)
    assert rig.client.call(listing).servers[0].status == "running"
    os.kill(int(server.noted("pids")[-1]), signal.SIGKILL)
    until(lambda: rig.client.call(listing).servers[0].status == "stopped", "the host to notice")
    assert results(rig, docs("echo"), session=rig.sessions[-1])[0].status == "ok"
    assert server.noted("calls") == ["die", "echo", "echo"]


def test_a_slow_call_is_unknown_and_a_stop_tells_the_server(rig):
    server = serve(rig, "timeout_seconds = 0.5")
    assert results(rig, load(), docs("wait"))[1].status == "unknown"
    rig.configure(server.table())
    rig.start(steps(load(), docs("wait"), "Done."))
    until(lambda: server.noted("calls") == ["wait", "wait"], "the call")
    assert rig.stop().status == "cancelled" and "may have taken effect" in rig.events(p.ToolFinished)[-1].text
    (server.folder / "go").touch()
    until(lambda: server.noted("notifications").count("notifications/cancelled") == 2, "both to be cancelled")


def test_the_limit_for_a_call_covers_the_reading_of_a_resource_and_not_the_start(rig):
    server = Sloppy(rig, resources=[])
    server.command = ["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *server.command]
    rig.configure(server.table("timeout_seconds = 0.1"))
    loaded, read = results(rig, load(), docs("read_resource", uri="doc://wait"))
    assert loaded.status == "ok" and "did not answer in 0.1 s" in read.text
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))


def test_an_idle_server_stops_but_not_during_a_turn(rig):
    server = serve(rig, "idle_seconds = 0.05")
    pause = Call("Bash", {"command": "sleep 0.3"})
    results(rig, load(), pause, docs("echo"))
    (pid,) = server.noted("pids")
    until(lambda: not is_alive(pid), "it to stop")
    assert results(rig, docs("echo"), session=rig.sessions[-1])[0].status == "ok"


@pytest.mark.e2e
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_25_sessions_leave_no_process_descriptor_or_memory_behind(own):
    server, host = serve(own, child=True), Path(f"/proc/{own.status().pid}")

    def use_and_close(number):
        results(own, load(), docs("echo"), session=own.session(environment=own.environment | {"N": str(number)}))
        close = p.SessionDelete if number % 2 else p.SessionArchive
        own.client.call(close(session_id=own.sessions[-1]))

    def is_pipe(descriptor):
        with contextlib.suppress(FileNotFoundError):
            return "pipe" in str(descriptor.readlink())

    def memory_once_all_is_closed():
        until(lambda: not any(own.root.commands.iterdir()), "the servers to end")
        until(lambda: not any(map(is_pipe, (host / "fd").iterdir())), "their pipes to be closed")
        return int((host / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    for number in range(3):
        use_and_close(number)
    memory = memory_once_all_is_closed()
    for number in range(25):
        use_and_close(number)
    assert memory_once_all_is_closed() - memory < 10 << 20
    assert len(server.noted("pids")) == 56
    until(lambda: not any(map(is_alive, server.noted("pids"))), "their children to end")


def test_sessions_in_one_folder_share_a_server_until_the_last_is_closed(rig):
    server = serve(rig, child=True)
    for _ in range(2):
        results(rig, load())
    rig.client.call(p.SessionDelete(session_id=rig.sessions[0]))
    results(rig, docs("echo"), session=rig.sessions[1])
    pids = server.noted("pids")
    assert len(pids) == 2
    rig.client.call(p.SessionArchive(session_id=rig.sessions[1]))
    until(lambda: not any(map(is_alive, pids)), "it and its child to end")


def test_images_resources_and_odd_results_reach_the_model(rig):
    image = base64.b64encode(picture((4, 4))).decode()
    serve(rig, resources=[{"uri": "doc://a", "text": "Alpha."}, {"uri": "doc://b", "blob": image}])
    parts = [
        {"type": "image", "data": image, "mimeType": "image/jpeg"},
        {"type": "image", "data": "PHN2Zy8+", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "doc://c", "text": "Gamma."}},
        {"type": "hologram", "size": 3},
    ]
    _, mixed, structured, failed, listed, text, blob = results(
        rig,
        load(),
        docs("raw", content=parts),
        docs("raw", structuredContent={"n": 1}),
        docs("raw", content=[{"type": "text", "text": "No."}], isError=True),
        docs("list_resources"),
        docs("read_resource", uri="doc://a"),
        docs("read_resource", uri="doc://b"),
    )
    assert [image.media_type for image in (*mixed.images, *blob.images)] == ["image/png"] * 2
    assert all(words in mixed.text for words in ("An image was left out", "Gamma.", "hologram"))
    assert (structured.text, failed.status, text.text) == ('{"n":1}', "error", "Alpha.") and "doc://b" in listed.text
    assert b"data:image/png" in rig.model.requests[-1].raw


def test_a_malformed_answer_ends_the_call_at_once_and_keeps_what_can_be_read(rig):
    serve(rig)
    fine = {"type": "text", "text": "Fine."}
    odd = [
        {"type": "image", "data": base64.b64encode(picture((4, 4))).decode()},
        {"type": "resource_link", "uri": "doc://a"},
        {"type": "resource", "resource": {"text": "Beta."}},
    ]
    _, null, bare, parts, fields = results(
        rig,
        load(),
        docs("raw", envelope={"result": None}),
        docs("raw", envelope={"error": "Out of cheese"}),
        docs("raw", content=[*odd, fine]),
        docs("raw", structuredContent=[1], isError=None),
    )
    assert (null.status, bare.status) == ("unknown", "unknown") and "Out of cheese" in bare.text
    assert len(parts.images) == 1 and all(words in parts.text for words in ("doc://a", "Beta.", "Fine."))
    assert (parts.status, fields.status, fields.text) == ("ok", "ok", "[1]")


def test_a_tool_that_a_call_adds_is_there_at_the_next_step(rig):
    serve(rig)
    assert results(rig, load(), docs("grow"), docs("grown"))[2].text == "grown {}"


def test_a_server_may_share_its_name_with_a_group_of_the_host(rig):
    serve(rig, name="Web")
    results(rig, load("web"))
    assert {"WebFetch", "mcp__Web__echo"} <= set(rig.model.requests[-1].tools)


def test_an_exact_list_starts_only_the_servers_that_it_names(rig):
    named, other = Sloppy(rig), Sloppy(rig, "other")
    rig.configure(named.table() + other.table())
    assert results(rig, docs("echo"), session=rig.session(tools=("mcp__docs__echo",)))[0].status == "ok"
    assert rig.model.requests[-1].tools == ["mcp__docs__echo"] and other.noted("pids") == []
    results(rig, session=rig.session(tools=("mcp__docs",)))
    assert {"mcp__docs__echo", "mcp__docs__where"} <= set(rig.model.requests[-1].tools) and other.noted("pids") == []


def test_an_editor_s_servers_join_the_user_s_and_stay_out_of_the_log(rig):
    serve(rig, name="mine")
    session, editor = rig.session(), Sloppy(rig)
    theirs = p.McpServer(name="docs", command=tuple(editor.command), env={"PLAIN": "${as-is}", "KEY": "sesame-sesame"})
    rig.client.call(p.McpAttach(session_id=session, servers=(theirs, p.McpServer(name="odd"))))
    seen = json.loads(results(rig, load("mine"), load(), docs("where"), session=session)[2].text)["env"]
    assert (seen["PLAIN"], seen["KEY"]) == ("${as-is}", "[secret]") and "odd" in warnings(rig)[0]
    assert "sesame" not in repr(rig.events())
    rig.client.call(p.McpAttach(session_id=session, servers=()))
    results(rig, session=session)
    assert {name.split("__")[1] for name in outside_tools(rig)} == {"mine"}
