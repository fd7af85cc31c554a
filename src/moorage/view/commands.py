"""The slash commands that every session has, whichever features are loaded."""

from collections.abc import Mapping
from typing import TypeVar, get_args

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import count, dollars, suggestion
from moorage.view.panels import panel_text
from moorage.view.slash import SlashCommand, SlashContext, say

Name = TypeVar("Name", bound=str)

MODE_MEANINGS: dict[p.Mode, str] = {
    "read-only": "Reads and plans, and changes nothing",
    "ask": "Asks before edits and commands",
    "auto-edit": "Edits freely, and asks before commands",
    "auto": "Works freely in the sandbox, and asks to leave it",
    "full": "Never asks, and has no sandbox",
}
_EFFORTS: dict[p.Effort, str] = dict.fromkeys(get_args(p.Effort), "")


def cost_text(usage: p.UsageRow) -> str:
    """A plus says that some requests have no known price."""
    if usage.unpriced:
        return f"{dollars(usage.cost)}+" if usage.cost else "unknown"
    return dollars(usage.cost or 0)


def model_detail(model: p.ModelInfo) -> str:
    window = f"{model.context_window // 1000:,}k" if model.context_window else ""
    is_priced = model.input_price is not None and model.output_price is not None
    price = f"${model.input_price:g} in, ${model.output_price:g} out" if is_priced else ""
    return " · ".join(filter(None, (window, price)))


async def _settings(context: SlashContext) -> p.Settings | None:
    return (await context.status()).settings if context.request.session_id else None


async def _configure(context: SlashContext, change: p.SettingsChange, text: str) -> p.SlashResult:
    if session_id := context.request.session_id:
        await context.call(
            p.SessionConfigure(
                session_id=session_id,
                model=change.model,
                mode=change.mode,
                effort=change.effort,
                environment=context.request.environment,
            )
        )
    return p.SlashResult(settings=change, notices=(p.NoticeItem(text=text, is_minor=True),))


async def _model(context: SlashContext) -> p.SlashResult:
    if context.text:
        return await _configure(context, p.SettingsChange(model=context.text), f"The model is {context.text}.")
    picker = p.Picker(title="Model for this session", typed_prefix="/model ")
    settings = await _settings(context)
    if settings and settings.engine:
        return context.pick(replace(picker, about=f"Write it as the engine {settings.engine} names it."))
    models = (await context.call(p.ModelList(environment=context.request.environment))).models
    current = settings.model if settings else ""
    details = dict.fromkeys(filter(None, [current]), "") | {model.id: model_detail(model) for model in models}
    return context.pick(replace(picker, options=_options("model", details, current)))


async def _mode(context: SlashContext) -> p.SlashResult:
    if context.text:
        mode = _one_of("mode", MODE_MEANINGS, context.text)
        return await _configure(context, p.SettingsChange(mode=mode), f"The mode is {mode}.")
    settings = await _settings(context)
    return context.pick(p.Picker(title="Mode", options=_options("mode", MODE_MEANINGS, settings and settings.mode)))


async def _effort(context: SlashContext) -> p.SlashResult:
    if context.text:
        effort = _one_of("effort", _EFFORTS, context.text)
        return await _configure(context, p.SettingsChange(effort=effort), f"The effort is {effort}.")
    settings = await _settings(context)
    return context.pick(p.Picker(title="Effort", options=_options("effort", _EFFORTS, settings and settings.effort)))


def _options(command: str, details: Mapping[Name, str], current: object) -> tuple[p.SlashAction, ...]:
    return tuple(
        p.SlashAction(label=name, line=f"/{command} {name}", detail=detail, is_current=name == current)
        for name, detail in details.items()
    )


def _one_of(what: str, names: Mapping[Name, str], typed: str) -> Name:
    wanted = typed.lower().replace("_", "-")
    if found := next((name for name in names if name == wanted), None):
        return found
    hint = f"Did you mean {close}?" if (close := suggestion(wanted, names)) else f"There are {', '.join(names)}."
    raise MoorageError("usage", f"There is no {what} {wanted[:100]}. {hint}")


