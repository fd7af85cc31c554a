"""How a session stands, as lines: the status line, what is going on, and what is queued."""

import time
from collections.abc import Sequence

from moorage import protocol as p
from moorage.core.text import count, dollars, one_line
from moorage.frontends.common.inputs import shorten_home
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.text.lines import Line, Span, row, width_of

SHOWN_QUEUED = 3
CROWDED_CONTEXT = 0.8
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

_MODE_ROLES = {"read-only": "literal", "ask": "good", "auto-edit": "keyword", "auto": "accent", "full": "bad"}
_MARKS = {
    **dict.fromkeys(("pending", "paused"), ("○ ", "muted")),
    **dict.fromkeys(("in_progress", "running", "active", "stopping"), ("● ", "accent")),
    **dict.fromkeys(("completed", "exited", "achieved"), ("✓ ", "good")),
    **dict.fromkeys(("cancelled", "stopped"), ("⊘ ", "muted")),
    **dict.fromkeys(("failed", "error", "timeout"), ("✗ ", "bad")),
}


def mark(status: str) -> Span:
    return _MARKS.get(status, ("! ", "warning"))


def job_mark(job: p.Job) -> Span:
    return mark("failed" if job.status == "exited" and job.exit_status else job.status)


def cost(usage: p.UsageRow) -> str:
    """A plus says that some requests have no known price."""
    if usage.unpriced:
        return f"{dollars(usage.cost)}+" if usage.cost else "unknown"
    return dollars(usage.cost or 0)


def status_line(session: Attached, width: int) -> Line:
    """In a narrow window the folder loses its start first, then goes, and then the model's name is cut."""
    mode, preview, effort = session.mode, session.preview, session.standing.effort
    left: list[Span] = [(mode, f"{_MODE_ROLES[mode]} bold")] if mode else []
    if mode == "full" or session.standing.engine or (preview and preview.mode != "full" and not preview.sandbox):
        left.append(("no sandbox", "warning"))
    elif preview and preview.sandbox:
        left.append((preview.sandbox, "muted"))
    if model := session.model:
        left.append((f"{model} {effort}" if effort and effort != "default" else model, "muted"))
    right = _joined([*_context(session.context), *_cache(session.usage), *_cost(session.usage)])
    if session.standing.wants_worktree:
        left.append(("new worktree", "muted"))
    parts = shorten_home(session.standing.cwd).split("/")
    for at in range(len(parts)):
        folder = "/".join(["…", *parts[at:]] if at else parts)
        with_folder = _joined([*left, (folder, "muted")])
        if width_of([*with_folder, *right]) < width - 2:
            return row(with_folder, width, right)
    return row(_joined(left), width, right)


def activity(standing: Standing, is_sending: bool) -> list[Span]:
    if not (standing.is_working or standing.typed_jobs or is_sending):
        return []
    spinner = (f"{SPINNER[int(time.monotonic() * 10) % len(SPINNER)]} ", "accent")
    if standing.turn_id:
        minutes, seconds = divmod(max(0, int(time.time() - standing.began)), 60)
        doing = [(standing.doing, ""), (f" {minutes}m {seconds:02}s" if minutes else f" {seconds}s", "muted")]
    elif agents := sum(agent.is_active for agent in standing.agents.values()):
        doing = [(f"Waiting for {count(agents, 'agent')}", "")]
    elif standing.goal and standing.goal.is_active:
        wake = standing.goal.wake_at
        said = time.strftime("The goal waits until %H:%M", time.localtime(wake)) if wake else "Judging the goal"
        doing = [(said, "")]
    else:
        doing = [("Running your command" if standing.typed_jobs else "Sending", "")]
    return [spinner, *doing, (" · esc stops", "muted")]


def queued(standing: Standing, width: int) -> list[Line]:
    messages = standing.own_queue
    unshown = len(messages) - SHOWN_QUEUED
    lines = [row([(f"  … {unshown} more", "muted")], width)] if unshown > 0 else []
    for message in messages[-SHOWN_QUEUED:]:
        label = ("↳ steer  " if message.steer else "↳ queued ", "accent")
        hint = [("↑ takes it back", "muted")] if message is messages[-1] else []
        lines.append(row([label, (one_line(message.text, width), "")], width, hint))
    return lines


def others_waiting(session: Attached) -> list[Span]:
    """This session's child agents do not count, since what they ask is shown here."""
    standing = session.standing
    others = {asked.session_id for asked in session.host.waiting if asked.id not in standing.interactions}
    others -= {standing.id, *standing.agents, *session.graph}
    verb = "needs" if len(others) == 1 else "need"
    return [(f"{count(len(others), 'other session')} {verb} you · ctrl+s", "warning")] if others else []


def tallies(standing: Standing) -> list[Span]:
    """What the panel would show, for when it is closed."""
    tasks = standing.tasks.values()
    jobs = sum(job.is_running for job in standing.jobs.values())
    agents = sum(agent.is_active for agent in standing.agents.values())
    said = [
        f"goal {standing.goal.status.replace('_', ' ')}" if standing.goal else "",
        f"tasks {sum(not task.is_open for task in tasks)}/{len(tasks)}" if tasks else "",
        count(jobs, "job") if jobs else "",
        count(agents, "agent") if agents else "",
    ]
    return _joined([(text, "muted") for text in [*said, "ctrl+t"] if text]) if any(said) else []


def _context(context: p.Context | None) -> list[Span]:
    if context is None or not (used := max(context.last_counted or 0, sum(part.tokens for part in context.parts))):
        return []
    if not context.window:
        return [(f"{used / 1000:.1f}k tokens", "muted")]
    return [(f"{used / context.window:.0%} context", "warning" if used > CROWDED_CONTEXT * context.window else "muted")]


def _cost(usage: p.UsageRow | None) -> list[Span]:
    return [(cost(usage), "muted")] if usage and usage.cost else []


def _cache(usage: p.UsageRow | None) -> list[Span]:
    return [(f"{usage.cache_hit_rate:.0%} cached", "muted")] if usage and usage.cache_hit_rate else []


def _joined(spans: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in ((" · ", "faint"), span)][1:]
