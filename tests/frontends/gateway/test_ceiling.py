"""Every operation that exists, tried through the gateway with each access."""

import asyncio
import contextlib
import functools

import msgspec
import pytest
from msgspec import inspect

from moorage import protocol as p
from moorage.client import BlockingClient, MoorageError
from moorage.client.launch import LocalConnector
from moorage.core.values import MODES
from moorage.host.access import admit
from moorage.protocol.base import Needs
from moorage.protocol.frames import Caller, Hello
from moorage.protocol.schema import OPERATIONS
from moorage.root import Root
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import handles
from moorage.testing import Call, Reply
from tests.frontends.gateway.site import as_caller, paired, socketless_host
from tests.rig import FULL_MODE, bash, refusal, steps, until

QUESTION = Call("AskUserQuestion", {"questions": [{"question": "Which?"}]})
TARGETS = {"sessionId", "interactionId", "automationId", "cwd"}


def sample(kind):
    match kind:
        case inspect.StructType():
            return {field.encode_name: sample(field.type) for field in kind.fields if field.required}
        case inspect.Metadata():
            return sample(kind.type)
        case inspect.UnionType():
            return sample(kind.types[0])
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.StrType():
            return "x" * max(8, kind.min_length or 0)
        case inspect.IntType() | inspect.FloatType():
            return kind.ge or 1
        case inspect.CollectionType():
            return [sample(kind.item_type)] * (kind.min_length or 0)
        case inspect.DictType():
            return {}
        case inspect.BytesType():
            return ""
        case inspect.BoolType():
            return False
    raise AssertionError(f"no sample of {kind}")


@functools.cache
def least_input(kind):
    return sample(inspect.type_info(kind))


def inputs_in(rig, mode):
    """A valid input for each operation, aimed at work in this mode."""
    session = rig.start(lambda request: "Done." if request.results else Reply(calls=[QUESTION]), mode=mode)
    later = p.AutomationCreate(prompt="Later.", after_seconds=10**6, cwd=str(rig.workspace), mode=mode)
    aims = {"sessionId": session, "interactionId": rig.asked().id, "automationId": rig.client.call(later).id}
    aims |= {"cwd": str(rig.workspace), "mode": mode}
    return {
        name: least_input(kind) | {key: aim for key, aim in aims.items() if key in kind.__struct_encode_fields__}
        for name, kind in OPERATIONS.items()
    }


def code_of(client, name, given):
    try:
        client.call_json(name, given)
    except MoorageError as error:
        assert error.code != "internal" and not error.message.startswith("The input of"), (name, error)
        return error.code
    return "ok"


def is_allowed(name, given, access, mode):
    match OPERATIONS[name].access:
        case "read":
            return True
        case "owner":
            return access == "full"
        case "drive" if name == "automation.edit":  # the automation is the owner's
            return access == "full"
        case "drive" if access != "full":
            has_mode = given.keys() & {"sessionId", "interactionId", "automationId", "mode"}
            is_within = not has_mode or MODES.index(mode) <= MODES.index(access)
            return access != "read-only" and is_within and bool(given.keys() & TARGETS)
        case kind:
            return kind == "drive"


def test_no_access_gets_any_operation_that_is_above_it(rig, gateway):
    inputs = {mode: inputs_in(rig, mode) for mode in MODES}
    before = [rig.events(session=session) for session in rig.sessions]
    tried = set()
    for access in MODES:
        with BlockingClient(gateway.url, token=paired(rig, access)[0]) as client:
            for name, kind in OPERATIONS.items():
                is_by_mode = kind.access == "drive" and access != "read-only"
                for mode in MODES if is_by_mode else MODES[:1]:  # or else the lowest stands for all
                    if not is_allowed(name, inputs[mode][name], access, mode):
                        assert code_of(client, name, inputs[mode][name]) == "forbidden", (name, access, mode)
                        tried.add(name)
    assert tried >= {name for name, kind in OPERATIONS.items() if issubclass(kind, p.Command)}
    assert [rig.events(session=session) for session in rig.sessions] == before
    for given in inputs.values():
        rig.client.call_json("automation.delete", given["automation.delete"])


