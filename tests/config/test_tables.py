import pytest
from msgspec import Struct

from moorage.config.kinds import CommandLine
from moorage.config.loader import parse_table
from tests.rig import refusal


class Step(Struct, frozen=True):
    command: CommandLine
    env: dict[str, str] = {}


class Steps(Struct, frozen=True):
    on_start: tuple[Step, ...] = ()


def test_lists_of_tables_string_tables_and_command_lines_are_read():
    given = {"OnStart": [{"Command": " a b "}, {"command": ["a", 80], "env": {"Port": 80, "On": True, "Pad": " x"}}]}
    steps = (Step("a b"), Step(("a", "80"), {"Port": "80", "On": "true", "Pad": " x"}))
    assert parse_table(Steps, given, "steps") == Steps(steps)
    assert parse_table(Steps, {"on_start": {"command": "a b"}}, "steps") == Steps(steps[:1])


@pytest.mark.parametrize(
    ("given", "fix"),
    [
        ("make", "[[steps.on_start]]"),
        ([{"command": []}], "prog --flag"),
        ([{"comand": "x"}], "Did you mean `command`?"),
        ([{"command": "x", "env": {"KEY": ["sk-secret"]}}], "text in quotes"),
    ],
)
def test_a_mistake_in_one_names_the_fix_and_no_value(given, fix):
    message = refusal(lambda: parse_table(Steps, {"on_start": given}, "steps")).message
    assert fix in message
    assert "sk-secret" not in message
