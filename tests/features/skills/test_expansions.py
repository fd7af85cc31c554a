"""The expansions and front matter of commands, skills and named agents that were written for other agents."""

import pytest

from moorage import protocol as p
from moorage.features.skills.inventory import Skill
from moorage.features.skills.rendering import SkillPlaceholders
from moorage.testing import Call, Reply
from tests.features.hooks.test_hooks import hook, lines
from tests.features.mcp.support import trust
from tests.rig import bash, gated, steps


def prompt(rig):
    return rig.model.requests[-1].prompts[-1]


def test_commands_files_and_variables_are_filled_in(rig, home, sent):
    rig.file("notes/a.md", "THE-NOTES")
    rig.file(".env", "THE-SECRET")
    body = "Sum: !`echo $(($1 + 1))`\n```!\necho two\necho lines\n```\n"
    body += "In ${CLAUDE_PROJECT_DIR}: @notes/a.md, @.env @nobody $2"
    rig.file(".claude/commands/sum.md", body)
    sent(text="/sum 41 '!`touch made`'")
    assert f"Sum: 42\ntwo\nlines\nIn {rig.workspace}:" in prompt(rig)
    assert '<file path="notes/a.md">\nTHE-NOTES' in prompt(rig) and ".env is not attached" in prompt(rig)
    assert "THE-SECRET" not in prompt(rig) and not rig.file("made").exists()


def test_geminis_forms_quote_their_arguments(rig, home, sent):
    rig.file("a.md", "THE-NOTES")
    rig.file(".gemini/commands/say.toml", 'prompt = "Said: !{echo {{args}}} @{a.md}"')
    sent(text="/say a; touch made")
    assert ("Said: a; touch made" in prompt(rig), "THE-NOTES" in prompt(rig)) == (True, True)


def test_pi_s_instructions_skills_and_prompts_are_used(rig, home, sent):
    rig.file(home / ".pi/agent/AGENTS.md", "MY-RULE")
    rig.file(".pi/skills/knots/SKILL.md", "---\ndescription: TIES-KNOTS\n---\nTie.")
    rig.file(home / ".pi/agent/prompts/say.md", "<$@|${1:-x}|${4:-none}|${@:-x}|${@:2}|${@:2:1}|${@:9}>")
    request = sent(text="/say a 'b c' d")
    assert "MY-RULE" in request and "TIES-KNOTS" in request
    assert "<a b c d|a|none|a b c d|b c d|b c|>" in prompt(rig)


def test_another_agent_s_command_keeps_the_shell_s_own_placeholders():
    skill = Skill(name="run", source="/p/.claude/commands/run.md", body='$1 "$@" ${2:-x}')
    assert SkillPlaceholders(skill, "a b", {}).fill(skill.body) == 'a "$@" ${2:-x}'


def test_a_skill_that_the_model_loads_is_expanded_with_its_arguments(rig, home):
    rig.file(".claude/skills/count/SKILL.md", "---\ndescription: Counts.\n---\n!`seq $ARGUMENTS | tail -1` found.")
    assert "\n3 found." in rig.use("Skill", {"name": "count", "args": "3"}).text


def test_an_embedded_command_stays_within_the_mode_the_rules_and_the_hooks(rig, home, sent):
    def ran(command, **options):
        rig.file(".claude/commands/go.md", f"!`{command}`")
        sent(text="/go", session=rig.session(**options))
        return "has not been run" not in prompt(rig)

    rig.file("keep.txt", "x")
    assert ran(f"touch {rig.root.path}/escaped") and not (rig.root.path / "escaped").exists()
    assert (ran("ls", mode="ask"), ran("touch a", mode="ask"), ran("rm keep.txt")) == (True, False, False)
    assert not ran("touch a", deny=("Bash(touch *)",))
    rig.configure(hook("PreToolUse", "exit 2", only_if="Bash(touch *)"))
    assert (ran("touch a"), rig.file("a").exists()) == (False, False)


@pytest.mark.e2e
def test_an_embedded_command_runs_once_across_a_crash(own):
    own.file(".claude/commands/go.md", f"!`{gated()}; echo OUTPUT-$((6 * 7))`")
    own.start(["Done."], "/go")
    own.started()
    own.kill_host()
    own.file("go", "")
    assert (own.wait().status, len(lines(own, "started")), "OUTPUT-42" in prompt(own)) == ("completed", 1, True)


