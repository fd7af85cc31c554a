"""Expands what a user's prompt names of a server: `/mcp__server__prompt` at its start, and `@server:uri` anywhere."""

import contextlib
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from moorage.core import events as ev
from moorage.core.attachments import split_files
from moorage.core.rules import EXTERNAL_PREFIX, Subject
from moorage.core.text import did_you_mean, head_and_tail, mask
from moorage.features.mcp.api import McpPromptInfo
from moorage.features.mcp.definitions import ServerLaunch, slash_name
from moorage.features.mcp.pool import ServerPool
from moorage.plugin import ToolError
from moorage.runtime.session import Session
from moorage.runtime.warnings import warn

MAX_RESOURCES = 10  # in one prompt
MAX_CHARACTERS = 60_000  # of one prompt or resource

_PROMPT = re.compile(rf"\s*/{EXTERNAL_PREFIX}([\w-]+?)__([\w.-]+)(?:\s+|$)")
_RESOURCE = re.compile(r"(?<![^\s(])@([\w-]+):([A-Za-z][\w+.-]*:\S+)")


@dataclass(frozen=True)
class Mentions:
    """`launches` are the session's servers, by their groups' names."""

    session: Session
    pool: ServerPool
    launches: Mapping[str, ServerLaunch]

    async def expand(self, message: ev.UserMessage) -> str:
        """Return the text for the model. Both it and the user are told of whatever cannot be had."""
        parts, typed = [], split_files(message.text)[0]  # an attached file mentions nothing
        if found := _PROMPT.match(typed):
            try:
                parts.append(await self._prompt(found[1], found[0].strip()[1:], typed[found.end() :].strip()))
            except ToolError as problem:
                parts.append(await self._report(message, f"{found[0].strip()} was sent as plain text", problem))
        mentioned = ((group, uri.rstrip(".,;!?)")) for group, uri in _RESOURCE.findall(typed))
        for number, (group, uri) in enumerate(
            islice(dict.fromkeys(m for m in mentioned if m[0] in self.launches), 100)
        ):
            try:
                if number >= MAX_RESOURCES:
                    raise ToolError(f"a prompt may mention {MAX_RESOURCES} resources")
                parts.append(await self._resource(group, uri))
            except ToolError as problem:
                parts.append(await self._report(message, f"@{group}:{uri[:200]} is not attached", problem))
        return mask("\n\n".join(parts), await self.session.secrets())

    async def _prompt(self, group: str, name: str, typed: str) -> str:
        launch = await self._allowed(group, name)
        async with self.pool.use(launch, self.session.state.id) as server:
            prompts = {slash_name(group, prompt.name): prompt for prompt in await server.connection.prompts()}
            if name not in prompts:
                hint = did_you_mean(name, list(prompts), "")
                raise ToolError(f"{group} has no such prompt. {hint}".strip())
            text = await server.connection.prompt(prompts[name].name, _arguments(prompts[name], typed))
        return f"The user invoked /{name}. Follow it now.\n<prompt>\n{head_and_tail(text, MAX_CHARACTERS)}\n</prompt>"

    async def _resource(self, group: str, uri: str) -> str:
        launch = await self._allowed(group, f"{EXTERNAL_PREFIX}{group}__read_resource")
        async with self.pool.use(launch, self.session.state.id) as server:
            result = await server.connection.read(uri)
        images = f"\n[To see its images, load {group} and call read_resource.]" if result.pictures else ""
        text = head_and_tail(result.text, MAX_CHARACTERS) + images
        return f'The user mentioned this.\n<resource server="{group}" uri="{uri}">\n{text}\n</resource>'

    async def _allowed(self, group: str, name: str) -> ServerLaunch:
        """The user asked for it, so it needs no approval. A deny rule still holds."""
        if group not in self.launches:
            raise ToolError(f"there is no MCP server {group}. See `moorage mcp list`")
        if rule := (await self.session.guard()).rules.denying([Subject(EXTERNAL_PREFIX, name)]):
            raise ToolError(f"the rule {rule} denies it")
        return self.launches[group]

    async def _report(self, message: ev.UserMessage, what: str, problem: ToolError) -> str:
        text = f"{what}: {str(problem).rstrip('.?')}{'?' if str(problem).endswith('?') else '.'}"
        await warn(self.session, {f"mcp {message.message_id} {what}": text})
        return f"[{text}]"


def _arguments(prompt: McpPromptInfo, typed: str) -> dict[str, str]:
    """`name=value` sets an argument by its name. Other words fill the rest in order, and the last takes all left."""
    words = typed.split()
    with contextlib.suppress(ValueError):
        words = shlex.split(typed)
    named = {
        key: value
        for key, has_value, value in (w.partition("=") for w in words)
        if has_value and key in prompt.arguments
    }
    rest = [word for word in words if "=" not in word or word.partition("=")[0] not in named]
    free = [name for name in prompt.arguments if name not in named]
    if len(rest) > len(free) > 0:
        rest[len(free) - 1 :] = [" ".join(rest[len(free) - 1 :])]
    given = named | dict(zip(free, rest, strict=False))
    if missing := [name for name in prompt.required if name not in given]:
        raise ToolError(f"it needs {', '.join(missing)}")
    return given
