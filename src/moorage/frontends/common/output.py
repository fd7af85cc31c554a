"""Printing, and the exit statuses. What a model or a command wrote never reaches a terminal as control codes."""

import contextlib
import sys
import time
from collections.abc import Sequence
from enum import IntEnum

import msgspec

from moorage.protocol import Event, TurnInfo, UnknownEvent

_CONTROLS = (*range(9), *range(11, 32), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}
_USAGE_CODES = ("usage", "invalid_request", "invalid_config", "no_model", "not_found", "ambiguous", "unknown_operation")
_LIMIT_CODES = ("max_steps", "max_cost", "timeout", "repeating", "token_budget", "output_limit")


class Exit(IntEnum):
    COMPLETED = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    LIMIT = 4
    CANCELLED = 130


def exit_for(code: str) -> Exit:
    return Exit.USAGE if code in _USAGE_CODES else Exit.LIMIT if code in _LIMIT_CODES else Exit.FAILED


def exit_of(turn: TurnInfo) -> Exit:
    if turn.status == "failed":
        return exit_for(turn.error.code if turn.error else "")
    return {"completed": Exit.COMPLETED, "cancelled": Exit.CANCELLED}.get(turn.status, Exit.WAITING)


def printable(text: str) -> str:
    """Escapes control characters. It does not drop them, since an approval must show its whole command."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def local_time(moment: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(moment))


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    with contextlib.suppress(OSError):  # progress is not worth failing for
        print(printable(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    encoded = msgspec.json.encode(value)
    _write_line(msgspec.json.format(encoded) if sys.stdout.isatty() else encoded)


def print_event(session_id: str, event: Event | UnknownEvent) -> None:
    fields = event.data if isinstance(event, UnknownEvent) else msgspec.to_builtins(event)
    _write_line(msgspec.json.encode({"seq": event.seq, "type": fields["type"], "sessionId": session_id, **fields}))


def _write_line(encoded: bytes) -> None:
    for separator in ("\x85", "\u2028", "\u2029"):  # many readers would end the line there
        encoded = encoded.replace(separator.encode(), b"\\u%04x" % ord(separator))
    sys.stdout.buffer.write(encoded + b"\n")
    sys.stdout.buffer.flush()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numbers_from: int | None = None) -> None:
    """The columns from `numbers_from` on are aligned right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    pads = [str.ljust if numbers_from is None or n < numbers_from else str.rjust for n in range(len(header))]
    for row in (header, *rows):
        say("  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip())
