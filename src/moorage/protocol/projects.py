"""The operations on projects: finding them and their files, the user's trust in them, and their kept rules."""

from typing import Annotated, Literal

from msgspec import Meta

from moorage.core.values import Open, Value
from moorage.protocol.base import Command, Done, Id, Needs, Operation, SessionCommand

RuleSource = Open[Literal["session", "project", "configuration"]]
RuleKind = Open[Literal["allow", "ask", "deny"]]


class Project(Value, frozen=True, kw_only=True):
    folder: str
    is_repository: bool


class Projects(Value, frozen=True, kw_only=True):
    projects: tuple[Project, ...]


class ProjectList(Operation[Projects], frozen=True, kw_only=True):
    """The projects in which the caller may start work, the last used first. A worktree counts as its repository.

    Those of sessions are followed by the repositories up to two levels below the gateway's folders.
    """

    operation = "project.list"
    access = "read"


class Files(Value, frozen=True, kw_only=True):
    paths: tuple[str, ...]


class FileList(Operation[Files], frozen=True, kw_only=True):
    """Up to 50,000 files below `cwd` that git does not ignore or, outside a repository, that are not hidden."""

    operation = "file.list"
    access = "drive"
    cwd: str

    def needs(self) -> Needs:
        return Needs(cwd=self.cwd)


class ProjectInfo(Value, frozen=True, kw_only=True):
    """`allow` holds the rules from "always" answers. `path` is null if the project has no configuration."""

    folder: str
    allow: tuple[str, ...]
    path: str | None = None
    content: str = ""
    digest: str | None = None
    is_trusted: bool = False


class ProjectQuery(Operation[ProjectInfo], frozen=True, kw_only=True):
    """The project that a folder is in, with its own configuration, which may hold keys or link to any file."""

    operation = "project.query"
    access = "owner"
    cwd: str


class ProjectTrust(Command[Done], frozen=True, kw_only=True):
    """Trusts the configuration with this `digest`. With none, revokes the trust and the "always" answers."""

    operation = "project.trust"
    access = "owner"
    cwd: str
    digest: str | None = None


class KeptRule(Value, frozen=True, kw_only=True):
    """`kind` is allow, for a rule from an "always" answer, or deny or ask, for one from the project's files."""

    kind: RuleKind
    rule: str


class KeptRules(Value, frozen=True, kw_only=True):
    folder: str
    rules: tuple[KeptRule, ...]


class RuleList(Operation[KeptRules], frozen=True, kw_only=True):
    """The rules that are kept for the project that a folder is in."""

    operation = "rule.list"
    access = "owner"
    cwd: str


class RuleInForce(Value, frozen=True, kw_only=True):
    """`kind` is allow, ask or deny. `source` is session, project (a rule that `rule.list` has) or configuration."""

    kind: RuleKind
    rule: str
    source: RuleSource


class RulesInForce(Value, frozen=True, kw_only=True):
    rules: tuple[RuleInForce, ...]


class PermissionList(Operation[RulesInForce], frozen=True, kw_only=True):
    """Every rule that applies to a session's calls, those that deny first."""

    operation = "permission.list"
    access = "owner"
    session_id: Id


class PermissionDrop(SessionCommand[Done], frozen=True, kw_only=True):
    """Drops one of a session's own rules, from its next call on."""

    operation = "permission.drop"
    access = "owner"
    rule: Annotated[str, Meta(min_length=1)]


class RuleDrop(Command[Done], frozen=True, kw_only=True):
    """Drops one kept rule, from the next call on. A rule that a file of the project still has is refused."""

    operation = "rule.drop"
    access = "owner"
    cwd: str
    rule: Annotated[str, Meta(min_length=1)]
