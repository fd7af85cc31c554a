"""Programs that run inside the sandbox, on a bare interpreter. They import nothing from Moorage."""

import importlib.util
import marshal
from functools import cache
from pathlib import Path


@cache
def source(name: str) -> str:
    return Path(__file__).with_name(f"{name}.py").read_text()


@cache
def compiled(name: str) -> bytes:
    """Return the program as a `.pyc` file for this interpreter, which then need not compile it at each start."""
    header = importlib.util.MAGIC_NUMBER + bytes(12)
    return header + marshal.dumps(compile(source(name), f"{name}.py", "exec"))
