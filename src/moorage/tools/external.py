"""The base of tools that another program provides: it makes their names legal and validates their arguments.

A call that may have been sent is never repeated. After a crash its answer is collected, or its outcome is unknown.
"""

import asyncio
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from moorage.core.permissions import Access
from moorage.core.rules import EXTERNAL_PREFIX, Subject
from moorage.core.text import clean, head_and_tail, one_line
from moorage.core.values import CallStatus, ToolSpec, Value
from moorage.providers.tool_schemas import portable_schema
from moorage.tools.arguments import parse_object
from moorage.tools.base import CallContext, Plan, Result, Tool
from moorage.workspace.errors import ToolError
from moorage.workspace.images import Picture, prepare_image
from moorage.workspace.schemas import SchemaFaultError, mismatches

MAX_NAME_CHARACTERS = 64  # the longest tool name that every model provider accepts
MAX_GROUP_CHARACTERS = 32
MAX_DESCRIPTION_CHARACTERS = 4000
MAX_IMAGES = 10
MAX_ERRORS_SHOWN = 5

_HASH_CHARACTERS = 6


class ToolDeclaration(Struct, frozen=True, kw_only=True):
    """A tool as its provider declares it. A tool of the kind "fetch" changes nothing, but uses the network."""

    name: str
    description: str
    schema: dict[str, Any]
    kind: Literal["read", "fetch", "call"]


class ExternalArguments(Struct, frozen=True):
    values: dict[str, Any]


def group_names(names: Iterable[str]) -> dict[str, str]:
    """Give each group a legal name with no double underscore, so that a tool's full name splits in only one way."""
    plain = {name: re.sub(r"_+", "_", _legal_name(name)).strip("_") for name in names}
    return _aliases(plain, MAX_GROUP_CHARACTERS)


def tool_names(group: str, names: Iterable[str]) -> dict[str, str]:
    prefix = f"{EXTERNAL_PREFIX}{group}__"
    aliases = _aliases({name: _legal_name(name) for name in names}, MAX_NAME_CHARACTERS - len(prefix))
    return {name: prefix + alias for name, alias in aliases.items()}


def _legal_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _aliases(plain: dict[str, str], room: int) -> dict[str, str]:
    """Add a hash to each name that is too long or that rules could confuse with another, whatever their order."""
    wanted = Counter(alias.lower() for alias in plain.values())
    owned = Counter(alias.lower() for name, alias in plain.items() if name == alias)

    def unique(name: str, alias: str) -> str:
        if 0 < len(alias) <= room and (owned if name == alias else wanted)[alias.lower()] == 1:
            return alias
        mark = hashlib.sha256(clean(name).encode()).hexdigest()[:_HASH_CHARACTERS]
        return f"{alias[: room - len(mark) - 1].rstrip('_')}_{mark}".lstrip("_")

    return {name: unique(name, alias) for name, alias in plain.items()}


class ExternalIntent(Value, frozen=True):
    """Records which relay, if any, ran the tool's server when the call was dispatched."""

    relay_id: str | None = None


