import re
import shlex

import pytest

from moorage.frontends.cli.help import EXAMPLES
from moorage.frontends.cli.parser import build, parse
from tests.rig import refusal


def commands(parser):
    for command in dict.fromkeys(parser.commands.values()):
        yield command.complete()
        yield from commands(command)


def test_the_overview_lists_every_command_and_the_flags_of_the_terminal_ui():
    top = build()
    overview = top.format_help()
    assert [name for name in top.commands if f"\n  {name} " not in overview] == ["exec"]
    assert "--continue" in overview


def test_every_command_has_an_example_and_explains_each_argument():
    for command in commands(build()):
        assert command.prog in command.format_help().partition("examples:")[2]
        assert all(action.help for action in command._actions if action is not command._group), command.prog


def test_every_example_is_a_valid_command_line():
    for line in filter(None, EXAMPLES.splitlines()):
        call = re.search(r'moorage (.*?)($| \| | > |\)"  #)', line)[1]
        assert parse(shlex.split(call, comments=True)).handler, line


@pytest.mark.parametrize(
    ("line", "shown"), [("--help", "look back:"), ("host", "restart"), ("help run", "--max-steps"), ("wait -h", "130")]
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
    args = parse(["sessions", *line.split()])
    assert (args.all, args.limit, args.here) == (True, 1, True)
