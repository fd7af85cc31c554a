import pytest

from moorage.core.errors import MoorageError
from moorage.runtime.output_schemas import validate_answer


def test_patterns_are_checked():
    schema = {"type": "object", "patternProperties": {"^n": {"type": "string", "pattern": "^a+$"}}}
    assert validate_answer('{"name": "aa"}', schema) == ('{"name": "aa"}', ())
    assert validate_answer('{"name": "b"}', schema) == ("", ("$.name: 'b' does not match '^a+$'",))


@pytest.mark.e2e
def test_a_pattern_that_would_take_years_is_given_up_on():
    with pytest.raises(MoorageError, match="one of its patterns takes more than 5 s"):
        validate_answer(f'"{"a" * 80}!"', {"type": "string", "pattern": "^(a+)+$"})
