"""Parses the command line, runs the command, and turns every failure into a sentence and an exit status."""

import gc
import io
import os
import sys
from pathlib import Path
from typing import NoReturn

from moorage.core.errors import MoorageError
from moorage.frontends.cli.parser import parse
from moorage.frontends.common.output import Exit, exit_for, note


def run_program() -> NoReturn:
    sys.stdout, sys.stderr = (stream or Path(os.devnull).open("w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    status = _run()
    try:
        sys.stdout.flush()
    except OSError as error:
        status = _report_os_error(error)
    os._exit(status)  # tearing the interpreter down would add a tenth to a warm run


def _run() -> int:
    try:
        handler, args = parse(sys.argv[1:])
        gc.freeze()
        gc.enable()
        return int(handler(args) or 0)
    except MoorageError as error:
        note(f"moorage: {error.message}")
        return exit_for(error.code)
    except SystemExit as leaving:  # argparse raises it after -h, and stdout must still be flushed
        return int(leaving.code or 0)
    except KeyboardInterrupt:
        return Exit.CANCELLED
    except OSError as error:
        return _report_os_error(error)


def _report_os_error(error: OSError) -> int:
    if not isinstance(error, BrokenPipeError):  # `| head` has read all that it wants
        note(f"moorage: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
    return Exit.FAILED
