"""Chooses between the plain printer and the terminal's, which is slow to import."""

import os
import sys

from moorage.frontends.cli.printer import Printer


def open_printer(*, whole: bool) -> Printer:
    stream = sys.stdout if whole else sys.stderr
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return Printer(whole=whole)
    from moorage.frontends.cli.terminal import TerminalPrinter

    return TerminalPrinter(whole=whole)