def test_allowed_tools_spare_approvals_for_one_turn_after_trust(rig, home):
    rig.file(".claude/commands/go.md", "---\nallowed-tools: Bash(touch a:*), Read\n---\nGo.")
    assert rig.outcome(bash("touch a"), "ask", text="/go") == "ask"
    assert "Bash(touch a:*)" in trust(rig).content
    assert rig.outcome(bash("touch b"), "ask", text="/go") == "ask"
    assert rig.outcome(bash("touch a", needs=["unsandboxed"]), "auto", text="/go") == "ask"
    assert rig.outcome(bash("touch a"), "ask", text="/go") == "ok"
    assert rig.turn([Reply(calls=[bash("touch a")]), "Done."], session=rig.sessions[-1]).status == "waiting"


def test_a_skills_hooks_hold_once_it_is_loaded_and_trusted(rig, home, warnings):
    hooks = "hooks:\n  PreToolUse:\n    - matcher: Bash\n      hooks:\n"
    hooks += "        - type: command\n          command: exit 2\n          timeout: 30"
    rig.file(".claude/skills/careful/SKILL.md", f"---\ndescription: Careful.\n{hooks}\n---\nTake care.")

    def statuses():
        rig.turn(steps(bash("true"), Call("Skill", {"name": "careful"}), bash("true"), "Done."))
        return [result.status for result in rig.events(p.ToolFinished)]

    assert (statuses(), ["moorage trust" in text for text in warnings()]) == (["ok", "ok", "ok"], [True])
    trust(rig)
    assert statuses() == ["ok", "ok", "denied"]


def test_a_commands_model_holds_for_its_turn(rig, home, sent, warnings):
    connection = rig.snapshot(rig.session()).settings.model.partition("/")[0]
    rig.configure(f"[connections.{connection}.models.claude-haiku-9]\ncontext_window = 100000")
    rig.file(".claude/commands/quick.md", "---\nmodel: haiku\n---\nGo.")
    rig.file(".claude/commands/deep.md", "---\nmodel: opus\n---\nGo.")
    for text in ("/quick", "Go on.", "/deep"):
        sent(text=text, session=rig.sessions[-1])
    assert [request.body["model"] for request in rig.model.requests] == ["claude-haiku-9", "model", "model"]
    assert ["no known opus model" in text for text in warnings()] == [True]


def test_a_skill_can_be_for_the_model_alone_or_for_a_child(rig, home, sent, warnings):
    rig.file(".claude/skills/lore/SKILL.md", "---\nuser-invocable: false\n---\nLore.")
    rig.file(".claude/skills/dig/SKILL.md", "---\ncontext: fork\nagent: Explore\n---\nDig.")
    names = [
        each.name for each in rig.client.call(p.SlashList(cwd=str(rig.workspace), environment=rig.environment)).commands
    ]
    assert ("lore" in names, "dig" in names) == (False, True)
    assert "agent_spawn with the preset Explore" in sent(text="/dig")
    sent(text="/lore")
    assert ["only the model may load it" in text for text in warnings()] == [True]


def test_a_named_agent_takes_its_mode_limit_skills_and_hooks(rig, home):
    rig.file(".claude/skills/lore/SKILL.md", "THE-LORE")
    hooks = "hooks:\n  Stop:\n    - hooks:\n        - type: command\n          command: 'true'"
    front = f"permissionMode: plan\nmaxTurns: 7\neffort: low\nmodel: inherit\nskills:\n  - lore\n{hooks}"
    rig.file(".claude/agents/critic.md", f"---\n{front}\n---\nCriticise.")
    rig.file(".claude/agents/bold.md", "---\npermissionMode: bypassPermissions\n---\nDare.")
    trust(rig)
    spawns = [Call("agent_spawn", {"prompt": "CHILD", "preset": preset}) for preset in ("critic", "bold")]
    rig.start(lambda request: "Done." if "CHILD" in request.prompts[0] or request.results else Reply(calls=spawns))
    critic, bold = (agent.id for agent in rig.idle().agents)
    settings = rig.snapshot(critic).settings
    assert (settings.mode, settings.effort, rig.snapshot(bold).settings.mode) == ("read-only", "low", "auto")
    assert rig.events(p.TurnStarted, critic)[0].limits.max_steps == 7
    assert any("THE-LORE" in notice.text for notice in rig.events(p.HostNotice, critic))
    assert [len(rig.events(p.ErrandFinished, child)) for child in (critic, bold)] == [1, 0]