@pytest.mark.e2e
def test_each_access_gets_every_operation_that_is_within_it(own, own_gateway):
    last = ["interaction.answer", "turn.stop", "automation.delete", "session.delete", "host.stop"]
    for access in MODES:
        inputs = inputs_in(own, access)
        with BlockingClient(own_gateway.url, token=paired(own, access)[0]) as client:
            for name in [*(name for name in OPERATIONS if name not in last), *last]:
                if is_allowed(name, inputs[name], access, access):
                    assert code_of(client, name, inputs[name]) != "forbidden", (name, access)


def test_reading_changes_nothing(rig):
    inputs = inputs_in(rig, "full")

    def everything():
        automations = [one for one in rig.client.call(p.AutomationList()).automations if one.cwd == str(rig.workspace)]
        return rig.events(), rig.client.call(p.SessionList(cwd=str(rig.workspace))), automations

    before = everything()
    with as_caller(rig, "read-only") as client:
        codes = {name: code_of(client, name, inputs[name]) for name in OPERATIONS}
    assert everything() == before
    assert {name for name, code in codes.items() if code == "ok"} >= {
        "session.list",
        "subscription.open",
        "usage.query",
    }
    rig.client.call_json("automation.delete", inputs["automation.delete"])


def test_the_host_itself_refuses_every_operation_to_a_revoked_caller(rig):
    pairing = paired(rig, "full")[1]
    rig.client.call(p.PairingRevoke(pairing_id=pairing.id))
    hello = {"kind": "hello", "protocolMin": 1, "protocolMax": 1, "caller": {"id": pairing.id, "access": "full"}}
    for name, kind in OPERATIONS.items():
        request = {"requestId": 1, "operation": name, "input": least_input(kind)}
        with rig.wire(hello=False) as wire:
            wire.send(msgspec.json.encode(hello) + b"\n" + msgspec.json.encode(request))
            assert wire.read()["kind"] == "accepted"
            with contextlib.suppress(ValueError):  # it may have hung up first
                assert wire.read()["error"]["code"] == "unauthorized", name
    assert rig.status().state == "ready"


def test_what_reaches_keys_settings_or_other_files_is_never_below_full():
    guarded = (
        "config.",
        "credential.",
        "connection.",
        "oauth.",
        "pairing.",
        "project.",
        "host.stop",
        "mcp.attach",
    )
    for name, kind in OPERATIONS.items():
        assert kind.access is not None, f"{name} declares no access"
        is_guarded = name.startswith(guarded) and name != "project.list"  # it names only folders open to the caller
        assert kind.access in ("owner", "local") or not is_guarded, name
        if name in ("pairing.list", "pairing.revoke"):  # neither can let anyone in
            assert kind.access == "owner"
        elif name.startswith(("pairing.", "session.export", "host.backup")):
            assert kind.access == "local", name


# For each field that can widen what a caller does: a value that does, and what the operation must then need.
RIGHTS = {
    "session_id": ("other", lambda needs: needs.session_id == "other"),
    "interaction_id": ("other", lambda needs: needs.interaction_id == "other"),
    "automation_id": ("other", lambda needs: needs.checked_by_feature),
    "cwd": ("/other", lambda needs: needs.cwd == "/other"),
    "mode": ("full", lambda needs: needs.mode == "full"),
    "answer": (p.Answer(allow=True), lambda needs: needs.answer.allow and needs.gives_work),
    "command": ("make", lambda needs: needs.runs_command),
    "check": ("make", lambda needs: needs.runs_command),
    "input": ("make", lambda needs: needs.job_id),
    "add_dirs": (("/other",), lambda needs: needs.full_access_for),
    "editor_dirs": (("/other",), lambda needs: needs.full_access_for),
    "allow": (("Network",), lambda needs: needs.full_access_for),
    "append_system_prompt": ("", lambda needs: needs.full_access_for or needs.creates_sessions),
    "engine": ("any", lambda needs: needs.full_access_for),
    "limits": (p.Limits(output_schema={}), lambda needs: needs.full_access_for),
    "worktree": (True, lambda needs: needs.full_access_for),
}
HARMLESS = """
    after_seconds approved archived columns command_id condition cron deny effort environment every_seconds group images
    is_redo job_id max_cost max_iterations message_id model paused prompt pty rows steer summary text time_zone
    timeout_seconds token_budget tools turn_id turns until value withdraw_queued
    comment_id end_line focus hunk_id line message path side version wakes with_mine
    attachments force is_read last_turn_id question restore schedule title wait
"""


