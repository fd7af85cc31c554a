from types import SimpleNamespace

from moorage import protocol as p
from moorage.frontends.cli.exports import as_atif

SESSION = SimpleNamespace(id="s", title="Overlap", model="engine/other")


def test_calls_that_overlap_as_an_outside_agent_s_do_keep_their_own_results():
    def calling(key):
        call = p.ToolCall(id=key, name="Bash", arguments=f'{{"command": "{key}"}}')
        return p.AssistantMessage(turn_id="t", request_id=key, model="m", text="", calls=(call,), finish="stop")

    def result(key):
        return p.ToolFinished(turn_id="t", call_id=key, name="Bash", status="ok", text=f"ran {key}")

    events = [calling("a"), calling("b"), result("a"), result("b")]
    observed = [step["observation"]["results"] for step in as_atif(SESSION, events)["steps"]]
    assert observed == [[{"source_call_id": key, "content": f"ran {key}"}] for key in "ab"]
