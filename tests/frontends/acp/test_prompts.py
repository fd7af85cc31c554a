"""What an editor sends in a prompt, and what it is told of the turn."""

import base64
import json
import threading

import pytest
from acp import schema as s

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.acp.rpc import RpcError
from moorage.frontends.acp.calls import split_diff
from moorage.frontends.acp.prompts import flatten
from moorage.frontends.acp.text_stream import TextStream
from moorage.frontends.acp.translator import UpdateTranslator
from moorage.protocol.turns import MAX_PROMPT_CHARACTERS
from moorage.testing import Call, Reply
from moorage.workspace.diffs import unified_diff
from tests.frontends.acp.editor import failure, shown, statuses, stop_reason, text
from tests.pictures import picture
from tests.rig import bash, gated, steps


def test_a_turn_streams_its_text_its_thoughts_its_title_and_its_usage(rig, editor):
    rig.configure(
        "[connections.scripted.models.model]\ncontext_window = 90000\nprice = { input = 1000, output = 2000 }"
    )
    editor.new()
    release = threading.Event()
    usage = p.Usage(input=700, output=50)
    prompting = editor.start([Reply(["Two", " words\u2028."], reasoning="Private.", stall=release, usage=usage)], "Hi")
    editor.until(lambda: editor.said() == "Two words\u2028.")
    release.set()
    assert stop_reason(prompting) == "end_turn"
    assert (editor.said(), editor.said("agent_thought_chunk")) == ("Two words\u2028.", "Private.")
    assert editor.updates("user_message_chunk") == []
    assert [update["title"] for update in editor.updates("session_info_update")] == ["Hi"]
    (used,) = editor.updates("usage_update")
    assert (used["used"], used["size"], used["cost"]["amount"]) == (750, 90000, pytest.approx(0.8))
    assert len(rig.model.requests) == len(rig.events(p.ModelRequested)) == 1  # the host asked, and nobody else


