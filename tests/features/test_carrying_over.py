from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import bash

MARKS = ("<top>", "<nested>", "<loaded>", "<invoked>")


def prepare(rig, padding=""):
    rig.file("AGENTS.md", "<top>")
    rig.file("lib/AGENTS.md", f"<nested>{padding}")
    for name in ("loaded", "invoked", "unused"):
        rig.file(f".agents/skills/{name}/SKILL.md", f"---\ndescription: A skill.\n---\n<{name}>{' word' * 60}{padding}")
    return Reply(calls=[Call("Skill", {"name": "loaded"}), Call("Glob", {"pattern": "*", "path": "lib"})])


def test_instructions_and_loaded_skills_outlast_compactions_in_mid_task(rig, sent):
    rig.configure("[connections.scripted.models.model]\ncontext_window = 16000")
    replies = [prepare(rig), *(Reply(f"{'Thinking. ' * 700}", [bash(f"seq {n} 2000")]) for n in range(10)), "Done."]
    remaining = iter(replies)
    sent(
        lambda request: next(remaining) if request.is_main else "Notes.",
        "/invoked",
    )
    assert "summary" in [event.method for event in rig.events(p.HistoryCompacted)]
    for request in [request.raw.decode() for request in rig.model.requests if request.is_main][1:]:
        assert [request.count(mark) for mark in (*MARKS, "<unused>")] == [1, 1, 1, 1, 0]


def test_what_is_too_long_to_carry_is_pointed_to(rig, sent):
    sent([prepare(rig, " word" * 9000), "Done."], "/invoked")
    rig.model.play(["Notes."])
    rig.client.call(p.SessionCompact(session_id=rig.sessions[-1]))
    assert rig.wait().status == "completed"
    request = sent(session=rig.sessions[-1])
    assert "It is loaded, and too long to repeat" in request
    assert "<loaded>" not in request
