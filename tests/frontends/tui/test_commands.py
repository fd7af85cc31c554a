import subprocess

import pytest

from moorage import protocol as p
from moorage.frontends.tui import slash_commands
from moorage.testing import Call, Reply
from moorage.view import commands
from tests.features.imports import test_imports as imports
from tests.frontends.tui.user import opened
from tests.rig import bash, steps

pytestmark = pytest.mark.e2e


async def test_a_slash_offers_the_commands_and_help_lists_them_all(rig):
    async with opened(rig, size=(80, 90)) as user:
        user.type("/he")
        await user.sees("/help", "Show the keys and commands")
        user.press("enter")
        await user.sees("shift+tab", "/goal", *(each.help for each in (*commands.COMMANDS, *slash_commands.COMMANDS)))
        user.press("escape")
        await user.sees("Ask anything")
    assert rig.client.call(p.SessionList(cwd=str(rig.workspace))).sessions == ()


async def test_a_skill_is_offered_beside_the_commands_and_reaches_the_model(rig):
    rig.file(".agents/skills/caulk/SKILL.md", "---\nname: caulk\ndescription: Seals the seams\n---\nUse oakum.")
    async with opened(rig, ["Sealed."]) as user:
        user.type("/cau")
        await user.sees("/caulk", "Seals the seams")
        user.press("tab", *"the deck", "enter")
        await user.sees("Sealed.", "/caulk the deck")
    assert "Use oakum." in rig.model.requests[0].raw.decode()


async def test_a_name_typed_in_full_runs_that_command_whatever_else_holds_its_letters(rig):
    rig.file(".agents/skills/clear-cache/SKILL.md", "---\nname: clear-cache\ndescription: Wipes it\n---\nWipe it.")
    (extra := rig.workspace.parent / "extra").mkdir()
    async with opened(rig, ["One.", "Two."], add_dirs=(str(extra),)) as user:
        await user.asks("Hi.", "One.")
        user.type("/clear")
        await user.sees("Wipes it", "Start a new session")
        user.press("enter")
        await user.sees_no("One.")
        await user.asks("Again.", "Two.")
        assert rig.snapshot(user.session).settings.add_dirs == (str(extra),)
        user.press(*"/MODE", "enter")
        await user.sees("Asks before edits")


async def test_words_that_a_command_would_ignore_are_refused(rig):
    async with opened(rig) as user:
        user.send("/goal It floats --check")
        await user.sees("Put a command after --check")
        user.send("/undo only the last edit")
        await user.sees("/undo takes nothing after it")
        assert user.draft == "/undo only the last edit"


def begin_repository(rig):
    for words in (["init", "-q"], ["-c", "user.name=A", "-c", "user.email=a@b", "commit", "--allow-empty", "-qm", "A"]):
        subprocess.run(["git", *words], cwd=rig.workspace, env=rig.environment, check=True)


async def test_a_worktree_outlasts_new_and_is_where_files_are_completed(rig):
    begin_repository(rig)
    async with opened(rig, [Reply(calls=[bash("touch fresh.txt")]), "Made."], wants_worktree=True) as user:
        await user.sees("new worktree")
        first = user.app.chat.session
        user.send("/new")
        await user.until(lambda: user.app.chat.session is not first)
        await user.asks("Make it.", "Made.")
        user.type("@fre")
        await user.until(lambda: user.app.chat.completer.value == "@fresh.txt ")
    assert not rig.file("fresh.txt").exists()


async def test_a_link_card_leaves_the_composer_free_and_can_be_declined(rig):
    script = steps(Call("load_tools", {"group": "machines"}), Call("environment_link", {"hint": "A GPU"}), "Asked.")
    async with opened(rig, script, prompt="Find a machine.") as user:
        await user.sees("/link answers", "Asked.", "Ask anything")
        assert "Ask for a machine" in user.screen and "pending" not in user.screen
        user.send("/link")
        await user.sees("A GPU", "Link it with a pairing code")
        rig.model.play(["Never mind."])
        user.press("up", "enter")
        await user.sees("Never mind.")
        await user.sees_no("/link answers")


async def test_the_model_the_mode_and_the_effort_change_in_mid_session(rig):
    async with opened(rig, ["One.", "Two."]) as user:
        await user.asks("Hi.", "One.")
        user.send("/mode")
        await user.sees("Asks before edits")
        user.press(*"auto-e", "enter")
        await user.sees("\n auto-edit · ")
        user.send("/model")
        await user.sees("Model for this session")
        user.send("scripted/other")
        await user.sees("· scripted/other")
        user.send("/effort hihg")
        user.send("/effort HIGH")
        await user.sees("Did you mean high?", "scripted/other high")
        await user.asks("Again.", "Two.")
    assert [request.body["model"] for request in rig.model.requests] == ["model", "other"]


