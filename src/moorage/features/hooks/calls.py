"""The hooks around a tool call. They run one after another."""

import asyncio
from dataclasses import dataclass
from typing import Any

import msgspec

from moorage.config.other_agents import home_folder
from moorage.core import events as ev
from moorage.core.calls import translate
from moorage.core.permissions import Decision
from moorage.core.rules import Subject
from moorage.core.text import MASK
from moorage.core.values import ToolCall
from moorage.features.hooks import inputs
from moorage.features.hooks.definitions import AFTER, BEFORE, FAILURE, PERMISSION, Hook, once_each
from moorage.features.hooks.inputs import ToolUse
from moorage.features.hooks.responses import HookResponse, parse_response
from moorage.features.hooks.runner import HookRunner, named, run_id
from moorage.plugin import CallContext, Plan, Result
from moorage.runtime.host_commands import has_started
from moorage.runtime.warnings import warn
from moorage.tools.file_changes import follow_up_prefix


async def command_refusal(runner: HookRunner, key: str, command: str) -> str | None:
    """Show a command that is part of a prompt to the `PreToolUse` hooks, as a call of Bash."""
    use = ToolUse("Bash", {"command": command})
    for hook in await _matching(runner, BEFORE, use):
        if (await runner.placement(hook)).needs_approval:
            return f"{named(hook.command)} must see it first."
        response = await runner.run(hook, run_id(hook, key), inputs.call_input(hook, use, key))
        if response and (_stops(hook, response) or response.decision == "ask" or response.new_input):
            return f"{named(hook.command)} did not let it pass as it is."
    return None


async def engine_call_decision(runner: HookRunner, call: ToolCall) -> Decision | None:
    """Show an engine's call to the `PreToolUse` hooks. Its arguments cannot be changed, so a wish for that asks."""
    use, decision = ToolUse(call.name, inputs.arguments_of(call, runner.session.state.cwd)), None
    for hook in await _matching(runner, BEFORE, use):
        if (await runner.placement(hook)).needs_approval:
            decision = Decision("ask", f"{named(hook.command)} cannot check it, since there is no sandbox.")
            continue
        response = await runner.run(hook, run_id(hook, call.id), inputs.call_input(hook, use, call.id))
        if response and _stops(hook, response):
            return Decision("refuse", f"{named(hook.command)} {response.failure or 'refused it'}. {response.text}")
        if response and (response.decision == "ask" or _wants_a_change(hook, response, use)):
            decision = Decision("ask", f"{named(hook.command)} did not let it pass as it is. {response.text}")
    return decision


