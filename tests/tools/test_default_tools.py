import pytest

from moorage.testing import Call, Reply
from tests.providers.vendors import check_types
from tests.rig import bash
from tests.runtime.test_situation import git

DEFAULT = """Read Write Edit FormatJson Glob Grep Bash WriteStdin StopBackgroundTask AskUserQuestion Skill SkillSearch
task_create task_get task_list task_update GoalSet GoalStatus GoalPause GoalResume GoalClear Automation load_tools
call_tool WebFetch agent_spawn"""


def test_the_default_request_offers_these_tools_alone_and_stays_small(rig):
    rig.turn(["Done."], mode="auto")
    rig.turn(["Done."], mode="auto", tools=("Read", "Write", "Edit", "Bash"))
    default, exact = rig.model.requests
    assert (sorted(default.tools), exact.tools) == (sorted(DEFAULT.split()), ["Read", "Write", "Edit", "Bash"])
    assert len(default.raw) <= 12_000
    assert len(exact.raw) <= 4000


@pytest.mark.parametrize(
    ("api", "name", "has", "lacks"),
    [
        ("anthropic", "claude-opus-5-5", ('"file_path"', '"-i"', '"timeout"', '"subagent_type"'), "apply_patch"),
        ("openai-responses", "gpt-6.2-sol", ('{"type":"custom","name":"apply_patch"',), "file_path"),
        ("openai-chat", "gpt-6.2-sol", ('"function":{"name":"apply_patch"',), "file_path"),
        ("gemini", "gemini-3.8-flash", ('"file_path"',), "apply_patch"),
    ],
)
@pytest.mark.e2e
def test_each_family_is_offered_what_it_knows_within_the_limit_in_a_crowded_repository(rig, api, name, has, lacks):
    git(rig.workspace, "init", "-q", "-b", "b" * 100)
    for number in range(100):
        rig.file(f"some-long-name-{number}.txt", "")
    for _ in range(3):
        git(rig.workspace, "commit", "-q", "--allow-empty", "-m", "A long subject. " * 10)
    rig.configure(api=api)
    rig.turn(["Done."], mode="auto", model=f"scripted/{name}")
    (request,) = rig.model.requests
    check_types(api, request.body)
    assert all(text.encode() in request.raw for text in has) and lacks.encode() not in request.raw
    assert set(DEFAULT.split()) <= set(request.tools) and len(request.raw) <= 12_000


def test_a_call_that_cannot_be_understood_is_not_run_and_the_error_leads_on(rig):
    calls = [bash("touch m", user="root"), Call("TodoWrite"), Call("memory_save"), Call("mcp__docs__look")]
    rig.turn([Reply(calls=calls), "Done."], mode="auto")
    advice = ("no argument user, so it was not run", "Use task_create", "Load the group memory", "Load the group docs")
    assert all(text in result for text, result in zip(advice, rig.model.requests[-1].results, strict=True))
    assert not rig.file("m").exists()
