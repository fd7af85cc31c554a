"""Runs the commands that are embedded in a skill, and attaches the files that it mentions.

A skill needs no trust. So a command runs only if the agent could run it just now without an approval, and in the same
sandbox. Any other is left for the model, whose call then asks as usual. Each runs once, even across a crash.
"""

import asyncio
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.text import clean, head_and_tail, one_line
from moorage.features.skills.grants import with_rules
from moorage.features.skills.inventory import Skill
from moorage.features.skills.rendering import EMBEDDED_COMMAND, SkillPlaceholders, wrapped
from moorage.plugin import ToolError
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.session import Session
from moorage.runtime.sources import Sources
from moorage.runtime.warnings import warn
from moorage.store.packing import digest
from moorage.tools.command_access import access_of
from moorage.tools.guard import Guard
from moorage.workspace.effects import effects_of

MAX_COMMANDS = 20
COMMAND_SECONDS = 120
MAX_MENTIONS = 100
MAX_ATTACHED_CHARACTERS = 100_000  # of all files together

_MENTION = re.compile(r"(?<![^\s(*])@(?:\{([^{}\n]+)}|([^\s@`]+))")


@dataclass(frozen=True)
class Expansion:
    """`key` names the occasion. `rules` are those of the skill's `allowed-tools` that hold."""

    session: Session
    skill: Skill
    key: str
    rules: Sequence[str]

    async def render(self, arguments: str | None) -> str:
        """Commands are found before the arguments are filled in, so that an argument never becomes one."""
        sources, body = await Sources.of(self.session), self.skill.body
        known = {"CLAUDE_PROJECT_DIR": sources.levels[0], "CLAUDE_SESSION_ID": self.session.state.id}
        placeholders, texts, outputs, end = SkillPlaceholders(self.skill, arguments, known), [], [], 0
        for number, found in enumerate(EMBEDDED_COMMAND.finditer(body)):
            texts.append(placeholders.fill(body[end : found.start()]))
            command = placeholders.fill(
                found["inline"] or found["block"] or found["braced"], quote=bool(found["braced"])
            )
            outputs.append(await self._output_of(command.strip(), number))
            end = found.end()
        texts.append(placeholders.fill(body[end:]))
        filled = "".join(text + output for text, output in zip(texts, [*outputs, ""], strict=True))
        attached = await asyncio.to_thread(self._attachments, "\n".join(texts), sources)
        return await asyncio.to_thread(wrapped, self.skill, [filled, *attached])

    async def _output_of(self, command: str, number: int) -> str:
        session, errand_id = self.session, f"prompt-{digest(f'{self.key} {number}'.encode())[:20]}"
        if ended := session.state.command_results.get(errand_id):
            return _shown(command, ended)
        guard = with_rules(await session.guard(), self.rules)
        if reason := await self._reason_not_to_run(command, number, errand_id, guard):
            text = f"/{self.skill.name} did not run `{one_line(command, 80)}`, and left it to the model. {reason}"
            await warn(session, {errand_id: text})
            return f"[`{command}` has not been run. {reason} Run it yourself if you may.]"
        started = ErrandStarted(
            errand_id=errand_id,
            kind="prompt",
            command=command,
            keeper_epoch=await session.services.keeper.epoch(),
            timeout_seconds=COMMAND_SECONDS,
            is_sandboxed=guard.backend is not None,
            variables=self.skill.variables,
        )
        return _shown(command, await session.services.feature(HostCommands).run(session, started))

    async def _reason_not_to_run(self, command: str, number: int, errand_id: str, guard: Guard) -> str | None:
        tools = self.session.state.settings.tools
        if number >= MAX_COMMANDS:
            return f"Only the first {MAX_COMMANDS} are run."
        if (tools is not None and "Bash" not in tools) or "\0" in command:
            return "The session cannot run it."
        try:
            access = await asyncio.to_thread(access_of, command, (), "", guard)
            effects = await asyncio.to_thread(effects_of, command, guard.scope, guard.scope.cwd)
        except ToolError as problem:
            return f"It cannot be checked: {problem}."
        if (decision := guard.judge(access)).action != "allow":
            return decision.reason
        if effects.destroys and guard.mode != "full":
            return "It deletes or replaces files."
        if refusal := await self.session.before_command(errand_id, command):
            return refusal
        if access.kind != "read" and guard.mode != "read-only":  # so that undo covers what it changes
            await self.session.services.feature(Checkpointing).begin_turn(self.session)
        return None

    def _attachments(self, text: str, sources: Sources) -> list[str]:
        """Only a word that names a file is a mention, so `@param` and `@scope/package` stay prose."""
        blocks, room = {}, MAX_ATTACHED_CHARACTERS
        for braced, word in islice(dict.fromkeys(_MENTION.findall(text)), MAX_MENTIONS):
            written = braced or word.rstrip(".,;:!?)*\"'")
            named = sources.home + written[1:] if written.startswith("~/") else written
            bases = filter(None, (sources.cwd, sources.levels[0], self.skill.folder))
            paths = (os.path.normpath(os.path.join(base, named)) for base in bases)  # noqa: PTH118
            if (path := next(filter(os.path.isfile, paths), None)) is None or path in blocks:
                continue
            is_in_its_folder = any(path.startswith(f"{own}/") for own in self.skill.own_folders)
            is_users = not self.skill.needs_trust and (is_in_its_folder or f"@{written}" in self.skill.body)
            try:
                if room <= 0:
                    raise ToolError("the files before it took all the room")
                content = head_and_tail(
                    sources.read(path, is_users=is_users and not path.startswith(sources.levels[0] + "/")), room
                )
            except ToolError as problem:
                blocks[path] = f"[{clean(written)} is not attached: {problem}.]"
                continue
            room -= len(content)
            blocks[path] = f'<file path="{sources.show(path)}">\n{content.rstrip()}\n</file>'
        return list(blocks.values())


def _shown(command: str, ended: ErrandFinished) -> str:
    if ended.status == "exited" and not ended.exit_status:
        return ended.output.rstrip("\n")
    how = f"exited with status {ended.exit_status}" if ended.status == "exited" else f"ended as {ended.status}"
    return f"{ended.output}[`{one_line(command, 80)}` {how}.]"
