"""Decides whether a call may run. A tool only declares the access that it needs."""

from typing import Literal

from msgspec import Struct

from moorage.core.rules import Rules, Subject
from moorage.core.values import Mode


class Access(Struct, frozen=True):
    """The access that a call needs. The kind "call" is a call to another program's tool, which may change anything.

    `beyond` says how the call leaves the session's bounds, `barred` why only full mode may run it, and `unsandboxed`
    why a command has no sandbox. A deny rule on any of `touches` refuses the call. Allow rules on all of `needs` let it
    run without approval.
    """

    kind: Literal["read", "edit", "command", "fetch", "call"]
    beyond: str | None = None
    barred: str | None = None
    unsandboxed: str | None = None
    touches: tuple[Subject, ...] = ()
    needs: tuple[Subject, ...] = ()
    proposed: tuple[str, ...] = ()  # the rules that a lasting approval saves, if not the exact ones for `needs`

    @property
    def is_confined(self) -> bool:
        return not (self.beyond or self.unsandboxed or self.kind == "fetch")


class Decision(Struct, frozen=True):
    action: Literal["allow", "ask", "refuse"]
    reason: str = ""
    is_each_time: bool = False  # an ask rule matched, so no lasting approval is offered
    is_fixed: bool = False  # files could be lost for good, so nothing may answer in the user's place


def loses_rights(old: Mode, new: Mode) -> bool:
    """Whether a process may do less in the new mode. The three middle modes give it the same sandbox."""
    return old != new and (old == "full" or new == "read-only")


def decide(mode: Mode, access: Access, rules: Rules) -> Decision:
    if rule := rules.denying([*access.touches, *access.needs]):
        return Decision("refuse", f"The rule {rule} denies it.")
    decision = _by_mode(mode, access, rules)
    if decision.action != "refuse" and (rule := rules.asking([*access.touches, *access.needs])):
        return Decision("ask", f"The rule {rule} asks each time. {decision.reason}".rstrip(), is_each_time=True)
    return decision


def _by_mode(mode: Mode, access: Access, rules: Rules) -> Decision:
    if mode == "full":
        return Decision("allow")
    if access.barred:
        return Decision("refuse", access.barred)
    if mode == "read-only" and access.kind == "edit":
        return Decision("refuse", "The session is in read-only mode, so files cannot be changed.")
    if mode == "read-only" and access.kind == "call":
        return Decision("refuse", "The session is in read-only mode, and this tool may change things.")
    if mode == "read-only" and access.kind == "command" and (access.beyond or access.unsandboxed):
        no_sandbox = f"only provably read-only commands run. {access.unsandboxed}"
        cause = "it cannot leave the sandbox" if access.beyond else no_sandbox
        return Decision("refuse", f"The session is in read-only mode, so {cause.rstrip('.')}.")
    reason = _reason_to_ask(mode, access)
    if reason is None or (access.needs and all(map(rules.allows, access.needs))):
        return Decision("allow")
    return Decision("ask", reason)


def _reason_to_ask(mode: Mode, access: Access) -> str | None:
    if access.beyond:
        return access.beyond
    match access.kind:
        case "read":
            return None
        case "fetch":
            return "It reaches the network."
        case "edit":
            return "In ask mode, every edit needs approval." if mode == "ask" else None
        case "command" if access.unsandboxed:
            return f"It would run with no sandbox. {access.unsandboxed}"
        case "command" | "call":
            asks = mode in ("ask", "auto-edit")
            return f"In {mode} mode, a {access.kind} that may change things needs approval." if asks else None
