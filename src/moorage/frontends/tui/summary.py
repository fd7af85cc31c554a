"""How a session stands, as lines: the status line, what is going on, and the side panel."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage import protocol as p
from moorage.core.text import count, dollars, one_line
from moorage.frontends.cli.inputs import shorten_home
from moorage.frontends.tui.attached import Attached
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.text.lines import BLANK, Line, Span, indent, prose, row, width_of

SHOWN_QUEUED = 3
SHOWN_ENDED_JOBS = 3
CROWDED_CONTEXT = 0.8
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

_MODES = {"read-only": "literal", "ask": "good", "auto-edit": "keyword", "auto": "accent", "full": "bad"}
_MARKS = {
    **dict.fromkeys(("pending", "paused"), ("○ ", "muted")),
    **dict.fromkeys(("in_progress", "running", "active", "stopping"), ("● ", "accent")),
    **dict.fromkeys(("completed", "exited", "achieved"), ("✓ ", "good")),
    **dict.fromkeys(("cancelled", "stopped"), ("⊘ ", "muted")),
    **dict.fromkeys(("failed", "error", "timeout"), ("✗ ", "bad")),
}


class PanelLine(NamedTuple):
    """`opens` is the command that a click on it runs."""

    line: Line
    opens: str = ""


def mark(status: str) -> Span:
    return _MARKS.get(status, ("! ", "warning"))


def job_mark(job: p.Job) -> Span:
    return mark("failed" if job.status == "exited" and job.exit_status else job.status)


def mode_of(session: Attached) -> p.Mode | None:
    return session.standing.mode or (session.preview.mode if session.preview else None)


def model_of(session: Attached) -> str:
    return session.standing.model or (session.preview.model if session.preview else "")


def status_line(session: Attached, width: int) -> Line:
    """In a narrow window the folder loses its start first, then goes, and then the model's name is cut."""
    mode, preview, effort = mode_of(session), session.preview, session.standing.effort
    left: list[Span] = [(mode, f"{_MODES[mode]} bold")] if mode else []
    if mode == "full" or session.standing.engine or (preview and preview.mode != "full" and not preview.sandbox):
        left.append(("no sandbox", "warning"))
    elif preview and preview.sandbox:
        left.append((preview.sandbox, "muted"))
    if model := model_of(session):
        left.append((f"{model} {effort}" if effort and effort != "default" else model, "muted"))
    right = _joined([*_context(session.context), *_cost(session.usage)])
    left += [("new worktree", "muted")] * session.standing.wants_worktree
    parts = shorten_home(session.standing.cwd).split("/")
    folders = ("…/" * bool(at) + "/".join(parts[at:]) for at in range(len(parts)))
    lefts = (_joined([*left, (folder, "muted")]) for folder in folders)
    return row(next((each for each in lefts if width_of([*each, *right]) < width - 2), _joined(left)), width, right)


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
        doing = [
            (time.strftime("The goal waits until %H:%M", time.localtime(wake)) if wake else "Judging the goal", "")
        ]
    else:
        doing = [("Running your command" if standing.typed_jobs else "Sending", "")]
    return [spinner, *doing, (" · esc stops", "muted")]


def queued(standing: Standing, width: int) -> list[Line]:
    messages = standing.own_queue
    lines = [row([(f"  … {len(messages) - SHOWN_QUEUED} more", "muted")], width)] * (len(messages) > SHOWN_QUEUED)
    for message in messages[-SHOWN_QUEUED:]:
        label = ("↳ steer  " if message.steer else "↳ queued ", "accent")
        hint = [("↑ takes it back", "muted")] if message is messages[-1] else []
        lines.append(row([label, (one_line(message.text, width), "")], width, hint))
    return lines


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


def agent_tree(session: Attached) -> list[tuple[int, p.Agent]]:
    agents = (session.graph | session.standing.agents).values()

    def below(parent: str | None, depth: int) -> Iterator[tuple[int, p.Agent]]:
        for agent in agents:
            if agent.parent_id == parent:
                yield from [(depth, agent), *below(agent.id, depth + 1)]

    return list(below(session.standing.id, 0))


def panel(session: Attached, width: int) -> list[PanelLine]:
    standing = session.standing
    sections = {
        "Goal": list(_goal(standing.goal, width)) if standing.goal else [],
        "Jobs": list(_jobs(list(standing.jobs.values()), width)),
        "Agents": [_agent(depth, agent, width) for depth, agent in agent_tree(session)],
        "Tasks": list(_tasks(standing.tasks, None, width)),
    }
    headed = (
        [PanelLine(BLANK), PanelLine(row([(n, "bold")], width)), *lines] for n, lines in sections.items() if lines
    )
    return [line for section in headed for line in section]


def _goal(goal: p.Goal, width: int) -> Iterator[PanelLine]:
    state = f"{goal.status.replace('_', ' ')} · turn {goal.iterations + goal.is_active} of {goal.max_iterations}"
    check = f"$ {goal.check}" if goal.check else ""
    texts = [(goal.condition, ""), (state, "muted"), (check, "muted"), (goal.reason, "muted")]
    lines = [line for text, role in texts if text for line in prose(one_line(text, 3 * width), width - 2, role)]
    return map(PanelLine, indent(lines, [mark(goal.status)]))


def _jobs(jobs: list[p.Job], width: int) -> Iterator[PanelLine]:
    ended = [job for job in jobs if not job.is_running and job.origin != "user"][-SHOWN_ENDED_JOBS:]
    for job in [*(job for job in jobs if job.is_running), *ended]:
        command = (one_line(job.command, width), "" if job.is_running else "muted")
        yield PanelLine(row([job_mark(job), command], width, [("pty", "muted")] * job.is_pty), f"/jobs {job.id}")


def _agent(depth: int, agent: p.Agent, width: int) -> PanelLine:
    name = [("  " * (depth - 1) + "└ " * bool(depth), "faint"), mark(agent.status), (agent.name, "")]
    return PanelLine(row(name, width, [(dollars(agent.cost), "muted")] if agent.cost else []), f"/agents {agent.id}")


def _tasks(tasks: dict[str, p.Task], parent: str | None, width: int, depth: int = 0) -> Iterator[PanelLine]:
    for task in tasks.values():
        if task.parent == parent:
            inset = "  " * min(depth, 4)
            subject = prose(one_line(task.subject, 2 * width), width - 2 - len(inset), "" if task.is_open else "muted")
            yield from map(PanelLine, indent(subject, [(inset, ""), mark(task.status)]))
            yield from _tasks(tasks, task.id, width, depth + 1)


def _context(context: p.Context | None) -> list[Span]:
    if context is None or not (used := max(context.last_counted or 0, sum(part.tokens for part in context.parts))):
        return []
    if not context.window:
        return [(f"{used / 1000:.1f}k tokens", "muted")]
    return [(f"{used / context.window:.0%} context", "warning" if used > CROWDED_CONTEXT * context.window else "muted")]


def _cost(usage: p.UsageRow | None) -> list[Span]:
    """A plus says that some requests have no known price."""
    return [(dollars(usage.cost) + "+" * bool(usage.unpriced), "muted")] if usage and usage.cost else []


def _joined(spans: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in ((" · ", "faint"), span)][1:]