class ExternalTool(Tool[ExternalArguments, ExternalIntent]):
    """`maker` is the name of the server or group as the user knows it. A subclass implements `perform`."""

    beyond: str | None = None  # why a call that may change things leaves the session's bounds
    is_lost_with_host = True
    instructions = ""  # the provider's instructions for all of its tools

    def __init__(self, name: str, maker: str, declared: ToolDeclaration) -> None:
        self.name, self.maker, self.declared = name, maker, declared
        self.description = head_and_tail(declared.description.strip(), MAX_DESCRIPTION_CHARACTERS) or declared.name
        parameters, self._defaults = portable_schema(declared.schema), _required_defaults(declared.schema)
        if self._defaults:
            parameters["required"] = [key for key in parameters.get("required", ()) if key not in self._defaults]
        self._spec = ToolSpec(name=name, description=self.description, parameters=parameters)

    async def perform(self, arguments: dict[str, Any], call: CallContext) -> Result:
        """Make the call. Raise `ToolError` only if it is known to have failed."""
        raise NotImplementedError

    async def destination(self, call: CallContext) -> ExternalIntent:
        return ExternalIntent()

    async def resume(self, arguments: dict[str, Any], intent: ExternalIntent, call: CallContext) -> Result:
        """Get the result of a call that an earlier host dispatched."""
        return unknown_outcome("the host stopped during the call")

    def spec(self) -> ToolSpec:
        return self._spec

    def parse(self, text: str) -> tuple[ExternalArguments, list[str]]:
        """Parse the arguments. Drop optional nulls, which many models send for arguments that they mean to omit."""
        fields, required = self._spec.parameters["properties"], self._spec.parameters.get("required", ())

        def is_meant(name: str, value: object) -> bool:
            return value is not None or name in required or fields.get(name, {}).get("type", "null") == "null"

        given = {name: value for name, value in parse_object(text).items() if is_meant(name, value)}
        defaults = {name: value for name, value in self._defaults.items() if name not in given}
        return ExternalArguments(given | defaults), []

    async def prepare(self, arguments: ExternalArguments, call: CallContext) -> Plan[ExternalIntent]:
        if problems := await asyncio.to_thread(_schema_errors, self.declared.schema, arguments.values):
            raise ToolError(f"its arguments are wrong, so it was not run: {'; '.join(problems)}")
        kind, encoded = self.declared.kind, msgspec.json.encode(arguments.values)
        # A deny rule may use the provider's original names, or their legal forms.
        written = f"{EXTERNAL_PREFIX}{self.maker}__{self.declared.name}"
        access = Access(
            kind,
            beyond=self.beyond if kind == "call" else None,
            touches=(Subject(EXTERNAL_PREFIX, written), Subject(EXTERNAL_PREFIX, _legal_name(written))),
            needs=(Subject(EXTERNAL_PREFIX, self.name),),
        )
        title = one_line(" ".join(f"{name}={_shown(value)}" for name, value in arguments.values.items()), 200)
        detail = msgspec.json.format(encoded).decode() if arguments.values else ""
        intent = await self.destination(call)
        return Plan(title=title or "with no arguments", intent=intent, access=access, detail=detail)

    async def run(self, arguments: ExternalArguments, intent: ExternalIntent, call: CallContext) -> Result:
        if call.is_resumed:
            return await self.resume(arguments.values, intent, call)
        return await self.perform(arguments.values, call)

    async def stop(self, intent: ExternalIntent, call: CallContext) -> Result:
        return Result("Stopped before it answered. It may have taken effect.", "cancelled")


def unknown_outcome(cause: str) -> Result:
    text = f"The outcome is unknown: {cause.rstrip('.')}. It may have taken effect, so check before you repeat it."
    return Result(text, "unknown")


def result_from(parts: Sequence[str | bytes], status: CallStatus = "ok") -> Result:
    """Build a result from texts and images. It blocks."""
    texts: list[str] = []
    pictures: list[Picture] = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
        elif len(pictures) >= MAX_IMAGES:
            texts.append(f"[An image was left out: a result may have {MAX_IMAGES}.]")
        else:
            try:
                pictures.append(prepare_image(part))
                texts.append(f"[{pictures[-1].description}]")
            except ToolError as error:
                texts.append(f"[An image was left out: {error}.]")
    return Result("\n".join(texts), status, tuple(pictures))


def _required_defaults(schema: dict[str, Any]) -> dict[str, Any]:
    """Some schema generators list an argument as required though it has a default."""
    fields, required = schema.get("properties"), schema.get("required")
    if not (isinstance(fields, dict) and isinstance(required, list)):
        return {}
    declared = {name: field for name, field in fields.items() if name in required and isinstance(field, dict)}
    return {name: field["default"] for name, field in declared.items() if "default" in field}


def _shown(value: object) -> str:
    return msgspec.json.encode(value[:200] if isinstance(value, str) else value).decode()


def _schema_errors(schema: dict[str, Any], arguments: dict[str, Any]) -> list[str]:
    """Validate against the provider's schema. If the schema itself is broken, leave the check to the provider."""
    try:
        causes = [cause for mismatch in mismatches(schema, arguments) for cause in mismatch.causes]
    except SchemaFaultError:
        return []
    problems = (f"{path}: {one_line(message, 300)}".removeprefix("$: ") for path, message in causes)
    return [fault.removeprefix("$.") for fault in dict.fromkeys(problems)][:MAX_ERRORS_SHOWN]
