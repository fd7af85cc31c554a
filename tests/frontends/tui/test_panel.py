from moorage.testing import Call, Reply
from tests.frontends.tui.user import opened
from tests.rig import bash, gated, steps

WIDE = (130, 30)


async def test_a_goal_and_its_tasks_show_beside_a_wide_transcript_and_fold_away_in_a_narrow_one(rig):
    script = [Reply(calls=[Call("task_create", {"subject": "Scrape the hull"}), bash(gated())]), "Scraped."]
    async with opened(rig, script, size=WIDE) as user:
        user.send('/goal "The hull is clean" --check "test -e go"')
        await user.sees("│ ● The hull is clean", "$ test -e go", "│ ○ Scrape the hull")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("goal active · tasks 0/1 · ctrl+t")
        await user.sees_no("│")
        user.press("ctrl+t")
        await user.sees("│ ○ Scrape the hull")
        user.send("/tasks")
        await user.sees("Tasks, jobs", "\n ○ Scrape the hull")
        user.press("escape")
        rig.file("go", "")
        await user.sees("│ ✓ The hull is clean", "Goal achieved after 1 turn.")
        user.send("/goal clear")
        await user.sees_no("│ ✓ The hull is clean")


async def test_the_tree_of_agents_leads_into_a_child_and_its_approvals_come_to_the_root(rig):
    scripts = {
        "Go.": steps(
            Call("load_tools", {"group": "agents"}),
            Call("agent_spawn", {"name": "mate", "prompt": "Delegate.", "tools": ["agent_spawn", "Bash"]}),
            "Handed over.",
        ),
        "Delegate.": steps(Call("agent_spawn", {"name": "boy", "prompt": "Swab."}), "Delegated."),
        "Swab.": steps(bash("touch swabbed"), "Swabbed."),
    }
    async with opened(rig, lambda r: scripts[r.prompts[0]](r), size=WIDE, mode="ask", prompt="Go.") as user:
        await user.reads("│ ● mate", "│ └ ● boy", "boy: Run this command?")
        root = user.session
        user.press("enter")
        await user.sees("│ ✓ mate", "│ └ ✓ boy", "↳ Agent mate completed.")
        await user.pilot.click(offset=user.place_of("✓ boy"))
        await user.sees("Swabbed.", "Agent boy")
        for reply in ("Delegated.", "Handed over."):
            user.send("/agents")
            await user.sees("The session that started this one")
            user.press("enter")
            await user.sees(reply)
        assert user.session == root


async def test_a_background_jobs_terminal_can_be_opened_and_typed_into(rig):
    command = r"printf '\033[31mname?\033[0m '; read name; echo hello-$name; stty size; read _"
    script = steps(bash(command, run_in_background=True, pty=True), "Started.")
    async with opened(rig, script, size=WIDE, prompt="Go.") as user:
        await user.sees("Started.", "│ Jobs", "│ ● printf")
        user.send("/jobs")
        await user.sees("Background jobs")
        user.press("enter")
        await user.sees("Keys go to the job", "\nname?")
        assert any(s.text == "name?" and s.style.color.name == "red" for strip in user.strips for s in strip)
        user.press(*"annx", "backspace", "enter")
        await user.sees("hello-ann\n28 130")
        user.press("ctrl+right_square_bracket")
        await user.sees("Started.")
        assert rig.snapshot(user.session).jobs[0].is_running


async def test_a_typed_command_shows_its_output_and_the_model_hears_of_it_with_the_next_message(rig):
    async with opened(rig, ["Noted."]) as user:
        user.send(f"!echo $((6 * 7)); {gated('more')}; echo $((7 * 8)); {gated()}; exit 3")
        await user.sees("● ! echo", "  42\n", "Running your command")
        rig.file("more", "")
        await user.sees("  56\n")
        rig.file("go", "")
        await user.sees("✗ ! echo", "exited with status 3")
        user.send("!sleep 60")
        await user.sees("● ! sleep")
        user.press("escape")
        await user.sees("⊘ ! sleep")
        assert rig.model.requests == []
        await user.asks("And?", "Noted.")
        assert user.screen.count("! echo") == 1
        user.send("!!read word; echo got-$word")
        await user.sees("Keys go to the job")
        user.press(*"it", "enter")
        await user.sees("got-it", "exited with status 0")
    assert "\\n42" in rig.model.requests[0].raw.decode()
