"""The tables that decide what the agent is told: each of them can be switched off."""

from typing import Annotated

from msgspec import Meta, Struct

from moorage.config.kinds import Switch

_Name = Annotated[str, Meta(max_length=200, description="a name in quotes, of at most 200 characters")]
_Prose = Annotated[str, Meta(max_length=4000, description="text of at most 4,000 characters. Put more in AGENTS.md")]


class Personalisation(Struct, frozen=True):
    """`name` is the user's."""

    enabled: Switch = True
    name: _Name = ""
    tone: _Prose = ""


class Instructions(Struct, frozen=True):
    enabled: Switch = True
