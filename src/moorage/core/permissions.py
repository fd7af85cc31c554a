"""Whether a call may run in a mode. A tool says what access it needs; only this module decides."""

from typing import Literal

from msgspec import Struct

from moorage.core.values import Mode


class Access(Struct, frozen=True):
    """`outside` names a path beyond what the session may use freely, if the call touches one."""

    kind: Literal["read", "edit", "command"]
    outside: str | None = None


class Verdict(Struct, frozen=True):
    action: Literal["allow", "ask", "refuse"]
    reason: str = ""


def decide(mode: Mode, access: Access) -> Verdict:
    if mode == "full":
        return Verdict("allow")
    if mode == "read-only" and access.kind == "edit":
        return Verdict("refuse", "The session is in read-only mode, so files cannot be changed.")
    if mode == "read-only" and access.kind == "command":
        return Verdict("refuse", "The session is in read-only mode, and this command is not provably read-only.")
    if access.outside:
        return Verdict("ask", access.outside)
    if access.kind == "read" or (access.kind == "edit" and mode != "ask"):
        return Verdict("allow")
    if access.kind == "edit":
        return Verdict("ask", "In ask mode, every edit needs approval.")
    if mode == "auto":
        return Verdict("ask", "There is no sandbox to run it in, so a command that may change things needs approval.")
    return Verdict("ask", f"In {mode} mode, a command that may change things needs approval.")
