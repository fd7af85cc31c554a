"""How commits and pull requests are shown, and the commands `/commit` and `/pr`."""

from collections.abc import Iterable

from moorage import protocol as p
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.text import count
from moorage.features.landing import api
from moorage.features.landing.state import landing_of
from moorage.protocol.items import Item, RowState
from moorage.view.feature import Activity, FeatureView
from moorage.view.slash import SlashCommand, SlashContext, bounded, say, unquoted

ORIGIN = "forge"
TOPIC = "landing"

_ROW_STATES: dict[str, RowState] = {"passed": "done", "failed": "failed", "skipped": "cancelled"}


async def _commit(context: SlashContext) -> p.SlashResult:
    message = unquoted(bounded(context.text, api.MAX_MESSAGE_CHARACTERS)) or None
    if message is None and context.can_open("commit"):
        return p.SlashResult(screen="commit")
    environment = context.request.environment
    await context.call(api.CommitStart(session_id=context.session_id, message=message, environment=environment))
    return p.SlashResult(resumes_work=True)


async def _pull_request(context: SlashContext) -> p.SlashResult:
    session_id = context.session_id
    match context.text.lower().split():
        case ["status"]:
            found = (await context.call(api.PullRequestQuery(session_id=session_id, refresh=True))).pull_request
            if found is None:
                return say("This session has no pull request. /pr opens one.")
            return say(f"{found.url} {found.summary}", detail="\n".join(found.check_lines))
        case ["watch", *wakes] if len(wakes) <= 1 and all(map(str.isdecimal, wakes)):
            await context.call(api.PullRequestWatch(session_id=session_id, wakes=int(wakes[0][:9]) if wakes else None))
        case ["unwatch"]:
            await context.call(api.PullRequestUnwatch(session_id=session_id))
        case [] if context.can_open("pr"):
            return p.SlashResult(screen="pr")
        case _:
            title, environment = (
                unquoted(bounded(context.text, api.MAX_TITLE_CHARACTERS)) or None,
                context.request.environment,
            )
            await context.call(api.PullRequestStart(session_id=session_id, title=title, environment=environment))
            return p.SlashResult(resumes_work=True)
    return p.SlashResult()  # the transcript gets a notice


class LandingView(FeatureView):
    commands = (
        SlashCommand("commit", "[MESSAGE]", "Commit this session's changes, and nothing else", _commit),
        SlashCommand("pr", "[TITLE]", "Open or update a pull request; or status, watch, unwatch", _pull_request),
    )

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if not isinstance(event, api.LandingChanged | api.LandingEnded | api.PullRequestChanged):
            return
        old = landing_of(before)
        match event:
            case api.LandingChanged(job=api.LandingJob(committed=api.Committed() as committed)):
                if not (old.job and old.job.committed):
                    detail = "\n".join(committed.notes)
                    yield p.NoticeItem(text=committed.summary, tone="good", topic=TOPIC, detail=detail)
            case api.LandingEnded(error=p.Failure(message=message)) if old.job and (
                old.job.prepared or not old.job.digest
            ):
                text, _, output = message.partition("\n")
                yield p.NoticeItem(text=text, tone="bad", topic=TOPIC, detail=output, format="code")
            case api.LandingEnded(opened=api.PullRequestOpened() as opened):
                text = f"{'Opened' if opened.is_new else 'Updated'} the pull request {opened.pull_request.url}"
                yield p.NoticeItem(text=text, tone="good", topic=TOPIC)
            case api.PullRequestChanged(note=note) if note:
                yield p.NoticeItem(text=note, topic=TOPIC)
            case _:
                pass

    def panel(self, state: SessionState) -> p.Panel | None:
        if (found := landing_of(state).pull_request) is None:
            return None
        overall: RowState = "done" if found.state == "merged" else "cancelled" if found.state == "closed" else "active"
        watch = f"watched, {count(found.wakes_left, 'wake')} left" if found.wakes_left else ""
        details = tuple(filter(None, (found.url, watch)))
        rows = [
            p.PanelRow(id="pr", text=found.title or found.branch, state=overall, status=found.state, details=details)
        ]
        for number, check in enumerate(found.checks):
            mark = _ROW_STATES.get(check.state, "pending")
            rows.append(p.PanelRow(id=f"check-{number}", text=check.name, state=mark, status=check.state, depth=1))
        verb = "unwatch" if found.wakes_left else "watch"
        actions = (
            p.SlashAction(label="Refresh", line="/pr status"),
            p.SlashAction(label=verb.capitalize(), line=f"/pr {verb}"),
        )
        return p.Panel(
            id="pull_request",
            title=f"Pull request #{found.number}",
            summary=f"#{found.number} {found.summary}",
            rows=tuple(rows),
            actions=actions if found.state == "open" else (),
        )

    def activity(self, state: SessionState) -> Activity | None:
        if (job := landing_of(state).job) is None:
            return None
        if job.prepared is None:
            return Activity("Preparing the commit")
        if not job.opening or (job.prepared.plan.files and not job.committed):
            return Activity("Committing")
        return Activity("Opening the pull request" if job.is_pushed else "Pushing")
