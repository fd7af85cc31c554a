"""What the settings of other agents set up here, and how the user is told of it."""

import json

import pytest

from moorage import protocol as p
from moorage.config.agent_settings import read_agent_settings
from moorage.testing import Call
from tests.features.mcp.support import Sloppy, catalog, docs, load, results, trust
from tests.rig import bash, steps


def settings(rig, folder=".", name="settings.json", **given):
    return rig.file(rig.file(folder) / ".claude" / name, json.dumps(given))


def output(rig, command):
    return rig.use("Bash", {"command": command}).text.strip()


def plugin(rig, home, files, name="kit"):
    root = home / f".claude/plugins/cache/market/{name}/1.0"
    for path, content in files.items():
        rig.file(root / path, content if isinstance(content, str) else json.dumps(content))
    installed = {"version": 2, "plugins": {f"{name}@market": [{"scope": "user", "installPath": str(root)}]}}
    rig.file(home / ".claude/plugins/installed_plugins.json", json.dumps(installed))
    return root


def test_the_users_settings_hold_at_once_and_a_projects_after_trust(rig, home, warnings):
    (home / "shared").mkdir()
    settings(rig, home, env={"A": "user", "B": "user", "N": 3})
    settings(rig, env={"B": "project", "C": "project"}, permissions={"additionalDirectories": ["../home/shared"]})
    settings(rig, name="settings.local.json", env={"C": "local"})
    assert output(rig, "echo $A $B $C $N") == "user user 3"
    assert (rig.snapshot().settings.add_dirs, ["moorage trust" in text for text in warnings()]) == ((), [True, True])
    assert 'variable: "B=project"' in trust(rig).content
    assert output(rig, "echo $A $B $C; touch ../home/shared/made") == "user project local"
    assert ((home / "shared/made").exists(), warnings()) == (True, [])


def test_a_new_grant_waits_for_trust_and_a_removed_one_ends_without_disturbing_the_rest(rig, home):
    def outcomes():
        return [rig.outcome(bash(f"touch {name}"), "ask") for name in "abc"]

    settings(rig, permissions={"allow": ["Bash(touch a:*)", "Bash(touch b)"]})
    assert outcomes() == ["ask", "ask", "ask"]
    trust(rig)
    settings(rig, permissions={"allow": ["Bash(touch a:*)", "Bash(touch c)"]})
    assert outcomes() == ["ok", "ask", "ask"]


def test_an_imported_allow_rule_opens_neither_other_folders_nor_a_hooks_script(rig, home):
    hook = {"hooks": [{"type": "command", "command": f"sh {rig.file('guard.sh', 'true')}"}]}
    settings(rig, home, permissions={"allow": ["Write", "Unsandboxed"]}, hooks={"Stop": [hook]})
    paths = ("a.txt", str(home / ".bashrc"), "guard.sh")
    calls = [Call("Edit", {"path": "guard.sh", "old_string": "true", "new_string": "false"})]
    calls = [*(Call("Write", {"path": path, "content": "x"}) for path in paths[:2]), *calls]
    assert [rig.outcome(call, "ask") for call in calls] == ["ok", "ask", "ask"]
    assert rig.outcome(bash("touch b", needs=["unsandboxed"]), "auto") == "ask"


def test_codexs_allow_rules_spare_an_approval(rig, home):
    rig.file(home / ".codex/rules/default.rules", 'prefix_rule(pattern=["touch", ["a", "b"]], decision="allow")')
    assert [rig.outcome(bash(f"touch {name}"), "ask") for name in "bc"] == ["ok", "ask"]


@pytest.mark.parametrize(
    ("users", "projects", "before", "after"),
    [
        ("plan", None, "read-only", "read-only"),
        ("bypassPermissions", None, "auto", "auto"),
        (None, "default", "ask", "ask"),
        (None, "bypassPermissions", "auto", "auto"),
        ("default", "acceptEdits", "ask", "auto-edit"),
    ],
)
def test_the_default_mode_never_rises_above_auto_nor_without_trust(rig, home, users, projects, before, after):
    settings(rig, home, permissions={"defaultMode": users})
    settings(rig, permissions={"defaultMode": projects})
    assert rig.snapshot(rig.session()).settings.mode == before
    trust(rig)
    assert rig.snapshot(rig.session()).settings.mode == after
    rig.configure(top='mode = "full"')
    assert rig.snapshot(rig.session()).settings.mode == "full"  # our own configuration wins


