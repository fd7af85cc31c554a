"""The command `/automations`."""

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import one_line
from moorage.features.automations import api
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, say

PROMPT_WIDTH = 60

_USAGE = "Write /automations SCHEDULE: PROMPT, as in /automations every 10 minutes: is the deploy done?"


async def _command(context: SlashContext) -> p.SlashResult:
    schedule, has_prompt, prompt = context.text.partition(": ")
    if has_prompt:
        await context.call(api.SchedulePreview(schedule=schedule))  # a mistake must not leave an empty session
        made = await context.call(
            api.AutomationCreate(session_id=await context.session_to_start(), schedule=schedule, prompt=prompt.strip())
        )
        return say(f"Automation {made.id} runs in this session {made.schedule}.", "good")
    match context.text.lower().split():
        case []:
            return await _list(context)
        case ["run", key]:
            run = await context.call(api.AutomationFire(automation_id=key))
            return say(
                "It runs now."
                if run.session_id == context.request.session_id
                else f"It runs in session {run.session_id}."
            )
        case ["pause" | "resume" as verb, key]:
            changed = await context.call(api.AutomationPause(automation_id=key, paused=verb == "pause"))
            return say(f"Automation {changed.id} is {changed.status}.")
        case ["remove", key]:
            await context.call(api.AutomationDelete(automation_id=key))
            return say(f"Removed automation {key}.")
        case [key]:
            return await _actions(context, key)
        case _:
            raise MoorageError("invalid_request", _USAGE)


async def _list(context: SlashContext) -> p.SlashResult:
    options = tuple(
        p.SlashAction(
            label=one_line(each.prompt, PROMPT_WIDTH),
            line=f"/automations {each.id}",
            detail=each.schedule if each.status == "active" else f"{each.status} · {each.schedule}",
        )
        for each in (await context.call(api.AutomationList())).automations
    )
    return context.pick(p.Picker(title="Automations", options=options)) if options else say(f"There are none. {_USAGE}")


async def _actions(context: SlashContext, key: str) -> p.SlashResult:
    found = [each for each in (await context.call(api.AutomationList())).automations if each.id.startswith(key)]
    if len(found) != 1:
        raise MoorageError("invalid_request", f"{key[:100]} is not the id of one automation. {_USAGE}")
    (one,) = found
    verbs = ["run", *{"active": ["pause"], "paused": ["resume"]}.get(one.status, []), "remove"]
    options = tuple(p.SlashAction(label=verb.capitalize(), line=f"/automations {verb} {one.id}") for verb in verbs)
    about = f"It runs {one.schedule}. {one.reason}".rstrip()
    return context.pick(p.Picker(title=one_line(one.prompt, PROMPT_WIDTH), about=about, options=options))


class AutomationView(FeatureView):
    commands = (SlashCommand("automations", "[WHEN: DO]", "Schedule a prompt, or run or pause one", _command),)
