"""Lists skills among the slash commands."""

from collections.abc import Sequence

from moorage.core.text import one_line
from moorage.features.skills.api import SkillList
from moorage.protocol.view import SlashInfo
from moorage.view.feature import FeatureView
from moorage.view.slash import Perform

HELP_WIDTH = 200


class SkillView(FeatureView):
    async def prompts(self, perform: Perform, cwd: str, environment: dict[str, str] | None) -> Sequence[SlashInfo]:
        skills = (await perform(SkillList(cwd=cwd, environment=environment))).skills
        return [
            SlashInfo(
                name=skill.name,
                arguments=skill.argument_hint,
                help=one_line(skill.description, HELP_WIDTH),
                is_prompt=True,
            )
            for skill in skills
            if skill.status in ("on", "pinned") and skill.is_for_user
        ]