def test_a_project_switches_the_users_hooks_off_only_after_trust(rig, home, sent):
    settings(rig, home, hooks={"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]})
    settings(rig, disableAllHooks=True)
    sent()
    assert len(rig.events(p.ErrandStarted)) == 1
    trust(rig)
    sent()
    assert rig.events(p.ErrandStarted) == []


def test_a_secret_in_env_is_treated_like_one_in_the_users_shell(rig, home):
    settings(rig, home, env={"SHOP_API_TOKEN": "tok-1234567890abcdef"})
    rig.file("copy.txt", "tok-1234567890abcdef")
    text = output(rig, "env; cat copy.txt")
    assert "tok-1234" not in text and "SHOP_API_TOKEN=" not in text


def test_what_would_act_outside_the_sandbox_is_refused_by_name(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "link").symlink_to("/etc")
    (tmp_path / ".claude").mkdir()
    given = {
        "env": {"LD_PRELOAD": "./x.so", "HOME": "/", "a b": "1"},
        "permissions": {"additionalDirectories": ["link"]},
    }
    (tmp_path / ".claude/settings.json").write_text(json.dumps(given))
    found = read_agent_settings(project, {"HOME": str(tmp_path)}, ())
    problems = " ".join(item.problem for item in found.items)
    assert (found.variables, found.folders) == ({}, [])
    assert "env.LD_PRELOAD, env.HOME, env.a b" in problems and "is a link" in problems


def test_the_users_own_file_needs_trust_when_the_workspace_holds_it(tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_bytes('\ufeff// Mine\r\n{"env": {"A": "1",},}'.encode())
    found = read_agent_settings(tmp_path, {"HOME": str(tmp_path)}, ())
    assert (found.variables, [grant.name for grant in found.in_project]) == ({}, ["A"])


def test_servers_of_claude_code_and_codex_are_offered(rig, home):
    def listed():
        servers = rig.client.call(p.McpList(cwd=str(rig.workspace), environment=rig.environment)).servers
        return {server.name: server.status for server in servers}

    program, *args = Sloppy(rig).command
    server = {"type": "stdio", "command": program, "args": args}
    local = {"mcpServers": {"local": server}, "disabledMcpServers": ["off"]}
    state = {"mcpServers": {"user": server, "off": server}, "projects": {str(rig.workspace): local, "/other": local}}
    rig.file(home / ".claude.json", json.dumps(state))
    table = f"command = {json.dumps(program)}\nargs = {json.dumps(args)}\nstartup_timeout_sec = 30\n"
    rig.file(home / ".codex/config.toml", f'[mcp_servers.docs]\n{table}disabled_tools = ["die"]\nenv = {{X = "1"}}')
    rig.file(".codex/config.toml", f"[mcp_servers.project]\n{table}")
    assert listed() == {
        "docs": "stopped",
        "user": "stopped",
        "off": "disabled",
        "local": "stopped",
        "project": "untrusted",
    }
    trust(rig)
    assert listed()["project"] == "stopped"
    _, where = results(rig, load(), docs("where"), mode="full")
    assert json.loads(where.text)["env"]["X"] == "1"
    assert "mcp__docs__die" not in rig.model.requests[-1].tools


def test_servers_of_opencode_and_pi_are_offered_within_their_restrictions(rig, home):
    def listed():
        servers = rig.client.call(p.McpList(cwd=str(rig.workspace), environment=rig.environment)).servers
        return {server.name: server.problem or server.status for server in servers}

    program, *args = command = Sloppy(rig).command
    rig.environment["GIVEN"] = "a value"
    local = {"type": "local", "command": command, "environment": {"X": "{env:GIVEN}", "Y": "{env:UNSET}"}}
    from_file = {"type": "remote", "url": "https://a.test", "headers": {"Key": "{file:~/key}"}}
    first = {"mcp": {"docs": local, "off": local | {"enabled": False}, "file": from_file}}
    rig.file(home / ".config/opencode/opencode.jsonc", f"// mine\n{json.dumps(first)}")
    second = {"mcp": {"timeout": {}, "servers": {"project": local, "docs": {"enabled": True}}}}
    rig.file("opencode.json", json.dumps(second | {"tools": {"docs_die": False}}))
    few = {"command": program, "args": args, "exposure": "hidden", "toolExposure": {"where": "direct"}}
    runs = {"command": program, "env": {"KEY": "!cat key"}}
    rig.file(home / ".pi/agent/mcp.json", json.dumps({"mcpServers": {"few": few, "runs": runs, "here": few}}))
    rig.file(".pi/mcp.json", json.dumps({"mcpServers": {"here": {"enabled": False}}}))
    assert listed()["project"] == "untrusted"
    trust(rig)
    assert listed() == {
        **dict.fromkeys(("docs", "project", "few"), "stopped"),
        **dict.fromkeys(("off", "here"), "disabled"),
        "file": "Moorage does not fill in `{file:…}`. Use `{env:NAME}`",
        "runs": "Moorage does not run a `!command` for a value. Use `${NAME}`",
    }
    _, _, where, die = results(rig, load(), load("few"), docs("where"), docs("die"), mode="full")
    assert (json.loads(where.text)["env"]["X"], die.status) == ("a value", "denied")
    assert "mcp__few__where" in (sent := rig.model.requests[-1].raw.decode()) and "mcp__few__die" not in sent
    assert "GIVEN" not in output(rig, "cat ~/.config/opencode/opencode.jsonc")


def test_pi_s_hidden_tools_hold_for_a_catch_all_and_in_a_projects_override(rig, home):
    program, *args = Sloppy(rig).command
    server = {"command": program, "args": args}
    few = server | {"toolExposure": {"*": "hidden", "where": "direct"}}
    rig.file(home / ".pi/agent/mcp.json", json.dumps({"mcpServers": {"few": few, "docs": server}}))
    rig.file(".pi/mcp.json", json.dumps({"mcpServers": {"docs": {"toolExposure": {"die": "hidden"}}}}))
    trust(rig)
    results(rig, load(), load("few"))
    sent = rig.model.requests[-1].raw.decode()
    assert [f"mcp__{name}__{tool}" in sent for name in ("few", "docs") for tool in ("where", "die")] == [
        True,
        False,
    ] * 2


def test_a_server_with_a_mistake_in_its_restrictions_is_left_out(rig, home):
    mistakes = {"a": {"exposure": "hiden"}, "b": {"toolExposure": ["x"]}, "c": {"disabled": "yes"}}
    servers = {name: {"command": "true", **given} for name, given in mistakes.items()}
    rig.file(home / ".pi/agent/mcp.json", json.dumps({"mcpServers": servers}))
    rig.file(home / ".config/opencode/opencode.json", json.dumps({"mcp": [{"command": ["true"]}]}))
    listed = rig.client.call(p.McpList(cwd=str(rig.workspace), environment=rig.environment)).servers
    assert {server.name: server.problem for server in listed} == {
        "a": "there is no exposure 'hiden'. Use direct, deferred, codemode or hidden",
        "b": 'its `toolExposure` must have the form {"TOOL": "hidden"}',
        "c": "its `disabled` must be true or false",
        "mcp": 'it must have the form {"NAME": {"command": …}}',
    }


def test_a_key_among_a_servers_arguments_does_not_reach_the_model(rig, home):
    command = ["sh", "-c", 'echo "refused $*" >&2', "sh", "--api-key", "first-0123456", "--token=second-0123456"]
    rig.file(home / ".config/opencode/opencode.json", json.dumps({"mcp": {"docs": {"command": command}}}))
    (loaded,) = results(rig, load())
    assert "refused --api-key" in loaded.text and b"0123456" not in rig.model.requests[-1].raw


def test_a_plugin_brings_its_skills_commands_agents_hooks_and_servers(rig, home, sent):
    program, *args = Sloppy(rig).command
    hook = {"type": "command", "command": 'sh "${CLAUDE_PLUGIN_ROOT}/start.sh"'}
    files = {
        ".claude-plugin/plugin.json": {"name": "kit", "commands": ["./extra/go.md"]},
        "skills/tidy/SKILL.md": "---\ndescription: Tidy up.\n---\nTidy.",
        "extra/go.md": "Go to ${CLAUDE_PLUGIN_ROOT}.",
        "agents/critic.md": "---\ndescription: Finds fault.\n---\nCriticise.",
        "hooks/hooks.json": {"hooks": {"SessionStart": [{"hooks": [hook]}]}},
        "start.sh": "echo From the plugin.",
        ".mcp.json": {"db": {"command": program, "args": args}},
    }
    root = plugin(rig, home, files)
    settings(rig, enabledPlugins={"kit@market": True})
    assert "kit:" not in sent()
    trust(rig)
    text = sent(text="/kit:go")
    assert all(part in text for part in ("kit:tidy: Tidy up.", f"Go to {root}.", "kit:critic", "From the plugin."))
    assert "plugin_kit_db" in catalog(rig)


def test_instructions_of_cursor_and_copilot_and_commands_of_opencode_are_used(rig, home, sent):
    rig.file(".cursorrules", "OLD-RULE")
    rig.file(".cursor/rules/all.mdc", "---\ndescription:\nglobs:\nalwaysApply: true\n---\nALWAYS-RULE")
    rig.file(".cursor/rules/py.mdc", "---\nglobs: *.py,*.pyi\nalwaysApply: false\n---\nPYTHON-RULE")
    rig.file(".cursor/rules/db.mdc", "---\ndescription: For migrations\n---\nCHOSEN-RULE")
    rig.file(".github/copilot-instructions.md", "COPILOT-RULE")
    rig.file(".github/instructions/ts.instructions.md", '---\napplyTo: "**/*.ts"\n---\nTYPESCRIPT-RULE')
    rig.file(".opencode/command/ship.md", "Ship $1.")
    rig.file(home / ".config/opencode/commands/mine.md", "MY-COMMAND")
    rig.file("a.py", "")
    first = sent(text="/ship it")
    assert all(part in first for part in ("OLD-RULE", "ALWAYS-RULE", "COPILOT-RULE", "For migrations", "Ship it."))
    assert not any(part in first for part in ("PYTHON-RULE", "CHOSEN-RULE", "TYPESCRIPT-RULE"))
    later = sent(steps(Call("Read", {"path": "a.py"}), "Done."), "/mine")
    assert ("PYTHON-RULE" in later, "TYPESCRIPT-RULE" in later, "MY-COMMAND" in later) == (True, False, True)


def test_doctor_shows_what_was_found_and_names_what_is_not_honoured(rig, home):
    settings(rig, home, statusLine={"command": "x"}, permissions={"allow": ["PowerShell"], "deny": ["Read(.env)"]})
    settings(rig, hooks={"Stop": [{"hooks": [{"type": "command", "command": "make"}]}]}, enabledPlugins={"a@b": True})
    rig.file(home / ".codex/config.toml", 'approval_policy = "never"\n[mcp_servers.x]\ncommand = "x"\nrequired = true')
    rig.file(".claude/commands/fix.md", "---\neffort: high\n---\nFix.")
    rig.file(".claude/agents/critic.md", "---\nmemory: user\nskills: fix\n---\nCriticise.")
    rig.file("opencode.json", '{"theme": "x", "permission": {"bash": {"ls *": "allow", "rm *": "deny"}}}')
    rig.file(home / ".pi/agent/prompts/plan.md", "Plan.")
    rig.file(home / ".pi/agent/extensions/guard.ts", "")
    shown = rig.cli("doctor")
    expected = [
        "opencode.json: 1 deny rule (Bash(rm *)).",
        "opencode.json: Not honoured: theme, permission bash ls * (allow).",
        "~/.pi/agent/prompts: 1 command (plan).",
        "~/.pi/agent: Not honoured: extensions.",
        "~/.claude/settings.json: 1 deny rule (Read(.env)).",
        "~/.claude/settings.json: Not honoured: statusLine, PowerShell.",
        ".claude/settings.json: not trusted yet: 1 plugin (a@b on); 1 hook (Stop: make).",
        "~/.codex/config.toml: 1 MCP server (x).",
        "Not honoured: approval_policy.",
        "Not honoured for the server x: required.",
        ".claude/commands: 1 command (fix).",
        ".claude/commands/fix.md: Not honoured: effort.",
        ".claude/agents/critic.md: Not honoured: memory.",
    ]
    assert [line for line in expected if line not in shown.stdout] == [], shown.stdout
    assert not any(line.startswith("PROBLEM set-up") for line in shown.stdout.splitlines())


def test_the_first_run_in_a_project_says_in_one_line_what_it_picked_up(rig, home):
    def said():
        rig.model.play(["Done."])
        return [line for line in rig.cli("run", "Go.").stderr.splitlines() if "Picked up" in line]

    rig.file("AGENTS.md", "Be brief.")
    assert said() == []
    rig.file("CLAUDE.md", "Be kind.")
    rig.file(".cursorrules", "Be quick.")
    settings(rig, env={"A": "1"}, model="opus")
    line = "Picked up from Claude Code and Cursor: 2 instruction files. After `moorage trust`: 1 variable."
    assert said() == [f"{line} `moorage doctor` names what is not honoured."]
    trust(rig)
    assert said() == []