def test_every_field_that_bears_rights_is_declared_in_what_its_operation_needs():
    """A new field may name a command, a path or a mode. Declare it in `needs` and add it to RIGHTS, or to HARMLESS."""
    for name, kind in OPERATIONS.items():
        for field in set(kind.__struct_fields__) - set(HARMLESS.split()) if kind.access == "drive" else ():
            assert field in RIGHTS, f"nobody has weighed `{field}` of {name}"
            value, is_declared = RIGHTS[field]
            operation = msgspec.structs.replace(msgspec.convert(least_input(kind), kind), **{field: value})
            assert is_declared(operation.needs()), f"{name} does not declare `{field}`"


def test_only_what_ends_work_says_that_it_gives_none():
    drives = [msgspec.convert(least_input(kind), kind) for kind in OPERATIONS.values() if kind.access == "drive"]
    assert {operation.operation for operation in drives if not operation.needs().gives_work} == {
        *("turn.stop", "message.withdraw", "job.stop", "goal.pause", "goal.clear"),
        *("review.removeComment", "pr.unwatch", "hooks.finish"),
        *("session.rename", "session.markRead"),
        *("session.archive", "session.snooze", "session.delete", "interaction.answer"),  # the last is a bare denial
    }


@pytest.mark.parametrize("declared", [Needs(), Needs(checked_by_feature=True), Needs(cwd="/", runs_command=True)])
def test_an_operation_with_no_checked_target_needs_full_access(tmp_path, declared):
    class Novel(p.Operation[p.Done], frozen=True):
        operation = "novel.thing"
        access = "drive"

        def needs(self):
            return declared

    class Careless(Feature):
        @handles(Novel)
        async def act(self, request):
            return p.Done()

    async def send(access):
        hello = Hello(protocol_min=1, protocol_max=1, caller=Caller(id="local:test", access=access))
        async with socketless_host(root) as core:
            core.services.features.append(Careless(core.services, core.sessions))
            return await admit(core, hello, Novel())

    (root := Root(tmp_path)).create()
    message = refusal(lambda: asyncio.run(send("auto"))).message
    assert message.startswith(("novel.thing needs full access", "A command outside any session needs full access"))
    assert asyncio.run(send("full")) == Novel()


def test_a_caller_below_full_can_narrow_a_session_but_not_widen_or_rewrite_it(rig):
    session = rig.session(mode="auto", append_system_prompt="The owner's.", deny=("Read(a)",))
    cwd, schema = str(rig.workspace), p.Limits(output_schema={"type": "object"})
    with as_caller(rig, "auto") as client:
        for operation in (
            p.SessionCreate(cwd=cwd, allow=("Unsandboxed",)),
            p.SessionConfigure(session_id=session, allow=("Network",)),
            p.SessionConfigure(session_id=session, append_system_prompt=""),
            p.TurnStart(session_id=session, text="Go.", allow=("Writable(/)",)),
            p.TurnStart(session_id=session, text="Go.", append_system_prompt="Mine."),
            p.TurnStart(session_id=session, text="Go.", limits=schema),
            p.GoalSet(session_id=session, condition="Done.", limits=schema),
        ):
            assert refusal(functools.partial(client.call, operation)).code == "forbidden", operation
        client.call(p.SessionConfigure(session_id=session, deny=("Read(b)",)))
    settings = rig.snapshot().settings
    assert (settings.allow, settings.deny, settings.prompt) == ((), ("Read(a)", "Read(b)"), "The owner's.")


def test_an_operation_that_declares_no_access_is_refused_even_at_full():
    class Novel(p.Operation[p.Done], frozen=True):
        operation = "novel.thing"

    hello = Hello(protocol_min=1, protocol_max=1, caller=Caller(id="local:test", access="full"))
    assert refusal(lambda: asyncio.run(admit(None, hello, Novel()))).code == "forbidden"


@pytest.mark.settings(FULL_MODE)
def test_a_new_session_takes_the_lower_of_the_configured_mode_and_the_access(rig):
    rig.open_to_callers()
    with as_caller(rig, "auto-edit") as client:
        assert client.call(p.SessionCreate(cwd=str(rig.workspace))).mode == "auto-edit"
        rig.root.config.write_text(rig.root.config.read_text().replace('"full"', '"ask"'))
        assert client.call(p.SessionCreate(cwd=str(rig.workspace))).mode == "ask"


