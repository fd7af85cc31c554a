"""Regular expressions that are compiled on first use.

Compiling the constants of every module would take a twentieth of the host's start-up, and most turns use few of them.
"""

import re
from typing import TYPE_CHECKING, Any


class _LazyPattern:
    """Has the methods and attributes of `re.Pattern`. The functions of `re` do not take it as their first argument."""

    def __init__(self, pattern: str | bytes, flags: int = 0) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, found)
        return found


if TYPE_CHECKING:
    lazy_pattern = re.compile
else:
    lazy_pattern = _LazyPattern
