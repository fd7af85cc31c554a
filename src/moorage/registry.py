"""The built-in features, in the order of their tools and of their parts of the prompt.

The entries are plain strings, so that reading this table imports no feature.
"""

from typing import NamedTuple


class BuiltIn(NamedTuple):
    """`path` names the `Feature` as an entry point does. `snapshot` names the fields that it adds, in its `api`.

    Its `cli` module has the `commands`, which the help lists under `section`, and `run_args`, its flags for `run`.
    """

    path: str
    snapshot: str | None = None
    commands: tuple[str, ...] = ()
    section: str = "set up"
    run_args: str | None = None
    has_api: bool = True  # a feature with no events or operations has no `api` module, so clients import nothing of it

    @property
    def cli(self) -> str:
        return f"{self.path.partition('.feature:')[0]}.cli"

    @property
    def api(self) -> str | None:
        """The module with its events and operations. A part of the kernel has those in `core` and `protocol`."""
        package, found, _ = self.path.partition(".feature:")
        return f"{package}.api" if found and self.has_api and package.startswith("moorage.features.") else None


BUILT_INS = (
    BuiltIn("moorage.runtime.host_commands:HostCommands"),
    BuiltIn("moorage.features.leases.feature:Leases"),
    BuiltIn("moorage.features.other_agents.feature:OtherAgents"),
    BuiltIn("moorage.features.instructions.feature:Instructions"),
    BuiltIn("moorage.features.skills.feature:SkillFeature", commands=("skills",)),
    BuiltIn("moorage.features.memory.feature:Memory", commands=("memory",)),
    BuiltIn("moorage.features.tasks.feature:Tasks", snapshot="TaskFields"),
    BuiltIn("moorage.runtime.projects:ProjectRules"),
    BuiltIn("moorage.runtime.session_facts:LateGitStatus"),
    BuiltIn("moorage.runtime.output_schemas:OutputSchemas"),
    BuiltIn("moorage.features.hooks.feature:Hooks"),
    BuiltIn("moorage.features.diagnostics.feature:Diagnostics", has_api=False),
    BuiltIn("moorage.runtime.jobs.feature:Jobs"),
    BuiltIn("moorage.runtime.sandbox_requests:SandboxRequests"),
    BuiltIn(
        "moorage.features.worktrees.feature:Worktrees",
        commands=("worktrees",),
        section="long-running work",
        run_args="WorktreeRunArgs",
    ),
    BuiltIn(
        "moorage.features.goals.feature:Goals",
        snapshot="GoalFields",
        commands=("goal",),
        section="long-running work",
        run_args="GoalRunArgs",
    ),
    BuiltIn(
        "moorage.features.automations.feature:AutomationFeature", commands=("automations",), section="long-running work"
    ),
    BuiltIn("moorage.runtime.agents.feature:Agents"),
    BuiltIn("moorage.features.mcp.feature:Mcp", commands=("mcp",)),
    BuiltIn("moorage.features.client_tools.feature:ClientTools"),
    BuiltIn("moorage.features.engines.feature:Engines"),
    BuiltIn("moorage.runtime.remote_work:RemoteWork"),
    BuiltIn("moorage.runtime.pairing:Pairing"),
    BuiltIn("moorage.features.secrets.feature:Secrets"),
    BuiltIn(
        "moorage.features.links.feature:Links",
        commands=("links",),
        section="editors and other machines",
        run_args="LinkRunArgs",
    ),
    BuiltIn("moorage.features.clouds.feature:Clouds", has_api=False),
    BuiltIn("moorage.features.telemetry.feature:Telemetry", has_api=False),
    BuiltIn("moorage.features.web_search.feature:WebSearches", has_api=False),
    BuiltIn("moorage.features.notify.feature:Notifier"),
    BuiltIn("moorage.features.titles.feature:Titles"),
    BuiltIn("moorage.features.side_questions.feature:SideQuestions"),
    BuiltIn("moorage.features.imports.feature:Imports", commands=("sessions import",)),
    BuiltIn(
        "moorage.features.undo.feature:Undo", commands=("undo", "redo", "rewind", "trash"), section="review and undo"
    ),
    BuiltIn("moorage.features.review.feature:Review", commands=("review", "revert"), section="review and undo"),
    BuiltIn("moorage.features.landing.feature:Landing", commands=("commit", "pr", "checks"), section="review and undo"),
    BuiltIn("moorage.runtime.checkpointing:Checkpointing"),
    BuiltIn("moorage.runtime.caching:Caching"),
)
