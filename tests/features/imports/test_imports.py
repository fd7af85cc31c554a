"""Importing the sessions of Claude Code and Codex. The last test runs the real programs, in a namespace."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.core.history import RequestTarget, repair
from moorage.features.imports import claude, codex, rows
from moorage.features.imports.formats import find
from moorage.features.imports.log_builder import LogBuilder
from moorage.testing import Call, Reply, ScriptedModel
from tests.frontends.acp import peers
from tests.pictures import picture
from tests.rig import FULL_MODE, Rig, files_holding, of_type, shut_down

AT = "2024-03-01T10:00:00.000Z"
KEY = "sk-ant-api03-abcdefghijklmnopqrstuvwxyz0123456789"


def user(uuid, parent, content, **fields):
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": {"content": content}, **fields}


def assistant(uuid, parent, block, reply=None):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"id": reply or uuid, "model": "claude-x", "content": [block]}
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": message}


def use(key, command):
    return {"type": "tool_use", "id": key, "name": "Bash", "input": {"command": command}}


def result(key, text, **fields):
    return [{"type": "tool_result", "tool_use_id": key, "content": text, **fields}]


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def said(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def claude_file(home, cwd, name, lines, **options):
    path = home / ".claude/projects" / re.sub(r"[^a-zA-Z0-9]", "-", str(cwd)) / f"{name}.jsonl"
    return write(path, [{"cwd": str(cwd), "timestamp": AT, "version": "2.1.0"} | line for line in lines], **options)


def write(path, lines, encoding="utf-8", end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(json.dumps(line) + end for line in lines).encode(encoding))
    return path


def recorded(reader, lines):
    recorder = LogBuilder("id", "Other", {}, [], 2e9)
    created = p.SessionCreated(cwd="/", settings=p.Settings(model="a/b", mode="auto"))
    recorder.record(created, reader.read(rows.JsonRow(number, line) for number, line in enumerate(lines, 1)))
    return recorder


def texts(recorder, kind):
    return [event.text for event in of_type(recorder.events, kind)]


def sent(recorder):
    """What the model gets, short of the closing notice."""
    return [repair(entry, RequestTarget("a/b")).text for entry in recorder.state.history[:-1]]


def test_sessions_are_imported_once_and_can_be_searched_and_continued(rig, tmp_path):
    rig.environment |= {"HOME": str(tmp_path), "ANTHROPIC_API_KEY": KEY}
    talk = [user("a", None, "Find the narwhal."), assistant("b", "a", use("1", "cat x"))]
    talk += [user("c", "b", result("1", f"tusked {KEY}")), assistant("d", "c", "Found.")]
    good = claude_file(tmp_path, rig.workspace, tmp_path.name, talk)
    damaged = claude_file(tmp_path, rig.workspace, "damaged", [*talk, *[{"type": "mode"}] * 100])
    damaged.write_text(damaged.read_text() + '{"type": "us')
    newer = claude_file(tmp_path, rig.workspace, "newer", [user("a", None, "Hi.", version="3.0.0")])
    claude_file(tmp_path, rig.workspace, "namesake", [user("a", None, "Hi.", cwd="/elsewhere")])
    before = good.read_bytes()
    rig.root.config.write_text(rig.model.config("anthropic"))

    done = rig.cli("sessions", "import", "--from", "claude", "--json")
    (made,) = json.loads(done.stdout)
    assert (done.returncode, made["title"], made["mode"]) == (0, "Find the narwhal.", "auto")
    assert f"{damaged} is skipped: line 105 is cut short" in done.stderr
    assert f"{newer} is skipped: version 3.0.0" in done.stderr
    again = rig.client.call(p.OtherSessionImport(agent="claude", path=str(good), cwd=str(rig.workspace)))
    assert (again.is_new, again.session.id, again.session.updated_at) == (False, made["id"], 1709287200)
    assert [hit.session.id for hit in rig.client.call(p.SessionSearch(query="tusked")).hits] == [made["id"]]

    assert rig.turn(["Still here."], "Go on.", session=made["id"]).answer == "Still here."
    (request,) = rig.model.requests
    assert request.results[0].startswith("tusked") and KEY.encode() not in request.raw
    assert good.read_bytes() == before


def test_parallel_calls_keep_their_results_and_one_without_is_unknown():
    calls = [assistant(f"b{n}", f"b{n - 1}", use(str(n), "ls"), reply="b") for n in (1, 2, 3)]
    results = [user("r2", "b2", result("2", "two", is_error=True)), user("r1", "b1", result("1", "one"))]
    made = recorded(claude, [user("b0", None, "Go."), *calls, *results])
    assert [len(message.calls) for message in of_type(made.events, p.AssistantMessage)] == [3]
    assert [event.status for event in of_type(made.events, p.ToolFinished)] == ["ok", "error", "unknown"]
    assert (texts(made, p.ToolFinished)[:2], made.events[-1].outcome) == (["one", "two"], "cancelled")


def test_a_rewound_branch_is_left_out_and_a_missing_parent_loses_nothing():
    lines = [user("a", None, "One."), assistant("b", "a", "1"), user("c", "b", "Wrong."), assistant("d", "c", "x")]
    lines += [user("e", "b", "Two."), assistant("f", "e", "2"), user("g", "gone", "Three.")]
    made = recorded(claude, lines)
    assert sent(made) == ["One.", "1", "Two.", "2", "Three."]
    assert texts(made, p.HostWarning) == ["The import left out 1 rewound prompt."]


def test_a_compaction_stands_for_all_but_the_messages_that_it_preserved():
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "e", "parentUuid": None}
    boundary |= {"logicalParentUuid": "d", "compactMetadata": {"preservedSegment": {"headUuid": "c"}}}
    lines = [user("a", None, "One."), assistant("b", "a", "1"), user("c", "b", "Two."), assistant("d", "c", "2")]
    made = recorded(claude, [*lines, boundary, user("f", "e", "Notes.", isCompactSummary=True), user("g", "d", "3?")])
    assert sent(made) == ["<host-notice>Notes.</host-notice>", "Two.", "2", "3?"]
    assert texts(made, p.UserMessage) == ["One.", "Two.", "3?"]


def test_only_what_the_user_typed_becomes_a_prompt():
    broken = {"type": "image", "source": {"data": "AAAA"}}
    lines = [
        user("a", None, "<command-name>/model</command-name>"),
        user("b", "a", "<local-command-stdout>Set.</local-command-stdout>"),
        user("c", "b", "<command-name>/fix</command-name><command-args>12</command-args>"),
        user("d", "c", "Fix that bug.", isMeta=True),
        user("e", "d", "[Request interrupted by user]"),
        user("f", "e", [{"type": "text", "text": "See."}, broken, {"type": "document"}]),
        {"type": "custom-title", "customTitle": "Mine"},
    ]
    made = recorded(claude, lines)
    assert texts(made, p.UserMessage) == ["/fix 12", "See.\n[An image could not be imported.]"]
    assert (made.state.title, made.state.turns_ended, texts(made, p.HostNotice)[0]) == ("Mine", 2, "Fix that bug.")
    assert texts(made, p.HostWarning) == ["The import left out 1 document block, 1 unreadable image."]


def test_codex_loses_its_set_up_and_its_rolled_back_turns_and_keeps_its_patches():
    lines = [
        said("developer", "Rules."),
        said("user", "<environment_context>…"),
        said("user", "One."),
        item("custom_tool_call", name="apply_patch", input="*** Begin Patch", call_id="1"),
        item("custom_tool_call_output", call_id="1", output="Exit code: 1\nOutput:\nNo."),
        said("assistant", "1"),
        said("user", "Wrong."),
        {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}},
        {"type": "compacted", "payload": {"message": ""}},
        said("user", "Two."),
        {"type": "event_msg", "payload": {"type": "task_complete", "error": {"message": "Down."}}},
    ]
    made = recorded(codex, lines)
    assert sent(made) == ["One.", "", "1", "Two."]
    assert "*** Begin Patch" in of_type(made.events, p.AssistantMessage)[0].calls[0].arguments
    assert [event.status for event in of_type(made.events, p.ToolFinished)] == ["error"]
    assert [event.outcome for event in of_type(made.events, p.TurnEnded)] == ["completed", "failed"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_codex_files_are_found_by_their_folder_however_they_were_saved(tmp_path, encoding):
    def rollout(name, lines, **meta):
        first = {"type": "session_meta", "payload": {"id": name, "cwd": str(tmp_path), **meta}}
        return write(tmp_path / f"moved/sessions/2024/03/rollout-{name}.jsonl", [first, *lines], encoding, "\r\n\r\n")

    rollout("ours", [said("user", "Half \ud83d of it")])
    rollout("empty", [])
    rollout("child", [said("user", "Hi.")], source={"subagent": "review"})
    rollout("other", [said("user", "Hi.")], cwd="/elsewhere")
    odd = rollout("odd", [item("message", role="user", content=7)])
    found = find("codex", str(tmp_path.resolve()), {"CODEX_HOME": str(tmp_path / "moved")}, [])
    assert [session.title for session in found.sessions] == ["Half \ufffd of it"]
    assert [(file.path, file.reason[:17]) for file in found.skipped] == [(str(odd), "line 3 is damaged")]


def test_a_file_above_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "MAX_FILE_BYTES", 20)
    with pytest.raises(rows.UnreadableError, match="the limit is"):
        list(rows.rows_of(write(tmp_path / "large.jsonl", [{"a": 1}] * 3)))


@pytest.mark.e2e
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_what_the_real_agent_wrote_is_imported_and_continued(agent, tmp_path):
    if reason := peers.missing():
        pytest.skip(reason)
    done = peers.isolate(__file__, agent, home=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, "checked\n"), done.stderr


def work_in_the_real_agent(rig, agent):
    """Two turns. The first makes three calls at once: one that works, one that fails, and one that shows an image."""
    image, commands = str(rig.file("dot.png", picture((8, 8)))), ("echo RESULT-$((6 * 7))", "exit 3")
    _, variables = getattr(peers, agent)(rig.model.url)
    if agent == "claude":
        program = next(peers.MODULES.glob("@anthropic-ai/claude-agent-sdk-linux-*/claude"))
        first = [program, "--allowedTools", "Bash,Read", "-p"]
        again = [*first, "-c"]
        calls = [Call("Read", {"file_path": image}), *(Call("Bash", {"command": each}) for each in commands)]
    else:
        program = next(peers.MODULES.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
        first = [program, "exec", "--skip-git-repo-check", "-s", "danger-full-access"]
        again = [*first, "resume", "--last"]
        calls = [Call("view_image", {"path": image}), *(Call("exec_command", {"cmd": each}) for each in commands)]
    rig.model.play(lambda request: "All done." if request.results else Reply("Looking.", calls))
    for words in ([*first, "The first prompt."], [*again, "The second prompt."]):
        options = {"cwd": rig.workspace, "env": os.environ | variables, "stdin": subprocess.DEVNULL}
        done = subprocess.run(words, capture_output=True, text=True, **options)
        assert done.returncode == 0, done


def import_and_continue(rig, agent):
    def theirs():
        return {path: path.read_bytes() for path in files_holding(Path.home() / f".{agent}", "The first prompt.")}

    before = theirs()
    (made,) = rig.json("sessions", "import", "--from", agent)
    assert rig.json("sessions", "import", "--from", agent) == []
    rig.sessions.append(made["id"])
    assert [event.text for event in rig.events(p.UserMessage)] == ["The first prompt.", "The second prompt."]
    assert [event.outcome for event in rig.events(p.TurnEnded)] == ["completed", "completed"]
    results = [(event.name, event.status, len(event.images)) for event in rig.events(p.ToolFinished)]
    assert results == [("Read", "ok", 1), ("Bash", "ok", 0), ("Bash", "error", 0)], results
    assert rig.events(p.HostWarning) == []
    assert [hit["id"] for hit in rig.json("sessions", "search", "RESULT-42")] == [made["id"]]
    assert "echo RESULT" in rig.cli("sessions", "show").stdout
    assert "RESULT-42" in rig.cli("sessions", "export", "--format", "atif").stdout
    for api in ("anthropic", "openai-responses", "openai-chat", "gemini"):
        rig.configure(api=api)
        rig.model.play(["Going on."])
        assert rig.cli("run", "-c", "--mode", "auto", "The next prompt.").stdout == "Going on.\n"
        assert "RESULT-42" in rig.model.requests[-1].results[1]
    assert theirs() == before


if __name__ == "__main__":
    peers.enter()
    with (
        ScriptedModel() as model,
        contextlib.closing(Rig(Path.home() / "root", Path.home() / "my_w.s", model, settings=FULL_MODE)) as made,
    ):
        try:
            work_in_the_real_agent(made, sys.argv[1])
            import_and_continue(made, sys.argv[1])
        finally:
            shut_down(made.root)
    print("checked")
