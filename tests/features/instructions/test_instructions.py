import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import bash, steps


def read(path):
    return Call("Read", {"path": path})


def test_the_users_files_come_first_and_then_the_projects_from_the_top_down(rig, home, sent):
    places = [
        rig.root.path / "AGENTS.md",
        home / ".claude/CLAUDE.md",
        home / ".codex/AGENTS.md",
        home / ".gemini/GEMINI.md",
        *("Agents.md", "CLAUDE.md", "GEMINI.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules/go/style.md"),
        "app/AGENTS.override.md",
    ]
    for number, place in enumerate(places):
        rig.file(place, f"<mark {number}>")
    for unread in ("app/AGENTS.md", "other/AGENTS.md", "../AGENTS.md"):
        rig.file(unread, "<unread>")
    request = sent(session=rig.session(cwd=str(rig.file("app"))))
    positions = [request.index(f"<mark {number}>") for number in range(len(places))]
    assert positions == sorted(positions)
    assert "<unread>" not in request


@pytest.mark.parametrize("form", ["link", "import", "copy"])
def test_each_real_file_is_read_once(rig, sent, warnings, form):
    rig.file("AGENTS.md", "Use tabs.")
    if form == "link":
        rig.file("CLAUDE.md").symlink_to("AGENTS.md")
    else:
        rig.file("CLAUDE.md", "@AGENTS.md\n" if form == "import" else "Use tabs.\r\n")
    request = sent()
    assert request.count("Use tabs.") == 1
    assert request.count("CLAUDE.md") == 1  # in the list of the top level
    assert warnings() == []


def test_imports_are_followed_through_cycles_but_not_in_code_or_prose(rig, sent, warnings):
    text = "See @docs/a.md. Write @param, mail me@code.md, use @types/node.\n`@code.md`\n```\n@code.md\n```\n@gone.md"
    rig.file("AGENTS.md", text.replace("\n", "\r\n").encode("utf-16"))
    rig.file("docs/a.md", "\ufeff<a> @./b\\ c.md")
    rig.file("docs/b c.md", "<b> @a.md @../AGENTS.md")
    rig.file("code.md", "<code>")
    request = sent()
    assert [request.count(part) for part in ("Write @param", "<a>", "<b>", "<code>")] == [1, 1, 1, 0]
    assert warnings() == ["gone.md is not imported by AGENTS.md: there is no such file."]


def test_a_repository_cannot_bring_in_credentials_or_denied_files(rig, home, sent, warnings):
    rig.configure('[permissions]\ndeny = ["Read(secret/**)"]')
    closed = [home / ".aws/credentials", home / ".ssh/AGENTS.md", home / "diary.md", "secret/plan.md", ".env"]
    paths = [*(rig.file(path, "<closed>") for path in closed), rig.file(".git/config", "<closed>"), rig.root.config]
    rig.file("AGENTS.md", "<open> " + " ".join(f"@{path}" for path in paths))
    rig.file("CLAUDE.md").symlink_to(home / ".aws/credentials")
    rig.file("GEMINI.md").symlink_to("secret/plan.md")
    request = sent()
    assert "<open>" in request
    assert "<closed>" not in request
    assert "base_url" not in request
    assert len(warnings()) == len(paths) + 2
    assert "GEMINI.md is skipped: the rule Read(secret/**) denies it." in warnings()


def test_a_file_outside_the_project_needs_the_users_word(rig, home, sent):
    rig.file(home / "style.md", "<style>")
    rig.file(home / "mine.md", "<mine>")
    rig.file(home / ".codex/auth.json", "<closed>")
    rig.file(home / ".codex/AGENTS.md", "@~/mine.md @auth.json")
    rig.file("AGENTS.md", "@~/style.md")
    assert [part in sent() for part in ("<mine>", "<style>", "<closed>")] == [True, False, False]
    rig.configure('[permissions]\nallow = ["Read(~/style.md)"]')
    assert "<style>" in sent()


def test_a_broken_or_long_file_is_named_once_and_the_session_goes_on(rig, sent, warnings):
    rig.file("AGENTS.md", "word " * 20_000 + "<end>")
    rig.file("CLAUDE.md", b"\x89PNG\0\1\2")
    rig.file("GEMINI.md").symlink_to("nowhere")
    request = sent()
    sent(session=rig.sessions[-1])
    assert "Truncated here" in request
    assert "<end>" not in request
    causes = ("AGENTS.md is truncated", "CLAUDE.md is skipped: it is not a text file", "does not exist")
    assert all(cause in text for cause, text in zip(causes, warnings(), strict=True))


@pytest.mark.parametrize(
    "call", [read("lib/deep/x.py"), bash("cd lib && ls"), Call("Glob", {"pattern": "*", "path": "lib"})]
)
def test_a_nested_file_is_appended_once_when_its_folder_is_touched(rig, sent, call):
    rig.file("lib/AGENTS.md", "<lib>")
    rig.file("lib/deep/x.py", "pass")
    rig.file("web/AGENTS.md", "<web>")
    request = sent(steps(call, read("lib/deep/x.py"), "Done."))
    assert [each.raw.count(b"<lib>") for each in rig.model.requests] == [0, 1, 1]
    assert "<web>" not in request
    assert len(rig.events(p.ContextSet)) == 1
    rig.file("lib/AGENTS.md", "<changed>")
    assert sent(session=rig.sessions[-1]).count("<changed>") == 1


def test_a_rule_with_paths_waits_for_a_file_that_matches(rig, sent):
    rig.file(".claude/rules/api.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\n<api>')
    sent(steps(read(str(rig.file("src/a.py", "x"))), read(str(rig.file("src/b/a.ts", "x"))), "Done."))
    assert [each.raw.count(b"<api>") for each in rig.model.requests] == [0, 0, 1]


def test_personalisation_and_instructions_can_each_be_switched_off(rig, sent):
    rig.file("AGENTS.md", "<top>")
    rig.file("lib/AGENTS.md", "<lib>")
    personal = '[personalisation]\nname = "Ada"\ntone = "Terse."\n'
    script = [Reply(calls=[read("lib/x")]), "Done."]
    for settings, expected in [
        (personal, "Ada Terse. <top> <lib>"),
        (f"{personal}enabled = false", "<top> <lib>"),
        (f"{personal}[instructions]\nenabled = false", "Ada Terse."),
    ]:
        rig.configure(settings)
        request = sent(script)
        assert [part for part in ("Ada", "Terse.", "<top>", "<lib>") if part in request] == expected.split()
