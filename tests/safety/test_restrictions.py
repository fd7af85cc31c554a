"""Deny and ask rules, ours and other agents', and the rules that a project keeps."""

import json

import pytest

from moorage import protocol as p
from moorage.config.loader import parse_config
from moorage.config.restrictions import Restrictions
from moorage.core.permissions import Access, decide
from moorage.core.rules import Rules, Subject
from moorage.testing import Call, Reply
from moorage.workspace.proposals import propose_rule
from tests.rig import bash, refusal, steps
from tests.safety.servers import serving


def claude(**permissions):
    return json.dumps({"permissions": permissions})


def read(tmp_path, name, content):
    (path := tmp_path / name).parent.mkdir(parents=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Restrictions.of_project(tmp_path, None, with_other_agents=True)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("Read(./.env)", ["Read(./.env)"]),
        ("Read(/secrets/**)", ["Read(./secrets/**)"]),
        ("Read(//etc/shadow)", ["Read(/etc/shadow)"]),
        ("MultiEdit(~/notes/*)", ["Edit(~/notes/*)"]),
        ("NotebookEdit", ["Edit(*.ipynb)"]),
        (" bash(touch:*) ", ["bash(touch:*)"]),
        ("WebFetch(domain:a.test)", ["WebFetch(domain:a.test)", "Network(domain:a.test)"]),
        ("mcp__docs", ["mcp__docs"]),
        ("WebSearch", ["WebSearch"]),
        ("PowerShell", []),
    ],
)
def test_claude_code_s_rules_are_translated(tmp_path, theirs, ours):
    found = read(tmp_path, ".claude/settings.json", claude(deny=[theirs], allow=["Bash"]))
    assert (found.deny, found.ask, found.problems) == (ours, [], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_are_read_as_people_save_them(tmp_path, encoding):
    text = '{\r\n// ours\r\n"Permissions": {"Ask": "Bash(rm:*)", "deny": ["", "Read(a)",],},\r\n}\r\n'
    found = read(tmp_path, ".claude/settings.local.json", text.encode(encoding))
    assert (found.deny, found.ask, found.problems) == (["Read(a)"], ["Bash(rm:*)"], [])


def test_codex_s_prefix_rules_are_translated_and_nothing_in_them_runs(tmp_path):
    text = """
prefix_rule(pattern=["git", ["push", "clean"]], decision="forbidden", justification="No.")
prefix_rule(pattern=["rm"], decision="prompt")
prefix_rule(pattern=["ls"])
prefix_rule(pattern=open("made", "w"), decision="forbidden")
"""
    found = read(tmp_path, ".codex/rules/default.rules", text)
    assert (found.deny, found.ask) == (["Bash(git push *)", "Bash(git clean *)"], ["Bash(rm *)"])
    assert "the rule on line 5" in found.problems[0]


@pytest.mark.parametrize(
    ("permission", "deny", "ask"),
    [
        (
            {"bash": {"*": "ask", "git *": "allow", "git push *": "deny", "rm *": "ask"}},
            ["Bash(git push *)"],
            ["Bash(rm *)"],
        ),
        ({"webfetch": "deny", "Edit": "DENY", "bash": "ask", "doom_loop": "deny"}, ["WebFetch", "Edit"], []),
        ({"read": {"*.env": "deny", "*.env.*": "deny", "*.env.example": "allow"}}, ["Read(*.env)"], ["Read(*.env.*)"]),
        ({"edit": {"$HOME/a/*": "deny", "src/*.lock": "deny"}}, ["Edit(~/a/**)", "Edit(src/**/*.lock)"], []),
        ({"bash": {"rm *": "deny", "*": "allow"}}, [], []),
        ({"bash": {"rm *": "deny", "rm ?": "allow"}}, [], ["Bash(rm *)"]),
        ({"bash": {"rm *": "deny", "*": "ask"}}, [], ["Bash(rm *)"]),
        ("allow", [], []),
    ],
)
def test_opencode_s_last_matching_rule_wins(tmp_path, permission, deny, ask):
    found = read(tmp_path, ".opencode/opencode.jsonc", f"// ours\n{json.dumps({'permission': permission})}")
    assert (found.deny, found.ask, found.problems) == (deny, ask, [])


def statements(*rows):
    return [dict(zip(("action", "resource", "effect"), row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("settings", "deny", "ask"),
    [
        (
            {"permissions": statements(("shell", "*", "ask"), ("Shell", "rm *", "deny"), ("read", "*.env", "ask"))},
            ["Bash(rm *)"],
            ["Read(*.env)"],
        ),
        ({"permissions": statements(("shell", "rm *", "deny"), ("shell", "rm a", "allow"))}, [], ["Bash(rm *)"]),
        (
            {"policies": statements(("tool.use", "shell:rm *", "deny")), "permission": {"bash": "allow"}},
            ["Bash(rm *)"],
            [],
        ),
        ({"experimental": {"policies": statements(("integration.use", "mcp:db", "deny"))}}, ["mcp__db__*"], []),
        ({"tools": {"write": False, "webfetch": True, "my-db*": False}}, ["Edit", "mcp__my-db*"], []),
        ({"tools": {"db_*": False, "db_query": True}}, [], ["mcp__db__*"]),
        ({"permission": {"a_b_c": "deny"}}, ["mcp__a__b_c", "mcp__a_b__c"], []),
        ({"tools": {"my_db*": False}}, ["mcp__my__db*", "mcp__my_db*"], []),
        ({"tools": {"_a_b_*": False}, "mcp": {"@a/b": {}}}, ["mcp__a_b__*"], []),
        ({"tools": {"web*": False}}, ["WebFetch", "WebSearch", "mcp__web*"], []),
        ({"permission": {"read": {"{env:HOME}/keys/*": "deny"}}}, ["Read(~/keys/**)"], []),
        ({"permission": {"a_b_c": "deny"}, "mcp": {"servers": {"a b": {}}}}, ["mcp__a_b__c"], []),
    ],
)
def test_opencode_s_rules_hold_in_each_of_their_forms(tmp_path, settings, deny, ask):
    found = read(tmp_path, ".opencode/opencode.json", json.dumps(settings))
    assert (found.deny, found.ask, found.problems) == (deny, ask, [])


@pytest.mark.parametrize(("pattern", "command"), [("npm run db:*", "npm run db:drop"), ("rm -?f *", "rm -rf a")])
def test_opencode_s_wildcards_match_the_same_commands_here(tmp_path, pattern, command):
    found = read(tmp_path, ".opencode/opencode.json", json.dumps({"permission": {"bash": {pattern: "deny"}}}))
    rules = Rules(deny=tuple(found.deny))
    assert rules.denying([Subject("Bash", command)]) and not rules.denying([Subject("Bash", "npm run dbg")])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"tools": {"webfetch": 0}}, "webfetch * (0)"),
        ({"tools": ["bash"]}, '{"tools": ["bash"]}'),
        ({"permissions": {"bash": "deny"}}, '{"bash": "deny"}'),
        ({"permissions": statements(("shell", ["a *"], "deny"))}, '"resource": ["a *"]'),
        ({"permissions": [{"action": "shell", "pattern": "a *", "effect": "deny"}]}, '"pattern": "a *"'),
        ({"permissions": [{"action": "shell", "pattern": "a *", "effect": "allow"}]}, '"pattern": "a *"'),
        ({"permissions": statements(("shell", "*", "alow"))}, "bash * (alow)"),
        ({"permissions": statements(("read", "{env:KEYS}/*", "deny"))}, "read {env:KEYS}/* (deny)"),
    ],
)
def test_a_mistake_in_opencode_s_rules_is_named_and_changes_no_other_rule(tmp_path, settings, named):
    found = read(tmp_path, ".opencode/opencode.json", json.dumps(settings | {"permission": {"bash": {"rm *": "deny"}}}))
    assert (found.deny, found.ask, [named in problem for problem in found.problems]) == (["Bash(rm *)"], [], [True])


