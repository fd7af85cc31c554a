"""Resolves the `model` of a command or a named agent, which may be written for another agent."""

import re

from moorage.config.connections import Connections
from moorage.core.errors import MoorageError

_ALIASES = ("haiku", "sonnet", "opus", "fable")


def resolve_model_name(written: str, current: str, connections: Connections) -> str:
    """Return connection/model. Raises `MoorageError` with the reason if the session's model must do."""
    name, connection = written.strip().removesuffix("[1m]"), current.partition("/")[0]
    if name.lower() in ("", "inherit", "default") or (name.lower() in _ALIASES and name.lower() in current.lower()):
        return current
    if "/" in name:
        return connections.endpoint(name).name
    settings = connections.config.connections.get(connection)
    configured = list(settings.models) if settings else []
    if name.lower() in _ALIASES:
        variable = f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL"
        named = connections.environment.get(variable) or connections.others.variables.get(variable)
        found = (named if "claude" in current else None) or next((m for m in configured if name.lower() in m), None)
        if found is None:
            advice = f"Add a model with that word in its name to [connections.{connection}.models]."
            raise MoorageError("invalid_config", f"{connection} has no known {name} model. {advice}")
        return f"{connection}/{found}"
    if name in configured or re.split(r"\W", name)[0] in re.split(r"\W", current):  # such as claude or gpt
        return f"{connection}/{name}"
    raise MoorageError(
        "invalid_config", f"It is not known to be a model of {connection}. Write it as connection/model."
    )
