"""The lines around the composer: the status line, the current activity and the queued messages."""

import time
from collections.abc import Sequence

from moorage import protocol as p
from moorage.client import SessionView
from moorage.core.text import count, one_line
from moorage.frontends.common.inputs import shorten_home
from moorage.frontends.tui.session import ChatSession
from moorage.frontends.tui.text.lines import Line, Span, row, rule, width_of
from moorage.protocol.items import RowState
from moorage.view.commands import cost_text

SHOWN_QUEUED = 3
CROWDED_CONTEXT = 0.8
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"

_MODE_ROLES = {"read-only": "literal", "ask": "good", "auto-edit": "keyword", "auto": "accent", "full": "bad"}
STATE_MARKS: dict[RowState, Span] = {
    "pending": ("○ ", "muted"),
    "active": ("● ", "accent"),
    "done": ("✓ ", "good"),
    "failed": ("✗ ", "bad"),
    "cancelled": ("⊘ ", "muted"),
    "blocked": ("! ", "warning"),
}


def status_line(session: ChatSession, width: int) -> Line:
    """In a narrow window the folder loses its start first, then goes, and then the model's name is cut."""
    mode, preview, effort = session.mode, session.preview, session.spec.effort
    left: list[Span] = [(mode, f"{_MODE_ROLES[mode]} bold")] if mode else []
    if mode == "full" or session.spec.engine or (preview and preview.mode != "full" and not preview.sandbox):
        left.append(("no sandbox", "warning"))
    elif preview and preview.sandbox:
        left.append((preview.sandbox, "muted"))
    if model := session.model:
        left.append((f"{model} {effort}" if effort and effort != "default" else model, "muted"))
    right = _joined([*_context(session.context), *_cache(session.usage), *_cost(session.usage)])
    if session.spec.wants_worktree:
        left.append(("new worktree", "muted"))
    parts = shorten_home(session.spec.cwd).split("/")
    for at in range(len(parts)):
        folder = "/".join(["…", *parts[at:]] if at else parts)
        with_folder = _joined([*left, (folder, "muted")])
        if width_of([*with_folder, *right]) < width - 2:
            return row(with_folder, width, right)
    return row(_joined(left), width, right)


def activity(session: ChatSession, *, is_sending: bool) -> list[Span]:
    status = session.status
    if not (status.is_working or status.activity or is_sending):
        return []
    spinner = (f"{SPINNER[int(time.monotonic() * 10) % len(SPINNER)]} ", "accent")
    doing = [("Writing" if session.is_writing else status.activity or "Sending", "")]
    if status.turn_started_at is not None:
        minutes, seconds = divmod(max(0, int(time.time() - status.turn_started_at)), 60)
        doing.append((f" · {minutes}m {seconds:02}s" if minutes else f" · {seconds}s", "muted"))
    elif status.until:
        doing.append((time.strftime(" until %H:%M", time.localtime(status.until)), ""))
    return [spinner, *doing, (" · esc stops", "muted")]


def queued(messages: Sequence[p.MessageItem], width: int) -> list[Line]:
    unshown = len(messages) - SHOWN_QUEUED
    lines = [row([(f"  … {unshown} more", "muted")], width)] if unshown > 0 else []
    for message in messages[-SHOWN_QUEUED:]:
        label = ("↳ steer  " if message.is_steer else "↳ queued ", "accent")
        hint = [("↑ takes it back", "muted")] if message is messages[-1] else []
        lines.append(
            row(
                [label, (one_line(" ".join([message.text, *(file.name for file in message.files)]), width), "")],
                width,
                hint,
            )
        )
    return lines


def others_waiting(session: ChatSession) -> list[Span]:
    """This session's child agents do not count, since what they ask is shown here."""
    shown = {prompt.interaction.id for prompt in session.view.prompts}
    others = {asked.session_id for asked in session.host.waiting if asked.id not in shown}
    others -= {session.spec.id, *session.agents}
    verb = "needs" if len(others) == 1 else "need"
    return [(f"{count(len(others), 'other session')} {verb} you · ctrl+s", "warning")] if others else []


def panel_summaries(panels: Sequence[p.Panel]) -> list[Span]:
    """Stands in for the side panel while it is closed."""
    summaries = [(panel.summary, "muted") for panel in panels if panel.summary]
    return _joined([*summaries, ("ctrl+t", "muted")]) if summaries else []


def _context(context: p.Context | None) -> list[Span]:
    if context is None or not (used := max(context.last_counted or 0, sum(part.tokens for part in context.parts))):
        return []
    if not context.window:
        return [(f"{used / 1000:.1f}k tokens", "muted")]
    return [(f"{used / context.window:.0%} context", "warning" if used > CROWDED_CONTEXT * context.window else "muted")]


def _cost(usage: p.UsageRow | None) -> list[Span]:
    return [(cost_text(usage), "muted")] if usage and usage.cost else []


def _cache(usage: p.UsageRow | None) -> list[Span]:
    return [(f"{usage.cache_hit_rate:.0%} cached", "muted")] if usage and usage.cache_hit_rate else []


def _joined(spans: Sequence[Span]) -> list[Span]:
    return [part for span in spans for part in ((" · ", "faint"), span)][1:]


def link_card(view: SessionView, width: int) -> list[Line]:
    card = first_link_card(view)
    return [rule(width, [(card.heading, "bold")], [("/link answers", "warning")], "warning")] if card else []


def first_link_card(view: SessionView) -> p.PromptItem | None:
    return next((prompt for prompt in view.prompts if prompt.input == "link"), None)