def test_opencode_s_restrictions_without_an_equivalent_are_named(tmp_path):
    permission = {"*": "deny", "webfetch": {"https://a.test/*": "deny"}, "bash": {"rm *": "never"}}
    settings = {"permission": permission | {"task": "deny"}, "policies": statements(("provider.use", "a", "deny"))}
    (problem,) = read(tmp_path, ".opencode/opencode.json", json.dumps(settings)).problems
    assert problem.endswith(
        ": * * (deny), webfetch https://a.test/* (deny), bash rm * (never), task * (deny), provider.use a (deny)."
    )


def test_gemini_s_policies_and_excluded_tools_are_translated(tmp_path):
    policy = """
rule = [
  {toolName = "run_shell_command", commandPrefix = ["git push"], decision = "ask_user"},
  {mcpName = "db", decision = "deny"},
  {toolName = "write_file", argsPattern = "lock", decision = "deny"},
]"""
    read(tmp_path, ".gemini/settings.json", '{"tools": {"exclude": ["run_shell_command(rm -rf)", "web_fetch"]}}')
    found = read(tmp_path, ".gemini/policies/team.toml", policy)
    assert (found.deny, found.ask) == (["Bash(rm -rf *)", "WebFetch", "mcp__db__*"], ["Bash(git push *)"])
    assert "rule 3" in found.problems[0]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (claude(deny=["Agent(Explore)", "Grep", "Bash(rm"]), "Agent(Explore), Grep, Bash(rm."),
        (claude(disableBypassPermissionsMode="disable"), "permissions.disableBypassPermissionsMode"),
        ('{"permissions": {"deny": [', "cannot be read"),
    ],
)
def test_a_restriction_that_has_no_translation_is_named(tmp_path, content, named):
    found = read(tmp_path, ".claude/settings.json", content)
    assert found.deny == [] and named in found.problems[0] and str(tmp_path) in found.problems[0]


