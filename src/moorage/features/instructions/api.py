"""The `[personalisation]` and `[instructions]` tables."""

from typing import Annotated

from msgspec import Meta, Struct

from moorage.config.kinds import Switch
from moorage.config.table import ConfigTable

_Name = Annotated[str, Meta(max_length=200, description="a name in quotes, of at most 200 characters")]
_Prose = Annotated[str, Meta(max_length=4000, description="text of at most 4,000 characters. Put more in AGENTS.md")]


class Personalisation(Struct, frozen=True):
    """`name` is the user's."""

    enabled: Switch = True
    name: _Name = ""
    tone: _Prose = ""


class InstructionSettings(Struct, frozen=True):
    enabled: Switch = True


PERSONALISATION = ConfigTable("personalisation", Personalisation, Personalisation())
INSTRUCTIONS = ConfigTable("instructions", InstructionSettings, InstructionSettings())
