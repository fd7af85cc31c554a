"""The tables [gateway] and [notify]. A project's own configuration has no say in either."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Url, Variable


class Gateway(Struct, frozen=True):
    folders: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(/|~/|~$)[^\x00]*$")], ...] | None,
        Meta(description='a list of absolute folders, such as ["~/code"]'),
    ] = None
    label: Annotated[str, Meta(pattern=r"\S", max_length=80, description="a name of up to 80 characters")] | None = None


class Notify(Struct, frozen=True):
    url: Url
    format: Annotated[Literal["ntfy", "slack", "json"], Meta(description='"ntfy", "slack" or "json"')] | None = None
    token_env: Variable | None = None
    link: Url | None = None
    events: Annotated[
        tuple[Literal["needs_input", "finished"], ...], Meta(description='a list of "needs_input" and "finished"')
    ] = ("needs_input", "finished")
    after_seconds: Annotated[float, Meta(ge=0, le=3600, description="a number of seconds from 0 to 3600")] = 0