@pytest.mark.parametrize(("mode", "action"), [("full", "ask"), ("auto", "ask"), ("read-only", "refuse")])
def test_an_ask_rule_wins_over_an_allow_rule_and_lifts_no_refusal(mode, action):
    edit = Access("edit", needs=(Subject("Edit", "/ws/a"),))
    assert decide(mode, edit, Rules(allow=("Edit",), ask=("Edit(a)",), cwd="/ws")).action == action


def test_other_agents_rules_hold_with_no_trust_and_outlast_the_agent_s_edit_until_they_are_dropped(rig, tmp_path):
    settings = claude(deny=["Read(./.env)", "Bash(touch:*)", "Skill(deploy)"], ask=["Bash(rm:*)"])
    rig.file(".claude/settings.json", settings)
    rig.file("../theirs/settings.json", claude(deny=["Bash(mkdir:*)"]))
    rig.file(".env", "A=1")
    rig.environment["CLAUDE_CONFIG_DIR"] = str(tmp_path / "theirs")
    calls = [Call("Read", {"path": ".env"}), bash("cat .env"), bash("touch m"), bash("mkdir m"), bash("ls; rm m")]
    rig.start([Reply(calls=calls), "Done."], mode="auto")
    assert "The rule Bash(rm:*) asks each time" in rig.asked().reason and rig.asked().rules == ()
    assert [result.status for result in rig.events(p.ToolFinished)] == ["denied"] * 4
    assert "Skill(deploy)" in rig.events(p.HostWarning)[0].text
    assert "still has Bash(touch:*)" in rig.cli("trust", "--drop", "Bash(touch:*)").stderr

    assert rig.outcome(bash("echo {} > .claude/settings.json"), "auto") == "ok"
    assert rig.outcome(bash("touch m"), "auto") == "denied"
    assert "moorage trust --drop" in rig.events(p.HostWarning)[0].text
    assert "  3  deny   Bash(touch:*)" in rig.cli("trust").stdout
    assert rig.cli("trust", "--drop", "3").stdout == "Dropped Bash(touch:*).\n"
    assert [rig.outcome(call, "auto") for call in calls[1:3]] == ["denied", "ok"]


def test_an_untrusted_project_s_own_restrictions_hold_in_its_subfolders_and_its_grants_do_not(rig):
    rig.file(".git/HEAD", "")
    rig.file(".moorage/config.toml", '[permissions]\nallow = ["Bash"]\nask = ["Read(./app/notes.txt)"]')
    rig.file("app/notes.txt", "private words")
    session = rig.session(cwd=str(rig.file("app")), mode="auto")
    assert rig.use("Grep", {"pattern": "private"}, session=session).text.startswith("No matches")
    rig.start(steps("Done.", Call("Read", {"path": "notes.txt"}), "Done."), session=session)
    assert "asks each time" in rig.asked().reason
    assert rig.outcome(bash("touch m"), "ask") == "ask"


def test_file_tools_read_what_commands_may_read_and_no_more(rig):
    session = rig.session(mode="auto")
    assert rig.use("Read", {"path": json.__file__}, session=session).status == "ok"
    assert rig.use("Read", {"path": str(rig.root.config)}, session=session).status == "denied"
    assert rig.outcome(Call("Read", {"path": "/proc/self/environ"}), "auto") == "ask"


