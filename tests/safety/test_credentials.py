"""Credentials stay hidden wherever the user keeps them."""

from moorage import protocol as p
from moorage.testing import Call
from tests.rig import bash, steps

MOVED = {
    "CODEX_HOME": "auth.json",
    "CLAUDE_CONFIG_DIR": ".credentials.json",
    "PI_CODING_AGENT_DIR": "auth.json",
    "GEMINI_CLI_HOME": ".gemini/oauth_creds.json",
    "XDG_CONFIG_HOME": "gh/hosts.yml",
    "XDG_DATA_HOME": "opencode/auth.json",
    "CARGO_HOME": "credentials.toml",
    "PASSWORD_STORE_DIR": "mail.gpg",
}


def test_credentials_that_a_variable_has_moved_are_hidden(rig, tmp_path):
    moved = tmp_path / "moved"
    rig.environment |= {variable: str(moved / variable) for variable in MOVED}
    files = [rig.file(moved / variable / name, f"sign-in of {variable}") for variable, name in MOVED.items()]
    plain = rig.file(moved / "XDG_CONFIG_HOME/editor/colours", "dark blue")
    calls = bash(f"cat {' '.join(map(str, [*files, plain]))}"), Call("Read", {"path": str(files[0])})
    rig.turn(steps(*calls, "Done."), mode="auto")
    printed, read = (event.text for event in rig.events(p.ToolFinished))
    assert "dark blue" in printed and "sign-in of" not in printed + read


def test_codex_s_sign_in_is_hidden_from_a_workspace_in_its_folder(rig, tmp_path):
    rig.environment["HOME"] = str(tmp_path)
    rig.file(tmp_path / ".codex/auth.json", "the sign-in")
    workspace = rig.file(tmp_path / ".codex/worktrees/a/notes", "the notes").parent
    session = rig.session(cwd=str(workspace), mode="auto")
    printed = rig.use("Bash", {"command": "cat notes ../../auth.json"}, session=session).text
    assert "the notes" in printed and "the sign-in" not in printed
