"""`run`: one prompt in, and one typed result out."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypedDict, TypeVar, Unpack, overload

import msgspec
from msgspec.structs import replace

from moorage import protocol as p
from moorage.client.blocking import BlockingClient
from moorage.client.launch import local_environment
from moorage.client.results import RunResult, result_of
from moorage.core.errors import MoorageError
from moorage.core.events import may_end_work

T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    client: BlockingClient
    cwd: str | os.PathLike[str]
    session_id: str
    model: str
    mode: p.Mode
    effort: p.Effort
    append_system_prompt: str
    tools: Sequence[str]
    allow: Sequence[str]
    deny: Sequence[str]
    max_steps: int
    max_cost: float
    timeout_seconds: float
    max_wait_seconds: float


_LIMITS = ("max_steps", "max_cost", "timeout_seconds", "max_wait_seconds")


@overload
def run(prompt: str, output: None = None, **options: Unpack[RunOptions]) -> RunResult[None]: ...
@overload
def run(prompt: str, output: type[T], **options: Unpack[RunOptions]) -> RunResult[T]: ...
def run(prompt: str, output: Any = None, **options: Unpack[RunOptions]) -> RunResult[Any]:
    """Runs the prompt to its end, with approvals denied. Raises `MoorageError` unless the work completes.

    With a type as `output`, the answer must fit that type's schema, and the result has it as a value of that type.
    """
    settings: dict[str, Any] = dict(options)
    if unknown := settings.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"run() has no argument {min(unknown)!r}")
    if settings.get("cwd") and settings.get("session_id"):
        raise MoorageError("invalid_request", "A session keeps its folder. Give either cwd or session_id.")
    bounds = {name: settings.pop(name, None) for name in _LIMITS}
    limits = p.Limits(unattended=True, output_schema=None if output is None else schema_of(output), **bounds)
    with contextlib.ExitStack() as stack:
        client = settings.pop("client", None) or stack.enter_context(BlockingClient())
        accepted = _start(client, prompt, limits, settings)
        try:
            result, _ = result_of(client, accepted, _until_idle(client, accepted.session_id))
        except KeyboardInterrupt:
            client.call(p.TurnStop(session_id=accepted.session_id))
            raise
    if result.outcome != "completed":
        error = result.error or p.Failure(code=result.outcome, message=f"The work is {result.outcome}.")
        raise MoorageError(error.code, f"{error.message} (session {result.session_id})")
    if output is None:
        return result
    try:
        return replace(result, output=read_as(output, result.answer))
    except (ValueError, msgspec.ValidationError) as error:
        message = f"The answer fits the schema, but not the type: {error} (session {result.session_id})"
        raise MoorageError("bad_answer", message) from error


def _start(client: BlockingClient, prompt: str, limits: p.Limits, settings: dict[str, Any]) -> p.TurnAccepted:
    cwd = str(Path(settings.pop("cwd", None) or ".").expanduser().absolute())
    settings["environment"] = local_environment()
    if session_id := settings.pop("session_id", None):
        return client.call(p.TurnStart(session_id=session_id, text=prompt, limits=limits, **settings))
    session = client.call(p.SessionCreate(cwd=cwd, **settings))
    try:
        return client.call(p.TurnStart(session_id=session.id, text=prompt, limits=limits))
    except MoorageError:
        with contextlib.suppress(MoorageError):  # an empty session would become this folder's latest
            client.call(p.SessionDelete(session_id=session.id))
        raise


def _until_idle(client: BlockingClient, session_id: str) -> p.Snapshot:
    query = p.SessionQuery(session_id=session_id)
    snapshot = client.call(query)
    with contextlib.closing(client.follow(session_id, after=snapshot.session.last_seq)) as items:
        while snapshot.session.status not in ("idle", "waiting"):
            if isinstance(item := next(items), p.InteractionOpened) or may_end_work(item):
                snapshot = client.call(query)
    return snapshot


def schema_of(kind: Any) -> dict[str, Any]:
    """Returns a type's JSON Schema. Providers enforce one only if its top is an object and its objects are closed."""
    try:
        schema: dict[str, Any] = kind.model_json_schema() if _is_pydantic(kind) else msgspec.json.schema(kind)
    except (TypeError, NameError, RuntimeError) as error:
        message = f"{kind!r} cannot be an output: {error}. Give a type that JSON can hold, such as a dataclass."
        raise MoorageError("invalid_request", message) from None
    definitions = schema.get("$defs", {})
    for part in (schema, *definitions.values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    if reference := schema.pop("$ref", None):
        schema |= definitions[reference.rpartition("/")[2]]
    return schema


def read_as(kind: Any, answer: str) -> Any:
    return kind.model_validate_json(answer) if _is_pydantic(kind) else msgspec.json.decode(answer, type=kind)


def _is_pydantic(kind: object) -> bool:
    return hasattr(kind, "model_json_schema")
