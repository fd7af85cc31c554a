import re
import shlex
from pathlib import Path

import pytest

from moorage.frontends.cli.parser import parse
from moorage.frontends.cli.tree import TOP
from tests.rig import refusal

MANUAL = Path(__file__).parents[3] / "docs/plugins.md"


def help_of(capsys, *path):
    with pytest.raises(SystemExit, match="0"):
        parse([*path, "-h"])
    return capsys.readouterr().out


def test_the_overview_lists_every_command_and_the_flags_of_the_terminal_ui(capsys):
    overview = help_of(capsys)
    assert [name for name in TOP.names() if f"\n  {name} " not in overview] == []
    assert "--continue" in overview


def test_every_command_has_a_summary_and_an_example_and_explains_each_argument(capsys):
    for node in TOP.walk():
        assert node.command.summary and node.prog in help_of(capsys, *node.path).partition("examples:")[2]
        assert all(argument.help for argument in node.arguments()), node.prog


def test_every_example_calls_its_own_command():
    for node in TOP.walk():
        for line in (*node.command.examples, *node.args_type().examples):
            call = re.search(r'moorage (.*?)($| \| | > |\)"  #)', line)[1]
            assert parse(shlex.split(call, comments=True))[0] is node.command.handler, line


def test_the_flags_of_features_count_in_every_spelling():
    for line in (["--goal", "a b"], ["--goal=a b"], ["x", "--goal=a b", "--json"]):
        assert parse(["run", *line])[1].goal == "a b"
    assert parse(["exec", "--", "--goal=a b"])[1].prompt == ["--goal=a b"]


def test_a_run_on_another_machine_refuses_the_flags_that_it_would_drop():
    assert "takes no --effort or --goal" in parse(["run", "--on=box", "--goal=x", "--effort=low"])[1].conflict()
    assert parse(["run", "--on=box", "--worktree", "--timeout=1m"])[1].conflict() is None


def test_a_plug_in_adds_a_command_but_cannot_replace_one_or_break_the_help(rig, tmp_path):
    (info := tmp_path / "site/tally-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: tally\nVersion: 1\n")
    points = "[moorage.commands]\ntally = tally:count\ndoctor = tally:count\nbad = gone:bad"
    (info / "entry_points.txt").write_text(points)
    (tmp_path / "site/tally.py").write_text(re.search(r"## Commands.*?```py\n(.*?)```", MANUAL.read_text(), re.S)[1])
    rig.environment["PYTHONPATH"] = str(tmp_path / "site")
    rig.session()
    assert rig.json("tally", "--archived")["count"] >= 1
    overview = rig.cli("-h")
    assert overview.stdout.count("Count the latest sessions") == 1 and "bad in gone did not load" in overview.stderr
    assert "Did you mean `moorage tally`?" in rig.cli("taly").stderr


@pytest.mark.parametrize(
    ("line", "shown"),
    [("--help", "review and undo:"), ("host", "restart"), ("help run", "--max-steps"), ("wait -h", "130")],
)
def test_help_is_shown_on_request_and_for_a_group(capsys, line, shown):
    with pytest.raises(SystemExit, match="0"):
        parse(line.split())
    assert shown in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("sessions lst", "Did you mean `moorage sessions list`?"),
        ("version", "Did you mean `moorage --version`?"),
        ("fix the test", "A prompt goes in quotes"),
        ("--mode ask run x", "Options go after the command"),
        ("run x --modell a/b", "Did you mean --model?"),
        ("mcp add docs npx -y pkg", "Put -- before"),
        ("completion", "required: SHELL. "),
        ("run x --mode yolo", "read-only"),
        ("run x --max-steps 0", "whole number"),
        ("run x --timeout nan", "not a time"),
    ],
)
def test_a_mistyped_command_line_is_refused_with_a_hint(line, says):
    error = refusal(lambda: parse(line.split()))
    assert error.code == "usage" and says in error.message


@pytest.mark.parametrize(
    "line", ["trust ''", "run x -C ''", "-C ' '", "wait ''", "send x --id ''", "answer '' allow", "jobs stop ''"]
)
def test_an_unset_variable_never_stands_for_this_folder_or_the_latest_session(line):
    error = refusal(lambda: parse(shlex.split(line)))
    assert error.code == "usage" and "it is empty" in error.message


@pytest.mark.parametrize(
    "line", ["--all --limit 1 --here", "--all --limit 1 --here list", "--all list --limit 1 --here"]
)
def test_the_flags_of_the_list_of_sessions_count_wherever_they_stand(line):
    _, args = parse(["sessions", *line.split()])
    assert (args.all, args.limit, args.here) == (True, 1, True)
