from typing import Annotated

from msgspec import Meta, Struct

from moorage.config.kinds import CommandLine, Seconds


class Worktrees(Struct, frozen=True):
    copy: Annotated[
        tuple[str, ...], Meta(description='a list of patterns as in .gitignore, such as [".env", "certs/*.pem"]')
    ] = (".env", ".env.*")
    setup: CommandLine | None = None
    setup_timeout_seconds: Seconds = 1800
