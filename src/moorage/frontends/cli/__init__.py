"""The command line."""

import importlib
import sys

# msgspec uses typing_extensions if it can, which brings in inspect and ast: a tenth of a warm run, for nothing.
if "typing_extensions" not in sys.modules:
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("msgspec")
    finally:
        del sys.modules["typing_extensions"]