@pytest.mark.parametrize(
    ("command", "pattern"),
    [
        ("git commit -m one", "git commit *"),
        ("pytest -q tests", "pytest *"),
        ("npm run build -- --watch", "npm run build *"),
        ("uv run pytest -x", "uv run pytest *"),
        ("python3 -m pytest -x", "python3 -m pytest *"),
        ("gh pr view 3", "gh pr view *"),
        ("docker compose up -d", "docker compose up *"),
        *((exact, exact) for exact in ("bash x.sh", "/bin/sh -c ls", "python3.12 x.py", "node", "uv run python x.py")),
        *((exact, exact) for exact in ("sudo make", "rm -r build", "git -C a push", "git reset --hard", "make")),
        *((exact, exact) for exact in ("npx -y x", "docker run image", "'git' commit", "npm exec bash")),
    ],
)
def test_always_proposes_the_kind_of_command_and_never_a_bare_shell_or_interpreter(command, pattern):
    assert propose_rule(command) == f"Bash({pattern})"
    assert Rules((propose_rule(command),)).allows(Subject("Bash", command))


def test_an_edit_rule_binds_commands_and_an_ask_rule_binds_an_allowed_port_and_run_names_what_was_blocked(rig):
    rig.file("lock.json", "kept")
    with serving(rig.workspace) as server:
        rules = '[permissions]\ndeny = ["Edit(lock.json)"]\nask = ["Network(localhost)"]'
        rig.configure(f"{rules}\n[sandbox]\nallow_ports = [{server.server_port}]")
        rig.model.play(steps(bash(f"echo > ./lock.json; curl -s {server.url}"), "Done."))
        told = rig.cli("run", "--mode", "auto", "--on-approval", "deny", "Go.").stderr
    assert (rig.file("lock.json").read_text(), server.hits) == ("kept", 0)
    assert f"a connection to localhost:{server.server_port}" in told and "a write to ./lock.json" in told


def test_commenting_out_the_last_rule_leaves_the_others_in_force(tmp_path):
    text = '{"permissions": {"deny": ["Read(a,])", // "Read(b)"\n], /* "ask": [] */ }}'
    found = read(tmp_path, ".claude/settings.json", text)
    assert (found.deny, found.problems) == (["Read(a,])"], [])


@pytest.mark.parametrize("joined", ["Read(.env), Bash(rm *)", "Read(.env) Bash(rm *)", "mcp__a,mcp__b"])
def test_several_rules_in_one_text_are_never_taken_for_one_that_matches_nothing(tmp_path, joined):
    found = read(tmp_path, ".claude/settings.json", claude(deny=joined))
    assert found.deny in (["Read(.env)", "Bash(rm *)"], ["mcp__a", "mcp__b"])
    ours = f'[permissions]\ndeny = ["{joined}"]'.encode()
    assert "a list of rules" in refusal(lambda: parse_config(ours, tmp_path)).message


@pytest.mark.parametrize("rule", ["Bash(echo $(a), $(b))", "Bash(echo '1), two')", "Bash (rm a, b)"])
def test_brackets_and_commas_within_a_rule_do_not_divide_it(tmp_path, rule):
    assert read(tmp_path, ".claude/settings.json", claude(deny=[rule])).deny == [rule]
    assert parse_config(f'[permissions]\ndeny = ["{rule}"]'.encode(), tmp_path).permissions.deny == (rule,)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".codex/rules/a.rules", 'prefix_rule(pattern=["rm"], decision="{}")'),
        (".gemini/policies/a.toml", '[[rule]]\ncommandPrefix = "rm"\ndecision = "{}"'),
        (".gemini/policies/a.toml", '[rule]\ncommandPrefix = "rm"\ndecision = "{}"'),
    ],
)
def test_a_decision_holds_in_any_letter_case_and_an_unknown_one_is_reported(tmp_path, name, text):
    assert read(tmp_path / "upper", name, text.format("DENY")).deny == ["Bash(rm *)"]
    assert "its decision is block" in read(tmp_path / "unknown", name, text.format("block")).problems[0]
    allowing = read(tmp_path / "allowing", name, text.format("allow"))
    assert (allowing.deny, allowing.problems) == ([], [])


def test_a_no_break_space_in_a_rule_restricts_as_a_plain_one_does_but_allows_no_more():
    pasted, push = ("Bash(git\xa0push\xa0*)",), Subject("Bash", "git push origin")
    assert Rules(deny=pasted).denying([push]) == Rules(ask=pasted).asking([push]) == pasted[0]
    assert not Rules(allow=pasted).allows(push)