def test_a_call_is_announced_then_dispatched_then_finished_with_its_content(rig, editor):
    editor.new()
    rig.file("a.py", "one\ntwo\n")
    rig.file("p.png", picture((8, 8)))
    made = [
        Call("Read", {"path": "a.py", "offset": 2}),
        Call("Edit", {"path": "a.py", "old_string": "two", "new_string": "2"}),
        Call("Write", {"path": "b.txt", "content": "new"}),
        bash(f"echo '```early'; {gated()}; exit 3"),
        Call("Read", {"path": "p.png"}),
        Call("Nonesuch", "{not json"),
    ]
    prompting = editor.start([Reply(calls=made), "Done."])
    editor.until(lambda: any("early" in json.dumps(u.get("content")) for u in editor.updates("tool_call_update")))
    assert [statuses(call) for call in editor.calls()[3:5]] == [["pending", "in_progress"], ["pending"]]
    rig.file("go", "")
    assert stop_reason(prompting) == "end_turn"
    read, edit, write, command, image, unknown = editor.calls()
    assert [call[0]["kind"] for call in editor.calls()] == ["read", "edit", "edit", "execute", "read", "other"]
    assert statuses(read) == statuses(edit) == ["pending", "in_progress", "completed"]
    assert read[0]["locations"] == [{"path": str(rig.file("a.py")), "line": 2}] and "two" in shown(read[-1])
    diff = {"type": "diff", "path": str(rig.file("a.py")), "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    assert edit[-1]["content"] == [diff]
    assert write[-1]["content"] == [{"type": "diff", "path": str(rig.file("b.txt")), "newText": "new"}]
    assert statuses(command)[-1] == "failed" and shown(command[-1]).startswith("````\n```early")
    assert image[-1]["content"][-1]["content"]["mimeType"] == "image/png"
    assert statuses(unknown) == ["pending", "failed"] and "no tool" in shown(unknown[-1])


def test_images_links_and_resources_reach_the_model(rig, editor):
    editor.new()
    encoded, large = base64.b64encode(picture((8, 8))).decode(), "x" * 300_000

    def resource(kind, **fields):
        return s.EmbeddedResourceContentBlock(resource=kind(**fields))

    blocks = [
        text("Compare"),
        s.ResourceContentBlock(name="a b.py", uri="file:///src/a%20b.py"),
        text(" with "),
        resource(s.TextResourceContents, uri="file:///src/c.py#L1:2", text=f"unsaved {large}"),
        resource(s.BlobResourceContents, uri="file:///d.bin", blob="AAEC"),
        s.ImageContentBlock(data=encoded, mime_type="image/png"),
    ]
    assert editor.prompt(["Done."], blocks) == "end_turn"
    (message,) = rig.events(p.UserMessage)
    assert message.text.startswith("Compare @/src/a b.py with @/src/c.py#L1:2 @/d.bin\n\n")
    assert f"```\nunsaved {large}\n```" in message.text and "/d.bin is binary" in message.text
    assert b"data:image/png;base64," in rig.model.requests[0].raw
    wrong = [
        s.AudioContentBlock(data="AAAA", mime_type="audio/wav"),
        s.ImageContentBlock(data="AAAA", mime_type="image/png"),
        s.ImageContentBlock(data="A", mime_type="image/png"),
        text(" "),
    ]
    assert [failure(lambda b=block: editor.prompt(None, [b])).code for block in wrong] == [-32602] * 4


def test_a_prompt_that_is_too_large_is_refused_with_its_limit(editor):
    editor.new()
    image = s.ImageContentBlock(data="AAAA", mime_type="image/png")
    for words, limit in (([image] * 21, "at most 20 at a time"), (f"/goal {'x' * 20_001}", "may have 20,000 char")):
        error = failure(editor.start(None, words).result)
        assert error.code == -32602 and limit in str(error)
    attached = u.Resource(u.ResourceContents(uri="file:///big", text="x" * MAX_PROMPT_CHARACTERS))
    with pytest.raises(RpcError, match=r"with its attachments, and may have 16,000,000\. Give the path"):
        flatten([attached])


def test_the_stop_reason_is_the_turns_stored_end(rig, connect):
    editor = connect(rig, "--max-steps", "2")
    editor.new()
    assert editor.prompt(steps(bash("echo 1"), bash("echo 2"), "Never.")) == "max_turn_requests"
    for finish, reason in (("length", "max_tokens"), ("content_filter", "refusal")):
        chunk = {"choices": [{"delta": {"content": "Cut"}, "finish_reason": finish}]}
        assert editor.prompt([Reply(raw=[f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()])] * 5) == reason
    error = failure(lambda: editor.prompt([Reply("That is not for you.", status=400)]))
    assert (error.code, str(error)) == (-32603, rig.snapshot().turn.error.message) and "not for you" in str(error)
    prompting = editor.start([Reply(calls=[bash(gated())])])
    rig.started()
    rig.stop()
    assert stop_reason(prompting) == "cancelled"


def test_a_prompt_ends_with_its_own_turn_and_before_the_next(rig, editor):
    editor.new()
    other = rig.session()
    rig.model.play(lambda request: steps(bash(gated()), request.prompts[-1])(request))
    prompting = editor.start(None, "Mine.")
    rig.started()
    rig.client.call(p.MessageSend(session_id=editor.session, text="Queued."))
    rig.start(None, "Elsewhere.", session=other)
    rig.file("go", "")
    assert stop_reason(prompting) == "end_turn"
    editor.until(lambda: "Queued." in editor.said())
    wire = [json.dumps(line) for line in editor.lines]
    answered = next(number for number, line in enumerate(wire) if "stopReason" in line)
    assert "Queued." not in "".join(wire[:answered]) and "Elsewhere." not in "".join(wire)
    assert (editor.said(), editor.said("user_message_chunk")) == ("Mine.Queued.", "Queued.")


def test_many_sessions_prompt_at_once_and_a_busy_one_refuses(rig, editor):
    sessions = [editor.new() for _ in range(6)]
    all_there = threading.Barrier(len(sessions) + 1)

    def script(request):
        all_there.wait(30)
        return request.prompts[-1]

    rig.model.play(script)
    prompts = [editor.start(None, session, session=session) for session in sessions]
    rig.model.wait_for_request(len(sessions))
    assert failure(editor.prompt).data == failure(lambda: editor.prompt(None, "/undo")).data == {"code": "session_busy"}
    all_there.wait(30)
    assert list(map(stop_reason, prompts)) == ["end_turn"] * len(sessions)
    assert [editor.said(session=session) for session in sessions] == sessions


def test_a_reply_that_is_asked_for_again_is_shown_once():
    def told(*pieces):
        stream = TextStream()
        return "".join(stream.unsent(*piece) for piece in pieces)

    assert told(("a", 0, "One tw"), ("b", 0, "One"), ("b", 3, " two."), ("b", 0, "One two.")) == "One two."
    assert told(("a", 0, "One tw"), ("b", 0, "On"), ("b", 2, "ly.")) == "One tw\n\nOnly."
    assert told(("a", 0, "One"), ("a", 9, "late"), ("a", 0, "One, and late")) == "One, and late"


def test_a_call_that_first_arrives_finished_is_announced_before_its_result():
    call = p.CallItem(id="call:c1", call_id="c1", tool="Bash", label="Bash", command="ls", status="ok", output="a")
    updates = UpdateTranslator("/").item(call)
    assert isinstance(updates[0], u.CallBegun) and updates[0].title == "ls"
    assert [update.status for update in updates] == ["pending", "in_progress", "completed"]


def test_a_diff_is_split_into_hunks_only_if_all_of_it_is_understood():
    old = "".join(f"{number}\n" for number in range(30))
    diff = unified_diff("a", old, old.replace("\n2\n", "\n--- x\n").removesuffix("\n")) + unified_diff("/b", None, "b")
    hunks = [(hunk.path, line, hunk.old_text, hunk.new_text) for hunk, line in split_diff(diff, "/ws")]
    assert hunks == [
        ("/ws/a", 1, "0\n1\n2\n3\n4\n5\n", "0\n1\n--- x\n3\n4\n5\n"),
        ("/ws/a", 27, "26\n27\n28\n29\n", "26\n27\n28\n29"),
        ("/b", 1, None, "b"),
    ]
    assert split_diff(diff.replace(" 4\n", "[… left out …]\n"), "/ws") == split_diff("It is binary.\n", "/ws") == []
