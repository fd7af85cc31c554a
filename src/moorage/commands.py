"""What a plug-in needs to add a command. It names the command in the entry-point group `moorage.commands`."""

from moorage.frontends.common.commands import (
    Args,
    CliCommand,
    JsonArgs,
    choice,
    command,
    flag,
    option,
    positional,
    words,
)
from moorage.frontends.common.inputs import call_host

__all__ = ["Args", "CliCommand", "JsonArgs", "call_host", "choice", "command", "flag", "option", "positional", "words"]
