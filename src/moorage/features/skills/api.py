"""The operations on skills. A prompt that begins with `/name` invokes one; the host expands it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Switch
from moorage.config.table import ConfigTable
from moorage.core.values import Open, Value
from moorage.protocol.base import Operation

SkillStatus = Open[Literal["on", "pinned", "off", "skipped"]]


class SkillInfo(Value, frozen=True, kw_only=True):
    """`status` is on, pinned, off or skipped (see `reason`). `source` is its file, or built-in."""

    name: str
    description: str
    source: str
    status: SkillStatus = "on"
    reason: str = ""
    argument_hint: str = ""
    is_for_user: bool = True  # whether `/name` invokes it


class Skills(Value, frozen=True, kw_only=True):
    skills: tuple[SkillInfo, ...]


class SkillList(Operation[Skills], frozen=True, kw_only=True):
    """Lists the skills and commands that a session in this folder would have."""

    operation = "skill.list"
    access = "read"
    cwd: str
    environment: dict[str, str] | None = None


_SkillNames = Annotated[tuple[str, ...], Meta(description='a list of skills\' names, such as ["review"]')]


class SkillSettings(Struct, frozen=True):
    enabled: Switch = True
    pinned: _SkillNames = ()
    disabled: _SkillNames = ()


SKILLS = ConfigTable("skills", SkillSettings, SkillSettings())