def test_a_session_cannot_be_raised_or_widened(rig, tmp_path):
    session = rig.session(mode="ask")
    with as_caller(rig, "auto") as client:
        for wish in ({"mode": "full"}, {"add_dirs": (str(tmp_path),)}):
            for kind, more in ((p.SessionConfigure, {}), (p.TurnStart, {"text": "Go."})):
                operation = kind(session_id=session, **wish, **more)
                assert refusal(lambda: client.call(operation)).code == "forbidden"  # noqa: B023
        assert refusal(lambda: client.call(p.SessionCreate(cwd=str(rig.workspace), engine="any"))).code == "forbidden"
        assert client.call(p.SessionConfigure(session_id=session[:8], mode="auto")).mode == "auto"


def test_a_workspace_may_not_be_where_settings_and_programs_live(rig, tmp_path):
    home = rig.environment["HOME"]
    hooks, link, dotted = rig.workspace / ".git" / "hooks", tmp_path / "link", rig.file(f"{home}/.config/f", "").parent
    hooks.mkdir(parents=True)
    link.symlink_to(home)
    with as_caller(rig, "auto") as client:
        for folder in ("/", "/etc", "/usr", "~", link, dotted, hooks, rig.root.secrets):
            assert refusal(lambda: client.call(p.SessionCreate(cwd=str(folder)))).code == "forbidden"  # noqa: B023
        reading = rig.session(cwd=home, mode="read-only")
        assert "home" in refusal(lambda: client.call(p.SessionConfigure(session_id=reading, mode="auto"))).message
        rig.configure(f'[gateway]\nfolders = ["{rig.workspace}"]')
        (sibling := tmp_path / "ws2").mkdir()
        assert "[gateway]" in refusal(lambda: client.call(p.SessionCreate(cwd=str(sibling)))).message
        assert client.call(p.SessionCreate(cwd=str(rig.workspace))).cwd == str(rig.workspace)


def test_a_caller_works_in_a_worktree_of_a_folder_that_it_may_use(rig):
    rig.open_to_callers()
    for words in (["init", "-q"], ["-c", "user.name=A", "-c", "user.email=a@b", "commit", "--allow-empty", "-qm", "A"]):
        assert rig.cli(*words, program="git").returncode == 0
    with as_caller(rig, "auto") as client:
        made = client.call(p.WorktreeCreate(cwd=str(rig.workspace)))
        assert client.call(p.SessionCreate(cwd=made.cwd)).cwd == made.cwd
    rig.client.call(p.WorktreeRemove(worktree_id=made.id))


def answering(asked, **fields):
    return p.InteractionAnswer(interaction_id=asked.id, answer=p.Answer(**{"allow": True, **fields}))


@pytest.mark.parametrize(
    "call",
    [
        bash("touch m", needs=["unsandboxed"], reason="Why not."),
        bash("touch m", needs=["network"], reason="Why not."),
        Call("Write", {"path": "../m", "content": ""}),
    ],
)
def test_only_full_access_lets_a_call_out_of_the_sandbox(rig, call):
    rig.start(steps(call, "Done."), mode="auto")
    asked = rig.asked()
    with as_caller(rig, "auto") as phone, as_caller(rig, "full") as trusted:
        assert "needs full access" in refusal(lambda: phone.call(answering(asked))).message
        assert rig.snapshot().interactions == (asked,)
        trusted.call(answering(asked))
    assert rig.wait().status == "completed"
    assert rig.events(p.ToolFinished)[0].status == "ok"


def test_a_call_that_needs_full_access_can_be_denied_with_less(rig):
    rig.start(steps(bash("touch m", needs=["unsandboxed"]), "Done."), mode="auto")
    with as_caller(rig, "auto") as client:
        client.call(answering(rig.asked(), allow=False))
    assert rig.wait().status == "completed" and not rig.file("m").exists()


