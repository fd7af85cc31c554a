from moorage.runtime.feature import Feature


class Worktrees(Feature):
    pass
