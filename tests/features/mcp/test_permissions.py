import json
import subprocess

import pytest

from moorage import protocol as p
from moorage.core.rules import EXTERNAL_PREFIX, Rules, Subject
from moorage.testing import Call
from tests.features.mcp.support import Sloppy, calls_are_allowed, catalog, docs, load, results, serve, trust, warnings
from tests.rig import bash, steps

TOOLS = [
    {"name": "write.page"},
    {"name": "search", "annotations": {"readOnlyHint": True}},
    {"name": "count", "annotations": {"readOnlyHint": True, "openWorldHint": False}},
]


def outcome(rig, call, mode, session=None):
    turn = rig.turn(steps(load(call.name.split("__")[1]), call, "Done."), mode=mode, session=session)
    return "ask" if turn.status == "waiting" else rig.events(p.ToolFinished)[-1].status


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("read-only", "denied ask ok denied ok"),
        ("auto-edit", "ask ask ok ask ok"),
        ("auto", "ask ask ok ok ok"),
        ("full", "ok ok ok ok ok"),
    ],
)
def test_what_a_call_may_do_depends_on_the_mode_and_on_what_the_tool_says(rig, mode, expected):
    def book(): ...

    server = serve(rig, tools=TOOLS)
    found = [outcome(rig, docs(name), mode) for name in ("write_page", "search", "count")]
    for read_only in (False, True):
        rig.client.offer(session := rig.session(), "shop", book, read_only=read_only)
        found.append(outcome(rig, Call("mcp__shop__book"), mode, session))
    assert found == expected.split() and len(server.noted("calls")) == found[:3].count("ok")


@pytest.mark.parametrize(
    ("rule", "matches"),
    [
        *[(rule, True) for rule in ("mcp__docs", "MCP__Docs__GET", "mcp__docs__*", "mcp__docs__g*", "mcp__*")],
        *[(rule, False) for rule in ("mcp__doc", "mcp__docs__ge", "mcp__docs2", "mcp__get", "Bash")],
    ],
)
def test_a_rule_names_a_tool_or_a_whole_server(rule, matches):
    assert Rules(allow=(rule,)).allows(Subject(EXTERNAL_PREFIX, "mcp__docs__get")) == matches


def test_rules_allow_and_deny_and_a_denial_holds_under_the_server_s_own_name_for_the_tool(rig):
    server = serve(rig, top='permissions = {allow = ["mcp__docs"], deny = ["mcp__docs__write.page"]}', tools=TOOLS)
    assert [outcome(rig, docs("search"), "ask"), outcome(rig, docs("write_page"), "full")] == ["ok", "denied"]
    assert server.noted("calls") == ["search"]


def test_an_approval_shows_the_arguments_and_always_holds_in_the_project_s_worktrees(rig):
    def git(*words):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=rig.workspace, check=True)

    git("init", "-q")
    git("commit", "-qm", "First", "--allow-empty")
    git("worktree", "add", "-q", tree := str(rig.workspace.parent / "tree"))
    rig.file(".mcp.json", json.dumps({"mcpServers": {"docs": {"command": Sloppy(rig).command}}}))
    trust(rig)
    assert outcome(rig, docs("echo", text="a\nb"), "auto") == "ask"
    asked = rig.asked()
    assert (json.loads(asked.detail), asked.rules, asked.is_confined) == ({"text": "a\nb"}, ("mcp__docs__echo",), False)
    rig.answer(asked, scope="project")
    assert rig.wait().status == "completed"
    assert outcome(rig, docs("echo"), "auto", rig.session(cwd=tree)) == "ok"

    (copy := rig.workspace.parent / "copy").mkdir()  # a pointer that the repository does not return
    (copy / ".git").write_text(f"gitdir: {rig.workspace}/.git/worktrees/tree")
    assert rig.client.call(p.ProjectQuery(cwd=str(copy))).allow == ()


def test_a_project_s_servers_act_only_while_trusted_and_one_trust_covers_both_files(rig):
    shared, own = Sloppy(rig), Sloppy(rig, "own")
    file = rig.file(".mcp.json", json.dumps({"mcpServers": {"docs": {"command": shared.command}}}))
    rig.file(".moorage/config.toml", f'permissions.deny = ["Bash(touch *)"]\n{own.table()}')
    assert [result.status for result in results(rig, load(), load("own"))] == ["error", "error"]
    assert [str(file) in text for text in warnings(rig) if "moorage trust" in text] == [True, False]
    assert {row["status"] for row in rig.json("mcp", "list", "--check")} == {"untrusted"}
    assert shared.noted("pids") == own.noted("pids") == []

    shown = trust(rig).content
    assert all(words in shown for words in ("mcpServers", "permissions.deny"))
    assert [result.status for result in results(rig, load(), load("own"))] == ["ok", "ok"]

    file.write_text(file.read_text() + " ")
    assert [result.status for result in results(rig, load(), bash("touch m"))] == ["error", "denied"]


@calls_are_allowed
def test_mcp_json_is_read_in_the_forms_that_other_agents_write(rig):
    program, *arguments = command = Sloppy(rig).command
    servers = {
        "string": {"command": " ".join([*command, "'two words'", "${T}"]), "autoApprove": [], "timeout": 5000},
        "list": {"type": "local", "command": [*command, "${U:-fallback}"], "environment": {"N": 1, "GIVEN": "${T}"}},
        "split": {"Command": program, "args": [*arguments, "${T:-unused}", 8080], "env": None, "cwd": "${HOME}"},
        "gemini": {"httpUrl": "http://127.0.0.1:1/mcp"},
        "off": {"command": "x", "disabled": True},
        "missing": {"command": program, "args": ["${NOT_SET}"]},
    }
    text = json.dumps({"mcpServers": servers}, indent=1).replace("\n", "\r\n")
    rig.file(".mcp.json", f"\ufeff// Ours.\r\n{text[:-1]},}}")
    rig.environment |= {"T": "a; b $(c)", "OPENAI_API_KEY": "not-for-servers"}
    trust(rig)
    names = ("string", "list", "split")
    found = results(rig, *map(load, names), *(Call(f"mcp__{name}__where") for name in names))[3:]
    string, listed, split = (json.loads(result.text) for result in found)
    assert [string["args"], listed["args"], split["args"]] == [
        ["two words", "a; b $(c)"],
        ["fallback"],
        ["a; b $(c)", "8080"],
    ]
    assert (listed["env"]["N"], listed["env"]["GIVEN"], split["cwd"]) == ("1", "a; b $(c)", rig.environment["HOME"])
    assert string["cwd"] == str(rig.workspace) and "OPENAI_API_KEY" not in string["env"]
    assert "gemini" in catalog(rig) and "off" not in catalog(rig)
    (warning,) = warnings(rig)
    assert "missing" in warning and "NOT_SET is not set" in warning


@pytest.mark.parametrize(("text", "cause"), [('{"mcpServers": {', "not valid JSON"), ("[1]", "must have the form")])
def test_a_broken_mcp_json_costs_only_its_own_servers(rig, text, cause):
    serve(rig)
    rig.file(".mcp.json", text)
    trust(rig)
    assert results(rig, load())[0].status == "ok" and cause in warnings(rig)[0]
