"""Re-indents JSON without changing its data: numbers keep their digits, and repeated keys stay."""

import json
from typing import NoReturn

from moorage.workspace.errors import ToolError

MAX_DEPTH = 200
INDENT = "  "


class _Number(str):
    pass


class _Object(list[tuple[str, object]]):
    pass


def format_json(text: str, *, sort_keys: bool) -> str:
    def refuse(name: str) -> NoReturn:
        raise ToolError(f"it is not valid JSON: {name} is not a JSON value")

    def dump(value: object, depth: int) -> str:
        if isinstance(value, _Number):
            return value
        if not isinstance(value, list):
            return _scalar(value)
        if depth >= MAX_DEPTH:
            raise RecursionError
        if isinstance(value, _Object):
            pairs = sorted(value, key=lambda pair: pair[0]) if sort_keys else value
            brackets, members = "{}", [f"{_scalar(key)}: {dump(item, depth + 1)}" for key, item in pairs]
        else:
            brackets, members = "[]", [dump(item, depth + 1) for item in value]
        inside = f"\n{INDENT * (depth + 1)}"
        body = f",{inside}".join(members)
        return f"{brackets[0]}{inside}{body}\n{INDENT * depth}{brackets[1]}" if value else brackets

    try:
        parsed = json.loads(
            text, parse_int=_Number, parse_float=_Number, parse_constant=refuse, object_pairs_hook=_Object
        )
        return dump(parsed, 0) + "\n"
    except json.JSONDecodeError as error:
        raise ToolError(f"it is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ToolError(f"it nests more than {MAX_DEPTH} levels deep") from None


def _scalar(value: object) -> str:
    has_surrogate = isinstance(value, str) and not value.isascii() and any("\ud800" <= c <= "\udfff" for c in value)
    return json.dumps(value, ensure_ascii=has_surrogate)
