"""Prompts, resources that the user mentions, a server's questions, and roots."""

import json

import pytest

from moorage import protocol as p
from tests.features.mcp.support import calls_are_allowed, docs, load, results, serve, warnings
from tests.rig import steps

pytestmark = calls_are_allowed

REVIEW = {
    "name": "review",
    "description": "Reviews.",
    "arguments": [{"name": "id", "required": True}, {"name": "focus"}],
}
FIELDS = {
    "size": {"type": "integer", "maximum": 9},
    "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}]},
    "gift": {"type": "boolean", "default": False},
}
FORM = {"message": "Which?", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["size"]}}
ELICIT = docs("echo", ask_client={"method": "elicitation/create", "params": FORM})


def last_prompt(rig, text, **options):
    assert rig.turn(["Done."], text, **options).status == "completed"
    return rig.model.requests[-1].prompts[-1]


def answer_of(rig):
    assert rig.wait().status == "completed"
    return json.loads(rig.events(p.ToolFinished)[-1].text)


def asked(rig):
    return rig.once(lambda snapshot: snapshot.interactions).interactions[0]


def test_a_servers_prompt_is_a_slash_command(rig):
    serve(rig, prompts=[REVIEW])
    text = last_prompt(rig, "/mcp__docs__review 7 speed and size", mode="auto")
    assert ('review with {"id": "7", "focus": "speed and size"}' in text, warnings(rig)) == (True, [])
    listed = rig.client.call(p.SlashList(cwd=str(rig.workspace), environment=rig.environment)).commands
    assert ("mcp__docs__review", "id [focus]") in [(command.name, command.arguments) for command in listed]
    for typed, cause in (("review focus=x", "it needs id"), ("reveiw 7", "Did you mean mcp__docs__review?")):
        last_prompt(rig, f"/mcp__docs__{typed}")
        assert [cause in text for text in warnings(rig)] == [True]


def test_a_mentioned_resource_is_attached_unless_a_rule_denies_it(rig):
    server = serve(rig, resources=[{"uri": "note://1", "text": "THE-NOTE"}])
    assert "THE-NOTE" not in last_prompt(rig, "Mail me@docs:note://1 or @other:note://1")
    assert server.noted("pids") == []
    assert "THE-NOTE" in last_prompt(rig, "Summarise @docs:note://1.", mode="auto")
    assert "THE-NOTE" not in last_prompt(rig, "@docs:note://1", session=rig.session(deny=("mcp__docs",)))
    assert ["denies it" in text for text in warnings(rig)] == [True]


def test_a_server_is_told_the_sessions_folders(rig, tmp_path):
    server = serve(rig)
    session = rig.session(add_dirs=(str(server.folder),))
    _, result = results(rig, load(), docs("echo", ask_client={"method": "roots/list"}), session=session)
    assert [root["uri"] for root in json.loads(result.text)["roots"]] == [
        rig.workspace.as_uri(),
        server.folder.as_uri(),
    ]


def test_a_servers_form_is_a_question_that_is_asked_again_until_the_answers_fit(rig):
    serve(rig)
    rig.start(steps(load(), ELICIT, "Done."))
    first = asked(rig)
    assert (first.kind, first.title) == ("question", "The MCP server docs asks: Which?")
    assert [question.options for question in first.questions] == [(), ("Red", "(skip)"), ("Yes", "No", "(skip)")]
    rig.answer(first, answers=("12", "Red", ""))
    second = asked(rig)
    assert "size must be a whole number, to 9" in second.title
    rig.answer(second, answers=("3", "red", "(skip)"))
    assert answer_of(rig) == {"action": "accept", "content": {"size": 3, "colour": "r", "gift": False}}


def test_a_question_can_be_declined_stopped_or_find_nobody(rig):
    serve(rig)
    rig.start(steps(load(), ELICIT, "Done."))
    rig.answer(asked(rig), allow=False)
    assert answer_of(rig) == {"action": "decline"}
    rig.start(steps(load(), ELICIT, "Done."), limits=p.Limits(unattended=True))
    assert (answer_of(rig), ["nobody is there" in text for text in warnings(rig)]) == ({"action": "cancel"}, [True])
    rig.start(steps(load(), ELICIT, "Done."))
    asked(rig)
    assert (rig.stop().status, rig.snapshot().interactions) == ("cancelled", ())


@pytest.mark.e2e
@pytest.mark.parametrize("how", ["kill_host", "stop_host"])
def test_a_question_outlives_the_host_and_is_asked_once(own, how):
    server = serve(own)
    own.start(steps(load(), ELICIT, "Done."))
    question = asked(own)
    getattr(own, how)()
    own.answer(question, answers=("3", "", "yes"))
    assert answer_of(own) == {"action": "accept", "content": {"size": 3, "gift": True}}
    assert (server.noted("calls"), len(own.events(p.InteractionOpened))) == (["echo"], 1)
