"""A session's settings, as the pickers that an editor shows: mode, model and effort."""

import contextlib
from typing import get_args

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.acp.rpc import INVALID_PARAMS, RpcError
from moorage.client import MoorageError
from moorage.frontends.acp.lookups import Lookups

MODES: dict[p.Mode, tuple[str, str]] = {
    "read-only": ("Read-only", "Reads and plans, and changes nothing"),
    "ask": ("Ask", "Asks before each edit, and each command that may change things"),
    "auto-edit": ("Auto-edit", "Edits the workspace, and asks before a command that may change things"),
    "auto": ("Auto", "Edits and runs commands in the sandbox, and asks before leaving it"),
    "full": ("Full", "Asks for nothing, and has no sandbox"),
}
EFFORTS: tuple[p.Effort, ...] = get_args(p.Effort)


def settings_of(snapshot: p.Snapshot) -> p.Settings:
    return snapshot.settings or p.Settings(model=snapshot.session.model, mode=snapshot.session.mode)


def modes(settings: p.Settings) -> m.Modes:
    offered = tuple(m.Mode(id=mode, name=name, description=about) for mode, (name, about) in MODES.items())
    return m.Modes(current_mode_id=settings.mode, available_modes=offered)


def change(session_id: str, option: str, value: str) -> p.SessionConfigure:
    if option == "model" and value:
        return p.SessionConfigure(session_id=session_id, model=value)
    if option == "mode" and value in MODES:
        return p.SessionConfigure(session_id=session_id, mode=value)
    if option == "effort" and value in EFFORTS:
        return p.SessionConfigure(session_id=session_id, effort=value)
    takes = {"mode": ", ".join(MODES), "effort": ", ".join(EFFORTS), "model": "CONNECTION/MODEL"}
    if option not in takes:
        raise RpcError(INVALID_PARAMS, f"There is no option {option[:60]!r}. The options are {', '.join(takes)}.")
    raise RpcError(INVALID_PARAMS, f"The {option} cannot be {value[:60]!r}. It takes {takes[option]}.")


class Choices:
    """The configured models are known at once. Those that the providers list come later, since that can be slow."""

    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        self._configured: set[str] = set()
        self._served: set[str] = set()
        self._effort = "default"

    async def read_configuration(self) -> None:
        with contextlib.suppress(MoorageError):
            values = (await self._lookups.ask(p.ConfigQuery())).values
            named = (f"{name}/{model}" for name, table in values["connections"].items() for model in table["models"])
            self._configured = {*filter(None, (values["model"], values["fallback_model"])), *named}
            self._effort = values["effort"] or "default"

    async def ask_providers(self, environment: dict[str, str]) -> None:
        with contextlib.suppress(MoorageError):
            listed = await self._lookups.ask(p.ModelList(environment=environment))
            self._served = {model.id for model in listed.models}

    def options(self, settings: p.Settings) -> tuple[u.ConfigOption, ...]:
        ladder = [u.ConfigChoice(value=mode, name=name, description=about) for mode, (name, about) in MODES.items()]
        mode = _select("mode", "mode", settings.mode, ladder)
        if settings.engine:  # its models are its own
            return (mode,)
        models = sorted({settings.model, *self._configured, *self._served})
        efforts = [u.ConfigChoice(value=effort, name=effort.title()) for effort in EFFORTS]
        return (
            mode,
            _select("model", "model", settings.model, [u.ConfigChoice(value=model, name=model) for model in models]),
            _select("effort", "thought_level", settings.effort or self._effort, efforts),
        )


def _select(key: str, category: str, current: str, choices: list[u.ConfigChoice]) -> u.ConfigOption:
    return u.ConfigOption(
        id=key, name=key.title(), type="select", category=category, current_value=current, options=tuple(choices)
    )
