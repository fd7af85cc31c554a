"""Chooses the variables that a command gets. Below full mode, a secret needs `pass_env`, a rule or an approval."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from moorage.core.credentials import masks_of, without_secret
from moorage.core.rules import Subject
from moorage.tools.guard import Guard


def withheld(environment: Mapping[str, str], guard: Guard, granted: Collection[str] = ()) -> list[str]:
    if guard.mode == "full":
        return []

    def is_passed(name: str) -> bool:
        subject = Subject("Env", name)
        if guard.rules.denying([subject]):
            return False
        is_listed = any(fnmatchcase(name, pattern) for pattern in guard.settings.pass_env)
        return name in granted or ((is_listed or guard.rules.allows(subject)) and not guard.rules.asking([subject]))

    secret = (name for name, value in environment.items() if name in guard.key_variables or _is_secret(name, value))
    return [name for name in secret if not is_passed(name)]


def command_environment(environment: Mapping[str, str], guard: Guard, granted: Collection[str] = ()) -> dict[str, str]:
    variables = dict(environment)
    for name in withheld(environment, guard, granted):
        if (rest := without_secret(name, variables.pop(name))) is not None:
            variables[name] = rest
    return variables


def withheld_among(text: str, names: Collection[str]) -> list[str]:
    return [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?![\w=])", text)]


@lru_cache(maxsize=1024)
def _is_secret(name: str, value: str) -> bool:
    return bool(masks_of(name, value))
