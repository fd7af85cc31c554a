import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import bash, steps


def skill(rig, place, description="Does things.", body="<body>", more=""):
    return rig.file(f"{place}/SKILL.md", f"---\ndescription: {description}\n{more}\n---\n{body}")


def load(name, **more):
    return Call("Skill", {"name": name, **more})


def listed(rig):
    return rig.client.call(p.SkillList(cwd=str(rig.workspace), environment=rig.environment)).skills


def test_the_prompt_has_descriptions_and_a_body_comes_only_when_asked_for(rig, sent):
    skill(rig, ".agents/skills/fix", "Use when: tests fail", more="argument-hint: [a] [b]")
    rig.file(".agents/skills/fix/scripts/run.sh", "<script>")
    assert "- fix: Use when: tests fail" in sent(steps(load("Fix"), load("fix", file="scripts/run.sh"), "Done."))
    assert b"<body>" not in rig.model.requests[0].raw
    body, script = rig.model.requests[-1].results
    assert all(part in body for part in ("<body>", str(rig.file(".agents/skills/fix")), "scripts/run.sh"))
    assert script == "<script>"
    assert listed(rig)[0].argument_hint == "[a] [b]"


def test_a_skill_loads_under_the_spellings_of_other_agents(rig, sent):
    skill(rig, ".agents/skills/fix")
    sent(steps(Call("activate_skill", {"skill": "fix", "args": "now"}), "Done."))
    assert "<body>" in rig.model.requests[-1].results[0]


def test_a_turn_sees_one_copy_of_the_inventory_and_the_next_sees_changes(rig, sent):
    skill(rig, ".claude/skills/old", "<first>", "<first body>")
    change = "cd .claude/skills; cp -r old new; sed s/first/later/ new/SKILL.md > old/SKILL.md"
    search = Call("SkillSearch", {"query": "old new"})
    assert "<later" not in sent(steps(bash(change), search, load("old"), load("new"), "Done."))
    _, found, old, new = rig.model.requests[-1].results
    assert (found, "<first body>" in old, "no such skill" in new) == ("- old: <first>", True, True)
    request = sent([Reply(calls=[load("old")]), "Done."], session=rig.sessions[-1])
    assert all(part in request for part in ("- old: <later>", "- new: <first>", "<later body>"))


def test_the_projects_skills_come_before_the_users_and_those_before_the_built_in(rig, home):
    places = [".moorage", ".agents", ".claude", rig.root.path, home / ".agents", home / ".claude", home / ".codex"]
    files = [skill(rig, f"{place}/skills/review") for place in places]
    reviews = [row for row in listed(rig) if row.name == "review"]
    assert [row.source for row in reviews] == [*map(str, files), "built-in"]
    assert [row.status for row in reviews] == ["on", *["skipped"] * len(places)]
    assert str(files[0]) in reviews[1].reason


def test_a_skill_with_a_bom_behind_a_link_or_in_a_cycle_loads_once(rig, home, sent, warnings):
    rig.file(
        ".agents/skills/team/marked/skill.md", "\ufeff---\r\nName: bom\r\ndescription: >-\r\n  One\r\n  two\r\n---\r\n."
    )
    rig.file(".agents/skills/team/loop").symlink_to("..")
    rig.file(".agents/skills/linked").symlink_to(skill(rig, home / "elsewhere/linked").parent)
    rig.file(".claude").mkdir()
    rig.file(".claude/skills").symlink_to("../.agents/skills")
    assert [row.name for row in listed(rig)] == ["linked", "bom", "init", "review"]
    assert sent().count("- bom: One two") == 1
    assert warnings() == []


def test_a_broken_skill_is_skipped_and_named_once_with_its_cause(rig, home, sent, warnings):
    rig.file(".claude/skills/a-open/SKILL.md", "---\nname: x\n")
    rig.file(".claude/skills/b-empty/SKILL.md", "")
    rig.file(".claude/skills/c-gone").symlink_to("nowhere")
    rig.file(".claude/skills/d-key").mkdir()
    rig.file(".claude/skills/d-key/SKILL.md").symlink_to(rig.file(home / ".ssh/key", "<closed>"))
    rig.file(".gemini/commands/e.toml", "prompt = ")
    skill(rig, ".claude/skills/good")
    request = sent()
    sent(session=rig.sessions[-1])
    assert "- good:" in request
    assert "<closed>" not in request
    causes = ["never ends", "is empty", "does not exist", "credentials", "not valid TOML"]
    assert all(cause in text for cause, text in zip(causes, warnings(), strict=True))
    shown = rig.cli("skills").stdout
    assert all(part in shown for part in [*causes, ".claude/skills/good/SKILL.md", "built-in"])


