"""The command `/rename`."""

from moorage import protocol as p
from moorage.features.titles.api import TitleGenerate
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, unquoted


async def _rename(context: SlashContext) -> p.SlashResult:
    if title := unquoted(context.text):
        named = await context.call(p.SessionRename(session_id=context.session_id, title=title))
    else:
        named = await context.call(TitleGenerate(session_id=context.session_id, force=True))
    return p.SlashResult(notices=(p.NoticeItem(text=f"This session is now “{named.title}”.", is_minor=True),))


class TitleView(FeatureView):
    commands = (SlashCommand("rename", "[TITLE]", "Name this session, or let the model name it", _rename),)