async def _plan(context: SlashContext) -> p.SlashResult:
    text = "The agent will study the code, and propose a plan before it changes anything."
    result = await _configure(context, p.SettingsChange(mode="read-only"), text)
    return replace(result, send=context.text, notices=()) if context.text else result


async def _compact(context: SlashContext) -> p.SlashResult:
    if (await context.status()).settings.engine:  # an outside agent has a command of that name
        return p.SlashResult(send=context.request.line)
    return p.SlashResult(turn=await context.call(p.SessionCompact(session_id=context.session_id)))


async def _fork(context: SlashContext) -> p.SlashResult:
    fork = await context.call(p.SessionFork(session_id=context.session_id))
    if context.can_open("session"):
        return replace(say("This is the fork. The original is in /resume."), switch_to=fork.id)
    return say(f"The fork is session {fork.id}.")


async def _stop(context: SlashContext) -> p.SlashResult:
    stopping = await context.call(p.TurnStop(session_id=context.session_id, withdraw_queued=True))
    if stopping.turn_id or stopping.withdrawn or stopping.had_other_work:
        return p.SlashResult(notices=(p.NoticeItem(text="Stopped.", is_minor=True),))  # the transcript says so too
    return say("Nothing was running.")


async def _usage(context: SlashContext) -> p.SlashResult:
    session_id = context.session_id
    if context.can_open("usage"):
        return p.SlashResult(screen="usage")
    used = (await context.call(p.UsageQuery(by="model", session_id=session_id))).total
    tokens = f"{used.input + used.cache_read + used.cache_write:,} tokens in and {used.output:,} out"
    return say(f"{count(used.requests, 'request')}, with {tokens}. Cost: {cost_text(used)}.")


async def _tasks(context: SlashContext) -> p.SlashResult:
    if context.can_open("panels"):
        return p.SlashResult(screen="panels")
    shown = [
        p.NoticeItem(text=f"{each.title}:", detail=panel_text(each), format="code") for each in await context.panels()
    ]
    return p.SlashResult(notices=tuple(shown)) if shown else say("This session has no work beside its conversation.")


async def _rules(context: SlashContext) -> p.SlashResult:
    """A picker names a rule by its text, so that it drops no other if the list has changed."""
    cwd = await context.cwd()
    kept = (await context.call(p.RuleList(cwd=cwd))).rules
    if context.text:
        verb, *named = context.text.split(maxsplit=1)
        rules = {key: row.rule for number, row in enumerate(kept, 1) for key in (str(number), row.rule)}
        if verb.lower() != "drop" or not named or named[0] not in rules:
            raise MoorageError("invalid_request", "Write `/rules drop NUMBER`, with a number that `/rules` lists.")
        await context.call(p.RuleDrop(cwd=cwd, rule=rules[named[0]]))
        return say("Dropped:", "good", detail=rules[named[0]])
    if not kept:
        return say("No rules are kept for this project.")
    if context.can_open("picker"):
        options = tuple(p.SlashAction(label=row.rule, line=f"/rules drop {row.rule}", detail=row.kind) for row in kept)
        return context.pick(p.Picker(title="Drop one of the project's rules", options=options))
    rows = "\n".join(f"{number}. {row.kind} {row.rule}" for number, row in enumerate(kept, 1))
    return say("The project keeps these rules. `/rules drop NUMBER` drops one.", detail=rows)


COMMANDS = (
    SlashCommand("model", "[NAME]", "Change this session's model", _model),
    SlashCommand("mode", "[MODE]", "Change what may run unasked", _mode),
    SlashCommand("effort", "[LEVEL]", "Change how hard the model thinks", _effort),
    SlashCommand("plan", "[PROMPT]", "Plan in read-only mode first", _plan),
    SlashCommand("compact", "", "Summarise the history, to free context", _compact),
    SlashCommand("fork", "", "Go on in a copy of this session", _fork),
    SlashCommand("stop", "", "Stop all of the session's work", _stop),
    SlashCommand("tasks", "", "Show tasks, jobs, agents and other work in full", _tasks),
    SlashCommand("usage", "", "Show tokens, cost and what fills the context", _usage),
    SlashCommand("rules", "[drop NUMBER]", "List the project's kept rules, or drop one", _rules),
)
