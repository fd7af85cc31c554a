import subprocess

from moorage import protocol as p
from moorage.testing import Reply
from tests.rig import bash, refusal, steps


def slash(rig, line, screens=("picker",)):
    session = rig.sessions[-1] if rig.sessions else None
    return rig.client.call(
        p.SlashRun(line=line, session_id=session, cwd=str(rig.workspace), screens=screens, environment=rig.environment)
    )


def text(rig, line):
    return "\n".join(f"{notice.text}\n{notice.detail}" for notice in slash(rig, line, ()).notices)


def test_status_works_before_and_after_the_session_begins(rig):
    assert "It has not begun" in text(rig, "/status")
    rig.turn(["Done."], "Count the boats.", mode="auto")
    rows = dict(line.split(maxsplit=1) for line in slash(rig, "/status").notices[0].detail.splitlines())
    assert (rows["Title"], rows["Project"]) == ("Count the boats.", str(rig.workspace))
    assert (rows["Session"], rows["Mode"][:4]) == (f"{rig.sessions[-1]}, finished", "auto")
    assert "for 1 request" in rows["Cost"]


def test_permissions_lists_every_rule_by_its_source_and_a_dropped_approval_asks_again(rig):
    rig.configure('[permissions]\nask = ["Bash(git push*)"]')
    session = rig.start(steps(bash("touch a"), "Done."), mode="ask")
    rig.answer(rig.asked(), scope="session")
    rig.wait()
    slash(rig, "/permissions deny 'Bash(rm *)'")
    _, denied, asked, allowed = slash(rig, "/permissions").picker.options
    assert [(each.label, each.detail) for each in (denied, asked)] == [
        ("deny  Bash(rm *)", "this session"),
        ("ask   Bash(git push*)", "your configuration"),
    ]
    assert "config.toml" in text(rig, asked.line)
    slash(rig, slash(rig, allowed.line).picker.options[1].line)
    assert rig.use("Bash", {"command": "rm a"}, session=session).status == "denied"
    rig.start([Reply(calls=[bash("touch a")])], session=session)
    assert rig.asked().kind == "approval"
    assert "is not a rule" in refusal(lambda: slash(rig, "/permissions allow ((")).message


def test_an_added_folder_can_be_written_without_asking(rig):
    (shared := rig.workspace.parent / "my lib").mkdir()
    assert refusal(lambda: slash(rig, "/add-dir ../my lib")).code == "session_needed"
    session = rig.session(mode="auto-edit")
    assert str(shared) in text(rig, '/add-dir "../my lib"')
    assert rig.use("Write", {"path": str(shared / "a"), "content": "x"}, session=session).status == "ok"
    assert "There is no folder" in refusal(lambda: slash(rig, "/add-dir nowhere")).message


def test_a_note_is_added_edited_and_forgotten(rig):
    slash(rig, "/memory add Tides are in metres.")
    note = next(each for each in slash(rig, "/memory").picker.options if "Tides" in each.detail)
    edit, forget = slash(rig, note.line).picker.options
    slash(rig, slash(rig, edit.line).draft.replace("metres", "feet"))
    assert "Tides are in feet." in text(rig, "/memory")
    slash(rig, forget.line)
    assert "Tides" not in text(rig, "/memory")


def test_mcp_lists_the_servers_and_says_why_one_does_not_start(rig):
    assert "no MCP servers" in text(rig, "/mcp")
    rig.configure('[mcp.torn]\ncommand = "/no/such/program"')
    (server,) = slash(rig, "/mcp").picker.options
    assert "torn is broken" in text(rig, server.line)


def test_apply_brings_a_worktrees_work_home(rig):
    for words in ("init -q", "-c user.name=n -c user.email=n@example.com commit -q --allow-empty -m Begin"):
        subprocess.run(["git", *words.split()], cwd=rig.workspace, check=True)
    rig.session()
    assert "not in a worktree" in refusal(lambda: slash(rig, "/apply")).message
    session = rig.session(cwd=rig.client.call(p.WorktreeCreate(cwd=str(rig.workspace))).cwd, mode="auto")
    rig.use("Write", {"path": "a", "content": "x"}, session=session)
    assert "Changed 1 file" in text(rig, "/apply")
    assert rig.file("a").read_text() == "x"


def test_a_prompt_is_scheduled_in_words_and_run_from_its_picker(rig):
    rig.model.play(["Looked."])
    rig.session()
    assert "once on 2035-01-01 at 09:30" in text(rig, "/automations 2035-01-01 at 9:30: Look: is it done?")
    chosen = slash(rig, "/automations").picker.options[-1]
    slash(rig, slash(rig, chosen.line).picker.options[0].line)
    assert (rig.wait().answer, rig.model.requests[0].prompts[-1]) == ("Looked.", "Look: is it done?")