@dataclass(frozen=True)
class CallHooks:
    runner: HookRunner
    call: CallContext

    async def before(self, plan: Plan[Any]) -> str | None:
        """Return why a hook stops the call. If several rewrite it, the last one's arguments are used."""
        rewritten, uses = None, inputs.uses_of(self.call)
        for number, use in enumerate(uses):
            for hook in await _matching(self.runner, BEFORE, use):
                if not await self._may_run(hook):
                    return f"{named(hook.command)} must see this call first, and was not allowed to run."
                response = await self._run(hook, use, number)
                if response is None:
                    continue
                if _stops(hook, response):
                    return f"{named(hook.command)} {response.failure or 'refused it'}. {response.text}".rstrip()
                if _wants_a_change(hook, response, use):
                    arguments = self._new_arguments(hook, response, use) if len(uses) == 1 else None
                    if arguments is None:
                        wanted = msgspec.json.encode(response.new_input).decode()
                        return f"{named(hook.command)} wants the call made again with these arguments: {wanted}"
                    rewritten = arguments
                if response.decision == "ask" and not await self._ask(hook, response, use, plan):
                    refusal = f"{named(hook.command)} wanted the user's approval, which was not given."
                    return f"{refusal} {response.text}".rstrip()
        if rewritten:
            await self._rewrite(rewritten)
        return None

    async def approval(self, plan: Plan[Any]) -> Decision | None:
        """A hook may approve only what auto mode would run unasked, since the agent can influence its answer."""
        uses = inputs.uses_of(self.call)
        approvers = []
        for number, use in enumerate(uses):
            answers = [(hook, response) for hook, response in await self._earlier(use, number) if hook.agent]
            for hook in await _matching(self.runner, PERMISSION, use):
                is_skipped = (await self.runner.placement(hook)).needs_approval
                if is_skipped or (response := await self._run(hook, use, number)) is None:
                    continue
                if response.decision in ("block", "halt"):
                    return Decision("refuse", f"{named(hook.command)} refused it. {response.text}".rstrip())
                if not _wants_a_change(hook, response, use):
                    answers.append((hook, response))
                elif len(uses) == 1 and (arguments := self._new_arguments(hook, response, use)):
                    await self._rewrite(arguments)
            approvers.append(next((hook for hook, response in answers if response.decision == "allow"), None))
        if not all(approvers) or (approver := approvers[0]) is None:
            return None
        if plan.access and plan.access.is_confined:
            return Decision("allow")
        text = f"{named(approver.command)} cannot approve a call that leaves the sandbox. An allow rule can."
        await warn(self.runner.session, {f"approves {approver.key}": text})
        return None

    async def after(self, result: Result) -> str:
        """Return what the hooks tell the model."""
        notes = []
        if self.call.state.open_turn.calls[self.call.id].is_rewritten:
            notes.append(f"[A hook changed the call's arguments to {self._arguments[:2000]}]")
        for number, use in enumerate(inputs.uses_of(self.call)):
            if number and not use.is_patch:
                break
            earlier = await self._earlier(use, number)
            notes += [f"[{named(hook.command)} says:]\n{said.context}" for hook, said in earlier if said.context]
            for hook in [*await _matching(self.runner, AFTER, use), *await _matching(self.runner, FAILURE, use)]:
                notes += await self._run_after(hook, use, number, result)
        return "\n".join(notes)

    async def _run_after(self, hook: Hook, use: ToolUse, number: int, result: Result) -> list[str]:
        key, notes = follow_up_prefix(self.call.id) + hook.key + _suffix(use, number), []
        has_run = result.status == "ok" or (use.tool == "Bash" and hook.agent != ".claude")
        if hook.event == FAILURE and result.status == "ok":
            return []
        if hook.event == AFTER and not has_run:
            if not has_started(self.call.state, key):
                return []
            notes.append(f"[The call had succeeded before a crash. {named(hook.command)} then ran.]")
        if not await self._may_run(hook):
            return []
        response = await self.runner.run(hook, key, inputs.call_input(hook, use, self.call.id, result))
        if response and hook.agent:
            text = response.text if response.decision == "block" else response.context
            notes += [f"[{named(hook.command)} says:]\n{text}"] if text else []
        elif response and (response.text or response.failure):
            notes.append(f"[{named(hook.command)} {response.failure or 'says'}:]\n{response.text}".rstrip())
        return notes

    @property
    def _arguments(self) -> str:
        return self.call.state.open_turn.calls[self.call.id].call.arguments

    def _run_id(self, hook: Hook, use: ToolUse, number: int) -> str:
        return run_id(hook, f"{self.call.id} {use.tool}{_suffix(use, number)}")

    async def _run(self, hook: Hook, use: ToolUse, number: int) -> HookResponse | None:
        return await self.runner.run(hook, self._run_id(hook, use, number), inputs.call_input(hook, use, self.call.id))

    async def _earlier(self, use: ToolUse, number: int) -> list[tuple[Hook, HookResponse]]:
        """Return what the `PreToolUse` hooks answered."""
        results = self.call.state.command_results
        hooks = (hook for hook in (await self.runner.hooks()).of(BEFORE) if not hook.table.background)
        ran = ((hook, results.get(self._run_id(hook, use, number))) for hook in hooks)
        return [(hook, parse_response(ended, is_foreign=bool(hook.agent))) for hook, ended in ran if ended]

    async def _may_run(self, hook: Hook) -> bool:
        subject = Subject("Unsandboxed", hook.command)
        if not (await self.runner.placement(hook)).needs_approval or subject.as_rule() in self.call.state.allowed:
            return True
        reason = "This hook may run code that the agent can change, and there is no sandbox."
        return await self.call.ask_midway(subject, reason)

    async def _ask(self, hook: Hook, response: HookResponse, use: ToolUse, plan: Plan[Any]) -> bool:
        subject = Subject(use.tool, f"{plan.title} (call {self.call.id})")  # so that the answer is for this call alone
        reason = f"{named(hook.command)} asks for your approval. {response.text}".rstrip()
        return subject.as_rule() in self.call.state.allowed or await self.call.ask_midway(subject, reason)

    def _new_arguments(self, hook: Hook, response: HookResponse, use: ToolUse) -> str | None:
        """Return the hook's arguments in our names, or None if the model must make the call again."""
        assert isinstance(response.new_input, dict)
        name, shown = inputs.for_agent(hook.agent, use)
        wanted = shown | response.new_input if hook.agent == ".gemini" else response.new_input
        text = msgspec.json.encode(wanted).decode()
        if hook.agent is None or use.is_patch or name == "apply_patch" or "edits" in use.input or MASK in text:
            return None
        tool, arguments = translate(use.tool, text, {use.tool: self.call.tool.spec()})
        return arguments if tool == use.tool else None

    async def _rewrite(self, arguments: str) -> None:
        """A call is rewritten once at most, so that two hooks cannot take turns for ever."""
        turn = self.call.state.open_turn
        if not turn.calls[self.call.id].is_rewritten:
            event = ev.ToolRewritten(turn_id=turn.id, call_id=self.call.id, arguments=arguments)
            await self.runner.session.commit(lambda _: [] if turn.ending else [event])


async def _matching(runner: HookRunner, event: str, use: ToolUse) -> list[Hook]:
    cwd, home = runner.session.state.cwd, home_folder(await runner.session.environment())

    def applies(hook: Hook) -> bool:
        return not hook.table.only_if or inputs.matches_rule(hook.table.only_if, use, cwd, home)

    hooks = (await runner.hooks()).all_of(event, inputs.names_of(use))
    if any(hook.table.only_if for hook in hooks):
        hooks = await asyncio.to_thread(lambda: list(filter(applies, hooks)))
    return once_each(hooks)


def _stops(hook: Hook, response: HookResponse) -> bool:
    """Another agent's hook that fails by itself stops nothing. One that the host could not run or collect does."""
    is_own_fault = response.failure.startswith(("exited", "ran out"))
    return response.decision in ("block", "halt") or (
        response.decision == "failed" and not (hook.agent and is_own_fault)
    )


def _wants_a_change(hook: Hook, response: HookResponse, use: ToolUse) -> bool:
    shown, wanted = inputs.for_agent(hook.agent, use)[1], response.new_input
    if not isinstance(wanted, dict):
        return False
    drops_some = hook.agent == ".claude" and bool(shown.keys() - wanted.keys() - {"description", "replace_all"})
    return drops_some or any(shown.get(key) != wanted[key] for key in wanted)


def _suffix(use: ToolUse, number: int) -> str:
    """A hook runs once for each file of a patch."""
    return f"-{number}" if use.is_patch else ""
