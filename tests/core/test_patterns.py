import re
from importlib import import_module
from pathlib import Path

import pytest

import moorage
from moorage.core.patterns import lazy_pattern

SOURCE = Path(moorage.__file__).parent


def test_a_pattern_is_compiled_when_it_is_first_used():
    broken = lazy_pattern("(")
    with pytest.raises(re.error):
        broken.search("")
    assert lazy_pattern("a.b", re.DOTALL).sub("-", "xa\nby") == "x-y"


def patterns_in(values):
    for value in values:
        if isinstance(value, lazy_pattern):
            yield value
        elif isinstance(value, tuple):
            yield from patterns_in(value)


def test_every_lazy_pattern_compiles():
    paths = [path.relative_to(SOURCE.parent) for path in SOURCE.rglob("*.py") if "lazy_pattern(" in path.read_text()]
    modules = [import_module(".".join(path.with_suffix("").parts)) for path in paths]
    patterns = [pattern for module in modules for pattern in patterns_in(vars(module).values())]
    assert patterns and all(isinstance(pattern.search.__self__, re.Pattern) for pattern in patterns)
