"""How a review is shown, and the commands `/review`, `/comment` and `/revert`."""

import re
from collections.abc import Iterable

from moorage import protocol as p
from moorage.core.agents import AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.text import count, one_line
from moorage.features.review import api
from moorage.features.review.state import TOPIC, comments_of, is_reviewer
from moorage.protocol.items import Item
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, bounded, say, unquoted

TEXT_WIDTH = 200
MAX_OFFERED_FILES = 200

_COMMENT = re.compile(r"""(?s)("[^"]+"|\S+?)(?::([1-9]\d{0,8})(?:-([1-9]\d{0,8}))?)?:?\s+(.+)""")


async def _review(context: SlashContext) -> p.SlashResult:
    request = api.ReviewStart(
        session_id=context.session_id,
        focus=bounded(context.text, api.MAX_COMMENT_CHARACTERS),
        environment=context.request.environment,
    )
    await context.call(request)
    return p.SlashResult(resumes_work=True)


async def _comment(context: SlashContext) -> p.SlashResult:
    session_id = context.session_id
    if context.text.lower() == "send":
        request = api.CommentsSend(session_id=session_id, environment=context.request.environment)
        return p.SlashResult(turn=await context.call(request))
    if context.text.lower() == "clear":
        comments = (await context.call(api.CommentList(session_id=session_id))).comments
        for comment in comments:
            await context.call(api.CommentRemove(session_id=session_id, comment_id=comment.id))
        return say(f"Dropped {count(len(comments), 'comment')}.")
    if not (found := _COMMENT.fullmatch(context.text)):
        raise MoorageError("usage", "Write /comment PATH:LINE TEXT for each comment, and then /comment send.")
    line, end_line = (int(number) if number else None for number in found.group(2, 3))
    added = api.CommentAdd(
        session_id=session_id,
        path=unquoted(found[1]),
        line=line,
        end_line=end_line,
        text=bounded(found[4], api.MAX_COMMENT_CHARACTERS),
    )
    return say(f"Noted at {(await context.call(added)).place}. /comment send gives the agent all your comments.")


async def _revert(context: SlashContext) -> p.SlashResult:
    if context.text:
        await context.call(api.ReviewRevert(session_id=context.session_id, path=unquoted(context.text)))
        return p.SlashResult()  # the transcript gets a notice
    if not (files := (await context.call(api.ReviewFiles(session_id=context.session_id))).files):
        return say("This session has changed no file.")
    options = (p.SlashAction(label=file.path, line=f"/revert {file.path}", detail=file.summary) for file in files)
    about = "What it replaces goes to the trash."
    return context.pick(p.Picker(title="Revert a file", about=about, options=tuple(options)[:MAX_OFFERED_FILES]))


class ReviewView(FeatureView):
    commands = (
        SlashCommand("review", "[FOCUS]", "Have a fresh read-only agent review the changes", _review),
        SlashCommand("comment", "PATH:LINE TEXT", "Comment on a change; or send, clear", _comment),
        SlashCommand("revert", "[PATH]", "Take back the changes to one file", _revert),
    )

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if isinstance(event, api.ChangeReverted):
            what = f"a hunk of {event.path}" if event.header else event.path
            back = api.RevertedChange(path=event.path, trash_ids=event.trash_ids).way_back
            yield p.NoticeItem(text=f"Reverted {what}.{back}", topic=TOPIC)
        elif isinstance(event, AgentChanged) and is_reviewer(agent := event.agent):
            if agent.status == "completed":
                yield p.NoticeItem(text="Review:", topic=TOPIC, detail=agent.result, format="markdown")
            elif agent.status == "failed":
                yield p.NoticeItem(text="The review failed.", tone="bad", topic=TOPIC, detail=agent.result)

    def panel(self, state: SessionState) -> p.Panel | None:
        if not (comments := comments_of(state)):
            return None
        rows = tuple(
            p.PanelRow(id=c.id, text=one_line(c.text, TEXT_WIDTH), state="pending", details=(c.place,), opens="/diff")
            for c in comments
        )
        actions = (
            p.SlashAction(label="Send", line="/comment send"),
            p.SlashAction(label="Drop", line="/comment clear"),
        )
        summary = count(len(comments), "unsent comment")
        return p.Panel(id="review", title="Comments", summary=summary, rows=rows, actions=actions)
