"""The entry point. Most of a short command's time goes on imports, so it makes those cheaper first."""

import gc
import importlib
import sys


def main() -> None:
    gc.disable()  # until the command is loaded
    if "typing_extensions" not in sys.modules:  # msgspec would use it, and it brings in inspect and ast
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        importlib.import_module("msgspec")
        del sys.modules["typing_extensions"]

    from moorage.frontends.cli.program import run_program

    run_program()
