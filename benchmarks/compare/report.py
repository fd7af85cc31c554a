"""Turns the samples into two Markdown tables: the README's, and the whole one of docs/performance.md."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.compare.agents import TITLES
from benchmarks.compare.install import PACKAGES
from benchmarks.compare.workloads import Samples, Size

Results = Mapping[str, Samples]  # by agent


class Row(NamedTuple):
    """Moorage's figure is divided by that of `peer`. The aim is met if that ratio is no more than `aim`."""

    sample: str
    label: str
    unit: str
    peer: str | None = None
    aim: float | None = None
    summary: Callable[[Sequence[float]], float] = median

    def figure(self, samples: Samples) -> float | None:
        return self.summary(samples[self.sample]) if samples.get(self.sample) else None


ROWS = (
    Row("warm", "One short turn, from launch to exit", "ms", "codex", 0.5),
    Row("cold", "The same, with no host running yet", "ms", "claude", 1.4),
    Row("step", "A step whose command only reads", "ms", "pi", 0.6),
    Row("writing_step", "A step whose command writes a file", "ms", "pi"),
    Row("memory", "Memory in a turn of {steps:,} steps", "MB", "claude", 0.45, max),
    Row("disk", "Disk used, for each byte of output", "bytes", "pi"),
    Row("stream", "An answer of {chunks:,} chunks", "ms", "codex"),
    Row("sessions_time", "{sessions:,} sessions at once, time", "s", "codex", 0.2),
    Row("sessions_memory", "{sessions:,} sessions at once, memory", "MB", "codex", 0.35, max),
    Row("first_turn", "First turn in a repository of {files:,} files", "ms", "codex", 2),
    Row("later_turn", "Later turns there", "ms", "codex", 1.2),
    Row("recovers", "Finishes the turn unaided if killed during a command", "yes or no", summary=min),
)
NOT_IN_README = ("disk", "stream", "sessions_time", "later_turn")


def report(results: Results, size: Size) -> str:
    rows = [row for row in ROWS if any(row.figure(samples) is not None for samples in results.values())]
    figures = {
        row: [row.label.format(**size._asdict()), *(_cell(row, samples) for samples in results.values())]
        for row in rows
    }
    short = [figures[row] for row in rows if row.sample not in NOT_IN_README]
    whole = [[*figures[row], *_comparison(row, results)] for row in rows]
    versioned = [
        f"{TITLES[name]} {PACKAGES[name][0].version}" if name in PACKAGES else TITLES[name] for name in results
    ]
    parts = [
        "For README.md:",
        _table(["", *(TITLES[name] for name in results)], short),
        "For docs/performance.md:",
        f"Measured in one run on {_machine()}.",
        _table(["", *versioned, "Moorage's ratio", "Aim"], whole),
    ]
    return "\n\n".join(parts)


def _cell(row: Row, samples: Samples) -> str:
    figure = row.figure(samples)
    if figure is None:
        return "-"
    if row.unit == "yes or no":
        return "yes" if figure else "no"
    return f"{figure:,.{1 if figure < 50 else 0}f} {row.unit}"


def _comparison(row: Row, results: Results) -> list[str]:
    """The ratio and the aim. With a baseline, every ratio is against that."""
    peer = "baseline" if "baseline" in results and row.peer else row.peer
    ours, theirs = row.figure(results.get("moorage", {})), row.figure(results.get(peer or "", {}))
    if not (peer and ours and theirs):
        return ["", ""]
    ratio = round(ours / theirs, 2)
    has_aim = row.aim is not None and peer == row.peer
    verdict = "met" if ratio <= (row.aim or 0) else "**missed**"
    return [f"{ratio:.2f} of {TITLES[peer]}", f"{row.aim:g}, {verdict}" if has_aim else ""]


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    first, *rest = (re.sub(" +", " ", f"| {' | '.join(cells)} |") for cells in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def _machine() -> str:
    named = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores ({named[1] if named else platform.machine()})"
    return f"{cores}, with Linux {'.'.join(platform.release().split('.')[:2])} and Python {platform.python_version()}"
