from msgspec import Struct


class Worktrees(Struct, frozen=True):
    pass
