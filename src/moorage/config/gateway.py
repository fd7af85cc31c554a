"""The `[gateway]` table. A project's own configuration cannot change it."""

from typing import Annotated

from msgspec import Meta, Struct


class Gateway(Struct, frozen=True):
    folders: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(/|~/|~$)[^\x00]*$")], ...] | None,
        Meta(description='a list of absolute folders, such as ["~/code"]'),
    ] = None
    label: Annotated[str, Meta(pattern=r"\S", max_length=80, description="a name of up to 80 characters")] | None = None
