"""A session's settings, as the pickers that an editor shows: mode, model and effort."""

import contextlib
from typing import get_args

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.acp.rpc import INVALID_PARAMS, RpcError
from moorage.client import MoorageError
from moorage.frontends.acp.shared_queries import SharedQueries
from moorage.view.commands import MODE_MEANINGS

EFFORTS: tuple[p.Effort, ...] = get_args(p.Effort)


def modes(settings: p.Settings) -> m.Modes:
    offered = tuple(m.Mode(id=mode, name=mode.capitalize(), description=about) for mode, about in MODE_MEANINGS.items())
    return m.Modes(current_mode_id=settings.mode, available_modes=offered)


def change(session_id: str, option: str, value: str) -> p.SessionConfigure:
    if option == "model" and value:
        return p.SessionConfigure(session_id=session_id, model=value)
    if option == "mode" and value in MODE_MEANINGS:
        return p.SessionConfigure(session_id=session_id, mode=value)
    if option == "effort" and value in EFFORTS:
        return p.SessionConfigure(session_id=session_id, effort=value)
    takes = {"mode": ", ".join(MODE_MEANINGS), "effort": ", ".join(EFFORTS), "model": "CONNECTION/MODEL"}
    if option not in takes:
        raise RpcError(INVALID_PARAMS, f"There is no option {option[:60]!r}. The options are {', '.join(takes)}.")
    raise RpcError(INVALID_PARAMS, f"The {option} cannot be {value[:60]!r}. It takes {takes[option]}.")


class ModelChoices:
    """The configured models are known at once. Those that the providers list come later, since that can be slow."""

    def __init__(self, queries: SharedQueries) -> None:
        self._queries = queries
        self._configured: set[str] = set()
        self._served: set[str] = set()
        self._effort = "default"

    async def read_configuration(self) -> None:
        with contextlib.suppress(MoorageError):
            values = (await self._queries.ask(p.ConfigQuery())).values
            named = (f"{name}/{model}" for name, table in values["connections"].items() for model in table["models"])
            self._configured = {*filter(None, (values["model"], values["fallback_model"])), *named}
            self._effort = values["effort"] or "default"

    async def ask_providers(self, environment: dict[str, str]) -> None:
        with contextlib.suppress(MoorageError):
            listed = await self._queries.ask(p.ModelList(environment=environment))
            self._served = {model.id for model in listed.models}

    def options(self, settings: p.Settings) -> tuple[u.ConfigOption, ...]:
        offered = [
            u.ConfigChoice(value=mode, name=mode.capitalize(), description=about)
            for mode, about in MODE_MEANINGS.items()
        ]
        mode = _select("mode", "mode", settings.mode, offered)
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
