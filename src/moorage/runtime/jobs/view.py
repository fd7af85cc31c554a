"""How background commands are shown, and the command `/jobs`."""

from collections.abc import Iterable

from moorage import protocol as p
from moorage.core.events import Event
from moorage.core.jobs import Job, JobChanged
from moorage.core.state import SessionState
from moorage.core.text import count, head_and_tail, one_line
from moorage.protocol.items import CallProgress, Item, RowState
from moorage.view.calls import TITLE_WIDTH
from moorage.view.feature import Activity, FeatureView
from moorage.view.rows import job_state
from moorage.view.slash import SlashCommand, SlashContext, say
from moorage.view.transcript import MAX_OUTPUT_CHARACTERS

SHOWN_ENDED_JOBS = 3

_CALL_STATUSES: dict[RowState, CallProgress] = {"active": "running", "done": "ok", "cancelled": "cancelled"}


def _typed_command(job: Job) -> p.CallItem:
    status = _CALL_STATUSES.get(job_state(job), "error")
    summary = "" if status in ("running", "ok") else f"It {job.status_text}."
    output = f"{job.output.rstrip()}\n[{summary}]" if summary else job.output
    if job.is_running and job.is_pty:
        output = "It runs in a terminal, which /jobs opens."
    return p.CallItem(
        id=f"job:{job.id}",
        call_id=job.id,
        job_id=job.id,
        tool="Bash",
        kind="execute",
        label="Bash",
        title=one_line(job.command, TITLE_WIDTH),
        command=job.command,
        status=status,
        output=output,
        summary=summary,
    )


def _row(job: Job) -> p.PanelRow:
    return p.PanelRow(
        id=job.id,
        text=one_line(job.command, TITLE_WIDTH),
        state=job_state(job),
        status=job.status,
        badge="pty" if job.is_pty else "",
        opens=f"/jobs {job.id}",
    )


async def _command(context: SlashContext) -> p.SlashResult:
    session_id = context.request.session_id
    jobs = (await context.call(p.SessionQuery(session_id=session_id))).jobs if session_id else ()
    if not jobs:
        return say("This session has no background jobs.")
    if job := next((job for job in jobs if job.id == context.text), None):
        if context.can_open("job"):
            return p.SlashResult(screen="job", target=job.id)
        data = (await context.call(p.JobQuery(session_id=context.session_id, job_id=job.id))).data
        output = head_and_tail(data.decode(errors="replace"), MAX_OUTPUT_CHARACTERS)
        return say(f"The job {job.status_text}.", detail=output)
    rows = map(_row, sorted(jobs, key=lambda job: job.is_running)[::-1])
    options = tuple(p.SlashAction(label=row.text, line=row.opens, detail=row.status) for row in rows)
    return context.pick(p.Picker(title="Background jobs", options=options))


class JobView(FeatureView):
    commands = (SlashCommand("jobs", "[JOB]", "Open a background job", _command),)

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if isinstance(event, JobChanged) and (job := event.job).origin == "user":
            old = before.jobs.get(job.id)
            if old is None or old.status != job.status:
                yield _typed_command(job)

    def panel(self, state: SessionState) -> p.Panel | None:
        running = [job for job in state.jobs.values() if job.is_running]
        ended = [job for job in state.jobs.values() if not job.is_running and job.origin != "user"]
        if not (rows := tuple(map(_row, [*running, *ended[-SHOWN_ENDED_JOBS:]]))):
            return None
        return p.Panel(id="jobs", title="Jobs", summary=count(len(running), "job") if running else "", rows=rows)

    def activity(self, state: SessionState) -> Activity | None:
        is_typed = any(job.is_running and job.origin == "user" and not job.is_pty for job in state.jobs.values())
        return Activity("Running your command") if is_typed and not state.has_more_turns else None
