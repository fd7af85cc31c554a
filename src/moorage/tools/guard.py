"""The permissions that a session's tool calls are checked against."""

from collections.abc import Collection
from pathlib import Path

from msgspec import Struct

from moorage.config.schema import SandboxSettings
from moorage.core.permissions import Access, Decision, decide
from moorage.core.rules import Rules, Subject
from moorage.core.values import Mode
from moorage.workspace.sandbox.bubblewrap import Bubblewrap
from moorage.workspace.sandbox.packages import SettingsFile
from moorage.workspace.sandbox.seatbelt import Seatbelt
from moorage.workspace.scope import Scope

Backend = Bubblewrap | Seatbelt


class Guard(Struct, frozen=True, kw_only=True):
    """A session's current mode, rules, folders and sandbox. If there is no sandbox `backend`, `no_sandbox` says why."""

    mode: Mode
    rules: Rules
    scope: Scope
    settings: SandboxSettings
    backend: Backend | None
    no_sandbox: str
    key_variables: Collection[str]
    package_settings: tuple[SettingsFile, ...] = ()

    def judge(self, access: Access) -> Decision:
        return decide(self.mode, access, self.rules)

    def path_access(self, written: str, path: Path, *, writing: bool) -> Access:
        """Return the access to a file. Rules apply both to the name as written and to its real path."""
        names = {str(path), str(self.scope.absolute(written))}
        families = ("Read", "Edit") if writing else ("Read",)
        needed = Subject("Edit" if writing else "Read", str(path))
        is_guarded = writing and any(map(path.is_relative_to, self.scope.guarded))  # a wider rule does not open it
        return Access(
            "edit" if writing else "read",
            beyond=self.scope.beyond(path, writing=writing),
            barred=self.scope.barred(path, writing=writing),
            touches=tuple(Subject(family, name) for family in families for name in names),
            needs=() if is_guarded and needed.as_rule() not in self.rules.allow else (needed,),
            proposed=(needed.as_rule(),) if is_guarded else (),
        )
