import os
import pty

import pytest

from moorage import protocol as p
from moorage.testing import Call
from tests.frontends.gateway.site import as_caller
from tests.rig import bash, files_holding, refusal, steps

VALUE = "hunter2-c0rrect-horse"
NAME = "MOORAGE_SECRET_NPM_TOKEN"
ASKING = [
    Call("load_tools", {"group": "machines"}),
    Call("secret_request", {"label": "npm token", "reason": "To publish."}),
]


def asking_and_then(rig, *calls, **options):
    rig.start(steps(*ASKING, *calls, "Done."), **options)
    return rig.asked()


def provide(rig, asked, value=VALUE):
    rig.client.call(p.SecretProvide(interaction_id=asked.id, value=value))


def results(rig):
    assert rig.wait().status == "completed"
    return [event.text for event in rig.events(p.ToolFinished)][2:]


@pytest.mark.parametrize("mode", ["full", "auto"])
def test_only_a_command_that_names_the_secret_gets_it_and_it_is_recorded_nowhere(rig, mode):
    in_pieces = f'printf %s "${{{NAME}:0:9}}"; sleep 0.1; echo "${{{NAME}:9}}"; yes "${NAME}" | head -20000'
    calls = [bash(f'printf %s "${NAME}" | rev > reversed; echo "is ${NAME}"'), bash("env | grep -c MOORAGE_SECRET")]
    asked = asking_and_then(rig, *calls, bash(in_pieces), mode=mode)
    assert (asked.kind, asked.title, asked.detail) == ("secret", "npm token", "To publish.")
    live = rig.client.follow(asked.session_id, after=rig.snapshot().session.last_seq)
    assert rig.cli("answer", asked.id, "-", input=f"\ufeff{VALUE}\r\n").stdout == "Given.\n"
    shown = ""
    while not isinstance(item := next(live), p.TurnEnded):
        shown += item.text if isinstance(item, p.Delta) else ""
    live.close()
    named, unnamed, _ = results(rig)
    assert (named, unnamed[0], rig.file("reversed").read_text().strip()) == ("is [secret]\n", "0", VALUE[::-1])
    assert NAME in rig.events(p.ToolFinished)[1].text
    assert "[secret]" in shown and VALUE[:9] not in shown
    assert not any(VALUE[:9].encode() in request.raw for request in rig.model.requests)
    assert VALUE[:9] not in repr(rig.events())
    assert files_holding(rig.root.path, VALUE) == [rig.root.secrets / "given" / f"{asked.session_id}.json"]
    rig.client.call(p.SessionDelete(session_id=asked.session_id))
    assert files_holding(rig.root.path, VALUE) == []


def test_a_file_that_holds_a_secret_is_masked_and_never_stored_by_an_edit(rig):
    rig.file(".npmrc", f"token={VALUE}\nold\n")
    edit = Call("Edit", {"path": ".npmrc", "old_string": "old", "new_string": "new"})
    provide(rig, asking_and_then(rig, Call("Read", {"path": ".npmrc"}), edit))
    read, edited = results(rig)
    assert "token=[secret]" in read and "edited" in edited
    assert rig.file(".npmrc").read_text() == f"token={VALUE}\nnew\n"
    assert not [path for path in files_holding(rig.root.database.parent, VALUE) if path.name.startswith("log")]
    rig.client.call(p.SessionDelete(session_id=rig.sessions[-1]))


def test_a_plain_answer_can_decline_but_never_carries_the_value(rig):
    asked = asking_and_then(rig)
    for fields in ({"allow": True}, {"allow": False, "message": VALUE}, {"allow": False, "answers": (VALUE,)}):
        assert refusal(lambda: rig.answer(asked, **fields)).code == "invalid_request"  # noqa: B023
    assert "6 characters" in refusal(lambda: provide(rig, asked, "abc")).message
    assert rig.cli("answer", asked.id, "deny").returncode == 0
    assert rig.wait().status == "completed" and rig.events(p.ToolFinished)[-1].status == "denied"
    assert refusal(lambda: provide(rig, asked)).code == "already_answered"
    assert VALUE not in repr(rig.events())


def test_giving_is_safe_to_repeat_and_the_first_value_wins(rig):
    asked = asking_and_then(rig, mode="auto")
    with as_caller(rig, "ask") as lower, as_caller(rig, "auto") as phone:
        giving = p.SecretProvide(interaction_id=asked.id, value="first value")
        assert refusal(lambda: lower.call(giving)).code == "forbidden"
        assert phone.call(giving) == phone.call(giving)
    assert refusal(lambda: provide(rig, asked, "second value")).code == "already_answered"
    assert rig.wait().status == "completed"


def test_an_approval_cannot_be_given_as_a_secret(rig):
    rig.start(steps(bash("touch m", needs=["unsandboxed"]), "Done."), mode="auto")
    with as_caller(rig, "auto") as client:
        giving = p.SecretProvide(interaction_id=rig.asked().id, value=VALUE)
        assert refusal(lambda: client.call(giving)).code == "invalid_request"


def test_a_second_value_under_one_label_leaves_the_first_masked(rig):
    provide(rig, asking_and_then(rig, ASKING[1], bash(f"echo ${NAME} ${NAME}_2 | tee both")), "first value")
    provide(rig, rig.asked(), "second value")
    assert results(rig)[-1] == "[secret] [secret]\n"
    assert rig.file("both").read_text() == "first value second value\n"


def test_on_a_terminal_it_is_typed_unseen(rig):
    rig.model.play(steps(*ASKING, bash(f'printf %s "${NAME}" > got'), "Done."))
    keyboard, terminal = pty.openpty()
    child = rig.spawn("run", "Go.", stdin=terminal, stderr=terminal, env=rig.environment | {"TERM": "dumb"})
    os.close(terminal)
    screen = b""
    while b"not shown" not in screen:
        screen += os.read(keyboard, 4096)
    os.write(keyboard, b"line one\nline two\n")
    while b"Bash" not in screen:
        screen += os.read(keyboard, 4096)
    assert child.stdout.read() == "Done.\n"
    os.close(keyboard)
    assert b"line one" not in screen and rig.file("got").read_text() == "line one\nline two"


@pytest.mark.e2e
def test_a_request_and_its_value_both_outlast_the_host(own):
    asked = asking_and_then(own)
    own.kill_host()
    provide(own, asked)
    assert own.wait().status == "completed"
    own.kill_host()
    assert own.use("Bash", {"command": f"echo ${NAME} | tee got"}, session=asked.session_id).text == "[secret]\n"
    assert own.file("got").read_text() == f"{VALUE}\n"
