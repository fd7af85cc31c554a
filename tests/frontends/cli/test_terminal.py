"""`run` and `login` on a real terminal."""

import shlex
import threading

import pytest

from moorage.testing import Call, Reply, ScriptedModel
from tests.rig import BIN, bash, steps

pytestmark = pytest.mark.e2e


def run(terminal, *words, before=""):
    terminal.open("bash", "-c", f"{before}{shlex.join([str(BIN / 'moorage'), *words])}; echo status=$?; cat")


def test_approvals_and_questions_are_asked_in_place(rig, terminal):
    question = Call("AskUserQuestion", {"questions": [{"question": "Colour?", "options": ["red", "blue"]}]})
    write = Call("Write", {"path": "f", "content": "[bold]new\n"})
    rig.model.play(steps(write, bash("touch m"), question, "A **Vec<T>** it is."))
    run(terminal, "run", "-", "--mode", "ask", before="echo Go | ")
    assert "+[bold]new" in terminal.shows("[y]es")
    terminal.type("y")
    terminal.shows("touch m\nIn ask mode")
    terminal.type("use make instead")
    terminal.shows("A number")
    terminal.type("2")
    assert "A Vec<T> it is." in terminal.shows("status=0")
    denial, choice = rig.model.requests[-1].results[1:]
    assert denial.endswith("use make instead") and choice.endswith("blue")
    assert (rig.file("f").exists(), rig.file("m").exists()) == (True, False)


def test_the_prompt_goes_away_when_another_client_answers(rig, terminal):
    rig.model.play(steps(bash("touch m"), "Made."))
    run(terminal, "run", "Go.", "--mode", "ask")
    terminal.shows("[y]es")
    rig.cli("answer", rig.json("pending")[0]["id"], "allow")
    assert "settled elsewhere" in terminal.shows("status=0")


def test_text_streams_live_and_is_dropped_when_its_stream_is_cut(rig, terminal):
    release = threading.Event()
    rig.model.play([Reply("A false start", stall=release, cut=True), "The real answer."])
    run(terminal, "run", "Go.")
    terminal.shows("A false start")
    release.set()
    screen = terminal.shows("status=0")
    assert "The real answer." in screen and "A false start" not in screen


def test_login_leads_from_no_configuration_to_a_model_on_a_new_server(rig, terminal):
    rig.root.config.unlink()
    with ScriptedModel(["Welcome."]) as server:
        run(terminal, "login")
        other = next(line for line in terminal.shows("Which provider").splitlines() if "Another server" in line)
        terminal.type("anthropc")
        terminal.shows("There is no provider anthropc. Did you mean anthropic?")
        terminal.type(other.split(".")[0].strip())
        for question, typed in [("A name", "lab"), ("Its address", server.url), ("The key", ""), ("Which model", "")]:
            terminal.shows(question)
            terminal.type(typed)
        assert "New sessions use lab/model" in terminal.shows("status=0")
        assert rig.cli("run", "Hi.").stdout == "Welcome.\n"
