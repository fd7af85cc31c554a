"""The built-in features, in the order of their tools and of their parts of the prompt.

The entries are plain strings, so that reading this table imports no feature.
"""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    """`path` names the `Feature` as an entry point does. `snapshot` names the fields that it adds, in its `api`."""

    path: str
    snapshot: str | None = None

    @property
    def api(self) -> str | None:
        """The module with its events and operations. A part of the kernel has those in `core` and `protocol`."""
        package, found, _ = self.path.partition(".feature:")
        return f"{package}.api" if found and package.startswith("moorage.features.") else None


BUILT_INS = (
    BuiltIn("moorage.runtime.host_commands:HostCommands"),
    BuiltIn("moorage.features.leases.feature:Leases"),
    BuiltIn("moorage.features.instructions.feature:Instructions"),
    BuiltIn("moorage.features.skills.feature:Skills"),
    BuiltIn("moorage.features.memory.feature:Memory"),
    BuiltIn("moorage.features.tasks.feature:Tasks", snapshot="TaskFields"),
    BuiltIn("moorage.runtime.kept_rules:KeptRules"),
    BuiltIn("moorage.runtime.output_schemas:OutputSchemas"),
    BuiltIn("moorage.features.hooks.feature:Hooks"),
    BuiltIn("moorage.runtime.jobs.feature:Jobs"),
    BuiltIn("moorage.features.sandbox_requests:SandboxRequests"),
    BuiltIn("moorage.features.worktrees.feature:Worktrees"),
    BuiltIn("moorage.features.goals.feature:Goals", snapshot="GoalFields"),
    BuiltIn("moorage.features.automations.feature:Automations"),
    BuiltIn("moorage.runtime.agents.feature:Agents"),
    BuiltIn("moorage.features.mcp.feature:Mcp"),
    BuiltIn("moorage.features.client_tools.feature:ClientTools"),
    BuiltIn("moorage.features.engines.feature:Engines"),
    BuiltIn("moorage.runtime.remote_work:RemoteWork"),
    BuiltIn("moorage.runtime.pairing:Pairing"),
    BuiltIn("moorage.features.secrets.feature:Secrets"),
    BuiltIn("moorage.features.links.feature:Links"),
    BuiltIn("moorage.features.notify.feature:Notifier"),
    BuiltIn("moorage.features.imports.feature:Imports"),
    BuiltIn("moorage.features.undo.feature:Undo"),
    BuiltIn("moorage.runtime.checkpointing:Checkpointing"),
)
