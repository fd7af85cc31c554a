"""The hooks' events, operation and table. Each hook is parsed on its own, so that a broken one disables no other."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from moorage.config.kinds import CommandLine, Seconds, Switch
from moorage.config.table import ConfigTable
from moorage.core.values import FeatureEvent
from moorage.protocol.base import Done, EndingCommand

HOOKS: ConfigTable[dict[str, Any]] = ConfigTable("hooks", dict[str, Any], {})


class HookTable(Struct, frozen=True):
    command: CommandLine
    matcher: Annotated[str, Meta(max_length=1000, description='a pattern of tools, such as "Edit|Write"')] = ""
    only_if: Annotated[str, Meta(description='a rule, such as "Bash(git push*)"')] = ""
    timeout_seconds: Seconds = 300
    background: Switch = False
    sandbox: Switch | None = None


class HookSessionStarted(FeatureEvent, frozen=True, kw_only=True, tag="hooks.started"):
    """The `SessionStart` hooks have run, and the `SessionEnd` hooks are still to come."""


class HookSessionEnded(FeatureEvent, frozen=True, kw_only=True, tag="hooks.ended"):
    """The session was left or archived. Its `SessionEnd` hooks start in the same commit."""


class HooksFinish(EndingCommand[Done], frozen=True, kw_only=True):
    """Runs an idle session's `SessionEnd` hooks now, and waits for all its hooks that are running.

    Send it before you delete the session or its root.
    """

    operation = "hooks.finish"
    access = "drive"
