"""The error that a tool reports to the model."""

from collections.abc import Sequence

MAX_NAMED = 10


class ToolError(Exception):
    """A problem with a file or an argument that the model can fix. The message says how."""


def first_few(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
