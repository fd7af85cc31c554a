"""The slash commands that show how a session stands, and change what it may reach."""

import posixpath

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import count
from moorage.view.commands import MODE_MEANINGS, cost_text
from moorage.view.rows import session_state
from moorage.view.slash import SlashCommand, SlashContext, say, unquoted

_ADDING_RULES = "/permissions allow RULE or deny RULE adds one for this session, such as Bash(make *)."
_SOURCES = {"session": "this session", "project": "this project", "configuration": "your configuration"}


async def _status(context: SlashContext) -> p.SlashResult:
    request, cwd = context.request, await context.cwd()
    settings = (await context.status()).settings if request.session_id else None
    rows = await _session_rows(context) if settings else {"Session": "It has not begun", "Folder": cwd}
    wanted = p.SessionPreview(cwd=cwd, environment=request.environment)
    if settings:
        wanted = replace(wanted, model=settings.model, mode=settings.mode, engine=settings.engine)
        rows["Further folders"] = ", ".join(settings.add_dirs)
    if settings and settings.placement:
        rows |= {"Machine": settings.placement.label, "Model": settings.model, "Mode": settings.mode}
    else:
        preview = await context.call(wanted)
        rows["Model"] = preview.model + (f", {settings.effort} effort" if settings and settings.effort else "")
        rows["Mode"] = f"{preview.mode}. {MODE_MEANINGS[preview.mode]}"
        has_none = preview.mode == "full" or wanted.engine
        rows["Sandbox"] = "none" if has_none else preview.sandbox or f"none. {preview.no_sandbox}"
    if settings:
        rows |= await _usage_rows(context)
    rows["Version"] = (await context.call(p.HostStatus())).version
    width = max(len(name) for name, value in rows.items() if value)
    return say("Status:", detail="\n".join(f"{name:{width}}  {value}" for name, value in rows.items() if value))


async def _session_rows(context: SlashContext) -> dict[str, str]:
    row = await context.call(p.SessionFind(session_id=context.session_id))
    return {
        "Title": row.title,
        "Session": f"{row.id}, {session_state(row)}",
        "Project": row.project,
        "Branch": row.branch or "",
        "Worktree": row.worktree or "",
        "Folder": "" if row.cwd in (row.project, row.worktree) else row.cwd,
    }


async def _usage_rows(context: SlashContext) -> dict[str, str]:
    used = (await context.call(p.UsageQuery(by="model", session_id=context.session_id))).total
    size = await context.call(p.ContextQuery(session_id=context.session_id))
    tokens = max(size.last_counted or 0, sum(part.tokens for part in size.parts))
    return {
        "Context": f"about {tokens:,} tokens" + (f" of {size.window:,}" if size.window else "") if tokens else "",
        "Cost": f"{cost_text(used)} for {count(used.requests, 'request')}",
    }


async def _permissions(context: SlashContext) -> p.SlashResult:
    verb, rule, *_ = [*context.text.split(maxsplit=1), "", ""]
    verb, rule = verb.lower(), unquoted(rule)
    if verb and not (rule and verb in ("allow", "deny", "show", "drop")):
        raise MoorageError("invalid_request", _ADDING_RULES)
    session_id = await context.session_to_start() if verb in ("allow", "deny") else context.request.session_id
    if session_id is None:
        return say(f"This session has not begun. /rules lists the project's rules, and {_ADDING_RULES}")
    if verb in ("allow", "deny"):
        added = {"allow": (), "deny": (), verb: (rule,)}
        await context.call(p.SessionConfigure(session_id=session_id, allow=added["allow"], deny=added["deny"]))
        return say(f"This session now {'allows' if verb == 'allow' else 'denies'} {rule}.", "good")
    rules = (await context.call(p.PermissionList(session_id=session_id))).rules
    if verb:
        return await _one_rule(context, verb, rule, next((row for row in rules if row.rule == rule), None))
    mode = (await context.status()).settings.mode
    options = [
        p.SlashAction(
            label=f"{row.kind:5} {row.rule}", line=f"/permissions show {row.rule}", detail=_SOURCES[row.source]
        )
        for row in rules
    ]
    first = p.SlashAction(label=f"mode  {mode}", line="/mode", detail=MODE_MEANINGS[mode])
    return context.pick(p.Picker(title="Permissions", about=_ADDING_RULES, options=(first, *options)))


async def _one_rule(context: SlashContext, verb: str, rule: str, row: p.RuleInForce | None) -> p.SlashResult:
    if row is None:
        raise MoorageError("invalid_request", f"There is no rule {rule[:200]}. /permissions lists them.")
    if row.source == "configuration":
        return say(f"{rule} is in a settings file, such as config.toml. Remove it there.")
    if verb == "show":
        options = (
            p.SlashAction(label="Keep it", line=""),
            p.SlashAction(label="Drop it", line=f"/permissions drop {rule}"),
        )
        return context.pick(
            p.Picker(title=f"{row.kind} {rule}", about=f"It holds for {_SOURCES[row.source]}.", options=options)
        )
    if row.source == "session":
        await context.call(p.PermissionDrop(session_id=context.session_id, rule=rule))
    else:
        await context.call(p.RuleDrop(cwd=await context.cwd(), rule=rule))
    return say("Dropped:", "good", detail=rule)


async def _add_dir(context: SlashContext) -> p.SlashResult:
    if not (written := unquoted(context.text).removeprefix("@")):
        raise MoorageError("usage", "Put a folder after /add-dir, as in /add-dir ../shared.")
    folder = written if written.partition("/")[0] == "~" else posixpath.join(await context.cwd(), written)
    await context.call(p.SessionConfigure(session_id=await context.session_to_start(), add_dirs=(folder,)))
    folders = "\n".join((await context.status()).settings.add_dirs)
    return say("From its next turn, the agent may also work in:", "good", detail=folders)


async def _retry(context: SlashContext) -> p.SlashResult:
    retry = p.TurnRetry(session_id=context.session_id, environment=context.request.environment)
    return p.SlashResult(turn=await context.call(retry))


SESSION_COMMANDS = (
    SlashCommand("status", "", "Show this session's place, model, mode and cost", _status),
    SlashCommand("permissions", "[VERB RULE]", "See the rules; allow, deny or drop one", _permissions),
    SlashCommand("add-dir", "FOLDER", "Let the agent work in another folder too", _add_dir),
    SlashCommand("retry", "", "Go on after a turn failed or was stopped", _retry),
)