def test_skill_reads_only_the_files_of_that_skill(rig, home, sent):
    rig.configure('[permissions]\ndeny = ["Read(denied.md)"]')
    skill(rig, rig.root.path / "skills/mine")
    rig.file(rig.root.path / "skills/mine/data.txt", "<data>")
    skill(rig, ".claude/skills/theirs")
    rig.file(".claude/skills/theirs/denied.md", "<closed>")
    rig.file(".claude/skills/theirs/link").symlink_to(rig.file(home / "notes.txt", "<closed>"))
    files = [("mine", "data.txt"), ("mine", "../../config.toml"), ("mine", str(home / "notes.txt"))]
    files += [("theirs", "denied.md"), ("theirs", "link")]
    request = sent([Reply(calls=[load(name, file=file) for name, file in files]), "Done."], mode="read-only")
    assert "<data>" in request
    assert [result.startswith("Skill failed") for result in rig.model.requests[-1].results] == [False, *[True] * 4]


@pytest.mark.parametrize(
    ("place", "content", "prompt", "expected"),
    [
        (".claude/commands/fix.md", "Fix [$ARGUMENTS] for $5.00", "/fix a $1", "Fix [a $1] for $5.00"),
        (".claude/commands/web/fix.md", "[$1] [$2] [$3]", "/web:fix 'a b' c", "[a b] [c] []"),
        (".claude/commands/web/fix.md", "[$0] [$ARGUMENTS[1]]", "/FIX it's\nc", "[it's] [c]"),
        (".claude/skills/fix/SKILL.md", "---\narguments: what\n---\n[$what] awk $2", "/fix a", "[a] awk $2"),
        (".gemini/commands/fix.toml", 'prompt = "[{{args}}]"', "/fix a b", "[a b]"),
        (".codex/prompts/fix.md", "[$FILE] $HOME", "/fix FILE=a", "[a] $HOME"),
        (".claude/commands/fix.md", "Status: !`touch ran`", "/fix", "has not been run"),
        ("unused", "", "/init", "Write the `AGENTS.md`"),
        ("unused", "", "/review main", "Review a change."),
    ],
)
def test_a_slash_invokes_a_skill_or_a_command(rig, sent, place, content, prompt, expected):
    rig.file(place, content)
    assert expected in sent(text=prompt, session=rig.session(tools=("Read",)))
    assert rig.events(p.UserMessage)[0].text == prompt
    assert not rig.file("ran").exists()


def test_long_arguments_are_not_repeated_without_bound(rig, sent):
    rig.file(".claude/commands/echo.md", "$ARGUMENTS " * 100)
    request = sent(text=f"/echo {'y' * 20_000}")
    assert (request.count("y" * 20_000), request.count("see the user's message")) == (3, 98)


def test_each_invocation_is_expanded_once_and_other_prompts_are_left_alone(rig, sent, warnings):
    skill(rig, ".claude/skills/ship", more="disable-model-invocation: true")
    request = sent([Reply(calls=[load("ship")]), "Done."], text="/usr/bin is full")
    assert ("- ship" in request, "<body>" in request, "only the user" in request) == (False, False, True)
    for times in (1, 2):
        request = sent([Reply(calls=[bash("true")]), "Done."], text="/ship", session=rig.sessions[-1])
        assert request.count("<body>") == times
    sent(text="/shp", session=rig.sessions[-1])
    assert warnings() == ["/shp was sent as plain text, because there is no such skill. Did you mean /ship?"]


def test_the_list_keeps_to_its_budget_and_search_and_pins_reach_the_rest(rig, sent):
    bare = len(sent())
    for number in range(200):
        skill(rig, f".agents/skills/s{number:03}", f"Handles topic{number}x. " + "Détails à suivre. " * 20)
    assert rig.cli("skills", "pin", "S199").stdout == "s199 is pinned.\n"
    assert rig.cli("skills", "off", "s000").stdout == "s000 is off.\n"
    request = sent(steps(Call("SkillSearch", {"query": "handling topic150x"}), load("s000"), "Done."))
    first = rig.model.requests[1].raw
    assert len(first) - bare < 6500
    assert (b"- s199" in first, b"- s150" in first, b"- s000" in first) == (True, False, False)
    assert rig.model.requests[-1].results[0].startswith("- s150:")
    assert "s000 is switched off" in request
    assert rig.cli("skills", "on", "s000").stdout == "s000 is on.\n"
    assert "Did you mean review?" in rig.cli("skills", "pin", "reviw").stderr


def test_skills_are_listed_only_where_they_can_be_loaded(rig, sent):
    skill(rig, ".agents/skills/fix", "<fix>")
    request = sent(session=rig.session(tools=("Read", "Write", "Edit", "Bash")))
    assert "<fix>" not in request
    assert len(request) < 4096
    rig.configure("[skills]\nenabled = false")
    request = sent(text="/fix")
    assert "<fix>" not in request
    assert "<body>" not in request
    assert not {"Skill", "SkillSearch"} & set(rig.model.requests[-1].tools)


@pytest.mark.parametrize("key", ["disable-model-invocation", "disable_model_invocation", "disableModelInvocation"])
def test_a_skill_is_kept_from_the_model_however_the_key_is_spelled(rig, sent, key):
    skill(rig, ".agents/skills/deploy", "<ships it>", more=f"{key}: true")
    skill(rig, ".agents/skills/fix", "<fixes it>")
    prompt = sent(["Done."])
    assert "<fixes it>" in prompt and "<ships it>" not in prompt
