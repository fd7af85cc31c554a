"""Every feature, in the order of their tools and of their parts of the prompt."""

from moorage.features.agents import Agents
from moorage.features.automations import Automations
from moorage.features.client_tools import ClientTools
from moorage.features.engines import Engines
from moorage.features.goals import Goals
from moorage.features.hooks import Hooks
from moorage.features.imports import Imports
from moorage.features.instructions import Instructions
from moorage.features.jobs import Jobs
from moorage.features.leases import Leases
from moorage.features.links import Links
from moorage.features.mcp import Mcp
from moorage.features.memory import Memory
from moorage.features.notify import Notifier
from moorage.features.output_schemas import OutputSchemas
from moorage.features.pairing import Pairing
from moorage.features.remote_work import RemoteWork
from moorage.features.rules import KeptRules
from moorage.features.sandbox_requests import SandboxRequests
from moorage.features.secrets import Secrets
from moorage.features.skills import Skills
from moorage.features.tasks import Tasks
from moorage.features.undo import Undo
from moorage.features.worktrees import Worktrees
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.feature import Feature
from moorage.runtime.host_commands import HostCommands

FEATURES: tuple[type[Feature], ...] = (
    HostCommands,
    Leases,
    Instructions,
    Skills,
    Memory,
    Tasks,
    KeptRules,
    OutputSchemas,
    Hooks,
    Jobs,
    SandboxRequests,
    Worktrees,
    Goals,
    Automations,
    Agents,
    Mcp,
    ClientTools,
    Engines,
    RemoteWork,
    Pairing,
    Secrets,
    Links,
    Notifier,
    Imports,
    Undo,
    Checkpointing,
)