async def test_diff_undo_and_redo(rig):
    script = [Reply(calls=[Call("Write", {"path": "a.txt", "content": "fresh\n"})]), "Written."]
    async with opened(rig, script) as user:
        await user.asks("Write it.", "Written.")
        user.send("/diff")
        await user.sees("Whole session · 1 file +1", "a.txt", "1 + fresh")
        user.press("q")
        await user.sees("Ask anything")
        user.send("/undo")
        await user.sees('Undo turn 1 ("Write it.")?', "delete   a.txt")
        assert rig.file("a.txt").exists()
        user.press("enter")
        await user.sees('Undid turn 1 ("Write it."): the conversation and 1 file.', "deleted  a.txt")
        await user.sees_no("Written.")
        assert not rig.file("a.txt").exists()
        user.send("/redo")
        await user.sees("Redo turn 1")
        user.press("enter")
        await user.sees("Redid", "Written.")
        assert rig.file("a.txt").exists()


async def test_usage_compact_export_fork_and_new(rig):
    rig.configure("models.model = { context_window = 100000, price = { input = 1000, output = 0 } }")
    async with opened(rig, [Reply("Long answer. " * 300 + "Finis.", usage=p.Usage(input=25_000))]) as user:
        await user.asks("Hello there.", "Finis.")
        await user.sees("25% context · $25.00")
        first = user.session
        user.send("/usage")
        await user.sees("25,000", "$25.00", "the system prompt")
        user.press("escape")
        await user.sees("Ask anything")
        await user.asks("/compact", "the history")
        user.send("/export 'out.md'")
        user.send("/export out.md")
        await user.sees("Wrote")
        await user.until(lambda: "File exists" in " ".join(user.screen.split()))  # it wraps after a path of any length
        assert "Hello there." in rig.file("out.md").read_text()
        rig.file(f"moorage-{first}.md").symlink_to(rig.file("precious", "Mine."))
        user.send("/export")
        await user.until(lambda: not rig.file(f"moorage-{first}.md").is_symlink())
        assert rig.file("precious").read_text() == "Mine."
        user.send("/fork")
        await user.sees("This is the fork", "Finis.")
        assert user.session != first
        user.send("/new")
        await user.sees_no("Finis.")
        user.send(f"/resume {first[:8]}")
        await user.sees("Finis.")
        assert user.session == first
        rig.client.call(p.SessionDelete(session_id=first))
        await user.sees("This session has been deleted.")


async def test_the_overview_puts_those_who_wait_first_and_searches_every_project(own):
    """On a shared host, other tests' sessions could push these off the screen."""
    (elsewhere := own.workspace.parent / "elsewhere").mkdir()
    own.turn(["The kraken sleeps."], "Old business")
    async with opened(own) as user:
        await user.sees("scripted/model")
        waiting = own.session(cwd=str(elsewhere), mode="ask")
        own.turn([Reply(calls=[bash("touch x")])], "Needs a hand", session=waiting)
        own.turn(["Fine."], "Latest business")
        await user.sees("1 other session needs you")
        user.press("ctrl+s")
        await user.sees("Needs you", "Bash: touch x", "elsewhere")
        assert user.place_of("Needs a hand")[1] < user.place_of("Latest business")[1]
        user.type("kraken")
        await user.sees("Old business", "sleeps")
        await user.sees_no("Latest business")
        user.press("ctrl+u")
        await user.sees("Needs a hand")
        user.press("enter")
        await user.sees("Run this command?")
        await user.sees_no("other session")
        assert user.session == waiting


async def test_the_overview_offers_another_agents_session_and_imports_it(rig, tmp_path):
    rig.environment["CLAUDE_CONFIG_DIR"] = str(tmp_path / ".claude")
    talk = [imports.user("a", None, "Walrus business"), imports.assistant("b", "a", "It has tusks.")]
    imports.claude_file(tmp_path, rig.workspace, tmp_path.name, talk)
    async with opened(rig) as user:
        user.press("ctrl+s")
        await user.sees("Search titles")
        user.type("walrus")
        await user.sees("Walrus business  Claude Code")
        await user.sees_no("Finished")
        user.press("enter")
        await user.sees("It has tusks.")


async def test_a_kept_rule_is_listed_and_dropped(rig):
    rig.start([Reply(calls=[bash("rm -f m")]), "Done."], mode="ask")
    rig.answer(rig.asked(), scope="project")
    rig.wait()
    async with opened(rig) as user:
        user.send("/rules")
        await user.sees("Bash(rm -f m)  allow")
        user.press("enter")
        await user.sees("Dropped:\n   Bash(rm -f m)")
    assert rig.client.call(p.RuleList(cwd=str(rig.workspace))).rules == ()
