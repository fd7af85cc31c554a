"""`moorage run` and `moorage.client.run`, as scripts use them."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pydantic
import pytest

from moorage import protocol as p
from moorage.client import run
from moorage.client.running import read_as, schema_of
from moorage.frontends.common.inputs import has_piped_input, read_schema
from moorage.runtime.output_schemas import require_valid_schema, validate_answer
from moorage.testing import Call, Reply
from tests.rig import bash, refusal, steps

DOCS = Path(__file__).parents[3] / "docs"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
LIMITS = p.Limits(output_schema=SCHEMA)


@dataclass
class Count:
    n: int


def test_a_pipe_is_the_prompt_and_the_flags_reach_the_model(rig):
    rig.model.play(["Done."])
    flags = ("--mode", "auto", "--effort", "HIGH", "--append-system-prompt", "Be terse.")
    assert rig.cli("run", *flags, input="The task.").stdout == "Done.\n"
    (request,) = rig.model.requests
    assert (request.prompts, request.body["reasoning_effort"]) == (["The task."], "high")
    assert request.body["messages"][0]["content"].endswith("Be terse.")


def test_a_silent_pipe_is_left_out_and_one_that_has_spoken_is_kept_whole(monkeypatch, capsys):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert not has_piped_input(0) and "Nothing came on stdin" in capsys.readouterr().err
        os.write(writer, b"text")
        os.close(writer)
        assert has_piped_input(0) and stdin.buffer.read() == b"text"


def test_the_output_of_a_slow_command_is_waited_for(monkeypatch):
    reader, writer = os.pipe()
    slow = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=writer)
    os.close(writer)

    def speak(_):
        slow.communicate(b"3 tests failed")

    monkeypatch.setattr("moorage.frontends.common.inputs.note", speak)  # it speaks only once the time is up
    with os.fdopen(reader) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert has_piped_input(0) and stdin.buffer.read() == b"3 tests failed"


def test_the_json_result_counts_only_this_run_and_has_the_corrected_answer(rig):
    rig.configure("models.model.price = { input = 1.0, output = 2.0 }")
    rig.turn(["Earlier."], mode="auto")
    used = p.Usage(input=1_000_000, output=500_000)
    rig.model.play([Reply('{"n": "two"}', usage=used), Reply('```json\n{"n": 2}\n```', usage=used)])
    schema = rig.file("schema.json", json.dumps(SCHEMA))
    done = rig.cli("run", "-c", "Count:", "--output-format", "json", "--output-schema", schema, input="a b")
    assert json.loads(done.stdout) == {
        "sessionId": rig.sessions[-1],
        "outcome": "completed",
        "answer": '{"n": 2}',
        "output": {"n": 2},
        "usage": {"input": 2_000_000, "cacheRead": 0, "cacheWrite": 0, "output": 1_000_000},
        "cost": 4.0,
        "error": None,
    }
    prompts = rig.model.requests[-1].prompts
    assert "Count:\n\na b" in prompts and "$.n: 'two' is not of type 'integer'" in prompts[-1]
    assert rig.turn(["Prose."], session=rig.sessions[-1]).status == "completed"
    assert "no longer be JSON" in rig.model.requests[-1].prompts[-1]


def test_an_answer_that_never_fits_exits_with_1_and_prints_nothing(rig):
    rig.model.play(lambda _: "No.")
    done = rig.cli("run", "Go.", "--mode", "auto", "--output-schema", rig.file("schema.json", json.dumps(SCHEMA)))
    assert (done.returncode, done.stdout, len(rig.model.requests)) == (1, "", 3)
    assert "does not fit the output schema after 3 attempts" in done.stderr


@pytest.mark.parametrize("reply", ['{"n": NaN}', 'Here: {"n": 1}', '{"n": 1} {"n": 2}', '{"n": 1, "m": 2}', "[" * 9999])
def test_only_plain_json_that_fits_is_an_answer(reply):
    answer, faults = validate_answer(reply, SCHEMA)
    assert (answer, len(faults)) == ("", 1)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "text"}, "$.type"),
        ({"pattern": "("}, "$.pattern"),
        ({"items": {"$ref": "#/$defs/gone"}}, "#/$defs/gone"),
        ({"$ref": "other.json"}, "other.json"),
        ({"$ref": "#"}, "itself"),
        ({"name": "answer", "schema": SCHEMA}, "any answer would fit"),
        ({"const": "x" * 100_000}, "100,000 bytes"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused_with_its_fault(schema, cause):
    assert cause in refusal(lambda: require_valid_schema(schema)).message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_schema_file_may_be_saved_on_windows(tmp_path, encoding):
    (path := tmp_path / "schema.json").write_text(f"\n{json.dumps(SCHEMA, indent=2)}\n\n", encoding, newline="\r\n")
    assert read_schema(str(path)) == SCHEMA


def test_a_bad_schema_or_rule_is_refused_before_any_request(rig):
    session = rig.session(mode="auto")
    assert "$.type" in refusal(lambda: rig.start(session=session, limits=p.Limits(output_schema={"type": 1}))).message
    assert "'Bsh(ls)' is not a rule" in refusal(lambda: rig.session(deny=("Bsh(ls)",))).message
    assert "several rules" in refusal(lambda: rig.session(deny=("Bash(rm *), Read(.env)",))).message
    assert (rig.model.requests, len(rig.events())) == ([], 1)


@pytest.mark.parametrize(
    ("api", "name", "path"),
    [
        ("anthropic", "claude-sonnet-4-6", "output_config format schema"),
        ("openai-responses", "gpt-5", "text format schema"),
        ("openai-chat", "gpt-5", "response_format json_schema schema"),
        ("gemini", "gemini-3-flash", "generationConfig responseJsonSchema"),
    ],
)
def test_a_provider_is_given_the_schema_until_it_refuses(rig, api, name, path):
    rig.configure(api=api)
    rig.model.play([Reply("The schema is too complex.", status=400), '{"n": 1}'])
    assert rig.turn(mode="auto", model=f"scripted/{name}", limits=LIMITS).answer == '{"n": 1}'
    sent, again = (request.body for request in rig.model.requests)
    for key in path.split():
        sent, again = sent[key], again.get(key, {})
    assert (sent, again) == (SCHEMA, {})


def test_a_sessions_rules_hold_for_it_and_for_no_other(rig):
    rules = {"allow": ("Bash(touch *)",), "deny": ("Bash(touch no)",)}
    rig.model.play(steps(bash("touch yes"), bash("touch no"), "Done."))
    assert rig.turn(mode="ask", **rules).status == "completed"
    assert [result.status for result in rig.events(p.ToolFinished)] == ["ok", "denied"]
    assert rig.outcome(bash("touch other"), "ask") == "ask"
    rig.stop()


def test_python_gets_a_typed_result_after_a_child_that_keeps_the_deny_rules(rig):
    def script(request):
        used = p.Usage(input=1)
        if request.prompts[0] == "Read it.":
            calls = [] if request.results else [Call("Read", {"path": "private.txt"})]
            return Reply("".join(request.results), calls, usage=used)
        if not request.results:
            return Reply(calls=[Call("agent_spawn", {"prompt": "Read it."})], usage=used)
        return Reply(json.dumps({"n": sum("denies it" in text for text in request.prompts)}), usage=used)

    rig.file("private.txt", "Not for the model.")
    rig.model.play(script)
    result = run("Go.", Count, client=rig.client, cwd=rig.workspace, mode="auto", deny=["Read(private.txt)"])
    assert (result.output, result.usage.input, result.cost) == (Count(1), len(rig.model.requests), None)
    assert "response_format" not in rig.model.requests[0].body  # an unknown model might lose its tools to it


@pytest.mark.e2e
def test_the_schema_and_its_count_of_attempts_outlive_the_host(own):
    never = threading.Event()
    own.model.play(["No.", Reply("", stall=never), "No.", "No."])
    own.start(mode="auto", limits=LIMITS)
    own.model.wait_for_request(2)
    own.kill_host()
    assert (own.wait().error.code, len(own.events(p.AnswerChecked))) == ("bad_answer", 3)


@pytest.mark.e2e
def test_the_json_result_reports_a_wait_a_limit_and_a_goal_that_was_not_met(rig):
    def outcome(*flags):
        done = rig.cli("run", "Go.", "--output-format", "json", *flags)
        printed = json.loads(done.stdout)
        rig.sessions.append(printed["sessionId"])
        return done.returncode, printed["outcome"], (printed["error"] or {}).get("code")

    rig.model.play(steps(bash("touch m"), "Done."))
    assert outcome("--mode", "ask") == (3, "waiting", None)
    rig.stop()
    assert outcome("--mode", "auto", "--max-steps", 1) == (4, "failed", "max_steps")
    goal = ("--goal", "Never.", "--check", "false", "--max-iterations", 1)
    assert outcome("--mode", "auto", *goal) == (4, "failed", "goal_out_of_iterations")


@pytest.mark.e2e
def test_a_later_deny_rule_reaches_commands_and_forks_and_an_import_drops_allow_rules(rig):
    rig.file("private.txt", "Not for the model.")
    rig.turn(steps(bash("true"), "Done."), mode="auto", allow=("Bash(make *)",))
    first = rig.wait().id
    read = rig.use("Bash", {"command": "cat priv*"}, session=rig.sessions[-1], deny=("Read(private.txt)",))
    assert "Not for the model." not in read.text
    fork = rig.client.call(p.SessionFork(session_id=rig.sessions[-1], turn_id=first))
    path = rig.client.call(p.SessionExport(session_id=fork.id, path=str(rig.file("export")))).path
    settings = rig.snapshot(rig.client.call(p.SessionImport(path=path, cwd=str(rig.workspace))).id).settings
    assert (settings.allow, settings.deny) == ((), ("Read(private.txt)",))


def test_python_raises_when_the_work_does_not_complete(rig):
    rig.model.play(lambda _: "No.")
    failed = refusal(lambda: run("Go.", Count, client=rig.client, cwd=rig.workspace, mode="auto", max_steps=1))
    assert (failed.code, len(rig.model.requests)) == ("bad_answer", 1)


def test_each_kind_of_type_gives_a_schema_and_reads_an_answer():
    model = pydantic.create_model("Model", n=(int, ...))
    for kind, text, value in [(model, '{"n": 1}', model(n=1)), (list[Count], '[{"n": 1}]', [Count(1)])]:
        require_valid_schema(schema := schema_of(kind))
        assert (validate_answer(text, schema), read_as(kind, text)) == ((text, ()), value)
        assert validate_answer(text.replace("n", "m"), schema)[1]


@pytest.mark.e2e
def test_the_typed_example_in_the_docs_runs(rig):
    (program,) = re.findall(r"```py\n(.*?)```", (DOCS / "python.md").read_text(), re.S)
    rig.model.play(['{"approved": true, "problems": []}'])
    assert rig.cli("-c", program, program=sys.executable).stdout == "True []\n"


@pytest.mark.e2e
@pytest.mark.parametrize(("problems", "status"), [([], 0), (["It divides by zero."], 1)])
def test_the_ci_recipe_in_the_docs_passes_or_fails_with_the_review(rig, problems, status):
    if not shutil.which("jq"):
        pytest.skip("needs jq")
    (recipe,) = re.findall(r"```bash\n(.*?)```", (DOCS / "scripts.md").read_text(), re.S)
    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m"
    history = f"git init -q; {commit} one; git update-ref refs/remotes/origin/main HEAD; git add .; {commit} two"
    rig.file("a.py", "1 / 0\n")
    subprocess.run(["sh", "-ec", history], cwd=rig.workspace, check=True)
    rig.model.play([json.dumps({"approved": not problems, "problems": problems})])
    done = rig.cli("-c", recipe, program="bash")
    assert (done.returncode, done.stdout.splitlines()) == (status, problems), done.stderr
    assert "+1 / 0" in rig.model.requests[0].prompts[0]