def test_an_approval_within_the_mode_is_given_but_not_for_the_whole_project(rig):
    rig.start(steps(Call("Write", {"path": "m", "content": ""}), "Done."), mode="ask")
    asked = rig.asked()
    with as_caller(rig, "ask") as client:
        assert refusal(lambda: client.call(answering(asked, scope="project"))).code == "forbidden"
        client.call(answer := answering(asked))
        assert rig.wait().status == "completed" and rig.file("m").exists()
        client.call(answer)
        assert refusal(lambda: client.call(answering(asked))).code == "already_answered"


def test_a_plan_cannot_raise_its_session_above_the_access(rig):
    rig.start(steps(Call("ProposePlan", {"plan": "Do it all."}), "Done."), mode="read-only")
    asked = rig.asked()
    with as_caller(rig, "auto-edit") as client:
        assert refusal(lambda: client.call(answering(asked))).code == "forbidden"
        client.call(answering(asked, mode="auto-edit"))
    assert rig.snapshot().session.mode == "auto-edit"


def test_with_no_sandbox_a_caller_below_full_runs_no_command(rig):
    rig.without_a_sandbox()
    session = rig.start(steps(bash("touch m"), "Done."), mode="auto")
    typed = p.JobStart(session_id=session, command="touch m")
    checked = p.GoalSet(session_id=session, condition="Done", check="touch m")
    approved = p.SessionCheck(session_id=session, command="touch m", approved=True)
    with as_caller(rig, "auto") as client:
        for operation in (answering(rig.asked()), typed, checked, approved):
            assert refusal(lambda: client.call(operation)).code == "forbidden"  # noqa: B023
    assert not rig.file("m").exists()


def test_a_job_keeps_the_ceiling_of_the_mode_that_it_began_in(rig):
    session = rig.session(mode="full")
    loose = rig.client.call(p.JobStart(session_id=session, command="cat", pty=True))
    rig.client.call(p.SessionConfigure(session_id=session, mode="auto"))
    with as_caller(rig, "auto") as client:
        confined = client.call(p.JobStart(session_id=session, command="cat", pty=True))
        client.call(p.JobWrite(session_id=session, job_id=confined.id, input="x"))
        typing = p.JobWrite(session_id=session, job_id=loose.id, input="x")
        assert refusal(lambda: client.call(typing)).code == "forbidden"
        client.call(p.TurnStop(session_id=session, withdraw_queued=True))


@pytest.mark.settings(FULL_MODE)
def test_a_child_agent_is_driven_only_with_its_parents_mode(rig):
    spawn = Call("agent_spawn", {"prompt": "Look.", "mode": "read-only"})
    parent = steps(Call("load_tools", {"group": "agents"}), spawn, "Done.")
    rig.start(lambda request: "Seen." if "Look." in request.prompts[0] else parent(request))
    child = rig.next_event(p.AgentChanged).agent.id
    until(lambda: rig.snapshot().session.status == "idle")
    with as_caller(rig, "auto") as client:
        assert refusal(lambda: client.call(p.MessageSend(session_id=child, text="Say this."))).code == "forbidden"


def test_a_callers_automation_does_not_run_once_its_session_is_above_it(rig):
    session = rig.session(mode="auto")
    rig.model.play(lambda _: "Done.")
    with as_caller(rig, "auto") as client:
        made = client.call(p.AutomationCreate(session_id=session, prompt="Go.", every_seconds=1))
    rig.client.call(p.SessionConfigure(session_id=session, mode="full"))
    until(lambda: any(run.status == "failed" and "above auto" in run.detail for run in history(rig, made)))
    raised = rig.events(p.SessionConfigured)[0].seq
    assert [event for event in rig.events(p.TurnStarted) if event.seq > raised] == []
    rig.client.call(p.AutomationDelete(automation_id=made.id))


def history(rig, automation):
    return rig.client.call(p.AutomationHistory(automation_id=automation.id)).runs


def test_a_delete_can_be_retried_once_its_session_is_gone(rig):
    delete = p.SessionDelete(session_id=rig.session(mode="auto"))
    with as_caller(rig, "auto") as client:
        assert client.call(delete) == client.call(delete)


def test_a_caller_on_this_machine_keeps_to_its_ceiling_with_no_pairing(rig):
    rig.open_to_callers()
    with BlockingClient(LocalConnector(rig.root, "test", caller=Caller(id="local:test", access="ask"))) as client:
        assert client.call(p.SessionCreate(cwd=str(rig.workspace))).mode == "ask"
