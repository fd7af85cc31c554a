"""Checks that a file has the structure of a Jupyter notebook."""

import json

import msgspec
from msgspec import Struct

SUFFIX = ".ipynb"
CELLS_NOTE = "[Edit can change the text of a cell. To see the JSON, Read with raw=true.]"


class _Cell(Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(Struct):
    nbformat: int
    cells: list[_Cell]


class _OldNotebook(Struct):
    """Before format 4, cells were grouped in worksheets."""

    nbformat: int
    worksheets: list[object]


def notebook_fault(content: bytes) -> str | None:
    """Return why the content is not a notebook, or None if it is one. The reason quotes none of the content."""
    try:
        value = json.loads(content)
        is_old = isinstance(value, dict) and value.get("nbformat") in (2, 3)
        msgspec.convert(value, _OldNotebook if is_old else _Notebook)
    except json.JSONDecodeError as error:
        return f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
    except msgspec.ValidationError as error:
        return f"no notebook structure: {error}"
    except (ValueError, RecursionError):
        return "invalid JSON"
    return None
