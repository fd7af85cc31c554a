"""Interprets a hook's exit status and output.

Another agent's hook has that agent's meanings: its streams are read apart, and its own failure stops nothing.
"""

import contextlib
import json
import re
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from moorage.core.host_commands import STDERR_MARK, ErrandFinished
from moorage.core.text import clean_json

MAX_JSON_STARTS = 20
BLOCKING_STATUS = 2
NOT_RUNNABLE = (126, 127)

_REFUSAL = re.compile(r'"(?:permissionDecision|decision|behavior)"\s*:\s*"(deny|block|ask)"|"updatedInput"\s*:')
_MISSING_SCRIPT = re.compile(r"\S+: (0: )?(can't open file|cannot open) [^\n]*No such file[^\n]*")  # these exit with 2
_FAULTS = {"timeout": "ran out of time", "stopped": "was stopped", "unknown": "has an unknown outcome"}
_DECISIONS: dict[str, Literal["allow", "ask", "block"]] = {
    **dict.fromkeys(("allow", "approve"), "allow"),
    **dict.fromkeys(("deny", "block"), "block"),
    "ask": "ask",
}

Json = dict[str, Any]


class HookResponse(Struct, frozen=True):
    """`reason` explains the decision, `context` is for the model, and `message` is for the user.

    `plain` is output that is not JSON. `failure` says how the hook failed, if it did.
    """

    decision: Literal["pass", "allow", "ask", "block", "halt", "failed"]
    reason: str = ""
    context: str = ""
    plain: str = ""
    message: str = ""
    failure: str = ""
    new_input: object = None

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.reason, self.context, self.plain)))


def parse_response(ended: ErrandFinished, *, is_foreign: bool) -> HookResponse:
    stdout, _, stderr = ended.output.partition(STDERR_MARK) if is_foreign else (ended.output, "", "")
    stdout, complaint = stdout.strip(), stderr.strip() or stdout.strip()
    if ended.status != "exited":
        return HookResponse("failed", complaint, failure=_FAULTS.get(ended.status, "could not start"))
    if ended.exit_status == BLOCKING_STATUS and not (is_foreign and _MISSING_SCRIPT.fullmatch(complaint)):
        return HookResponse("block", complaint)
    if ended.exit_status:
        return HookResponse("failed", complaint, failure=f"exited with status {ended.exit_status}")
    if (answer := _json_in(stdout)) is not None:
        return _from_json(answer)
    # Stderr may share a line with the JSON, or the JSON may be truncated. A refusal or a rewrite must still count.
    if found := _REFUSAL.search(stdout):
        return HookResponse("ask" if found[1] == "ask" else "block", stdout)
    return HookResponse("pass", plain=stdout)


def is_broken(ended: ErrandFinished) -> bool:
    """Whether the hook could not do its job, unlike a linter that ran and found something."""
    return ended.status in ("timeout", "error") or ended.exit_status in NOT_RUNNABLE


def _from_json(answer: Json) -> HookResponse:
    specific = _table(answer.get("hookSpecificOutput"))
    permission = _table(specific.get("decision"))  # the answer to a PermissionRequest
    reasons = (
        specific.get("permissionDecisionReason"),
        permission.get("message"),
        answer.get("reason"),
        answer.get("stopReason"),
    )
    written = str(specific.get("permissionDecision") or permission.get("behavior") or answer.get("decision"))
    halts = answer.get("continue") is False or permission.get("interrupt") is True
    return HookResponse(
        "halt" if halts else _DECISIONS.get(written.lower(), "pass"),
        reason="\n".join(str(part) for part in reasons if part),
        context=str(specific.get("additionalContext") or ""),
        message=str(answer.get("systemMessage") or ""),
        new_input=specific.get("updatedInput") or permission.get("updatedInput") or specific.get("tool_input"),
    )


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _json_in(output: str) -> Json | None:
    """Find the JSON response among whatever went to stderr. A linter's own JSON has none of these keys."""
    keys = {"decision", "continue", "hookSpecificOutput", "systemMessage", "suppressOutput"}
    for start in islice(re.finditer(r"(?m)^[ \t]*(?=\{)", output), MAX_JSON_STARTS):
        with contextlib.suppress(ValueError, RecursionError):
            found: Json = clean_json(json.JSONDecoder().raw_decode(output, start.end())[0])
            if output == "{}" or keys & found.keys():
                return found
    return None
