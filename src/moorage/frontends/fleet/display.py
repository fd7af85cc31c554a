"""Draws a batch: the progress bar, a line for each result, and the summary."""

import sys
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from moorage.core.text import count, dollars, duration, one_line
from moorage.frontends.common.output import note, print_table, printable, say
from moorage.frontends.fleet.batches import Workload
from moorage.frontends.fleet.jobs import JobSpec
from moorage.frontends.fleet.records import JobResult, Progress

BAR_WIDTH = 20
PACE_SAMPLES = 100
PLAIN_LINE_SECONDS = 10
MAX_SUMMARY_ROWS = 40
NOTE_WIDTH = 50


def time_left(jobs_left: int, jobs_done: int, seconds: float) -> float | None:
    return round(jobs_left * seconds / jobs_done) if jobs_done else None


class ProgressDisplay:
    """Shows a bar on a terminal, and otherwise an occasional line. Earlier batches' results count too."""

    def __init__(self) -> None:
        self._pace: deque[tuple[float, int]] = deque(maxlen=PACE_SAMPLES)
        self._printed = ("", 0.0)
        self._shown_once: set[str] = set()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._live = Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def line(self, text: str) -> None:
        self._live.console.print(Text(printable(text))) if self._live else note(text)

    def once(self, text: str) -> None:
        if text not in self._shown_once:
            self._shown_once.add(text)
            self.line(text)

    def result(self, result: JobResult) -> None:
        check = f", check {_check(result)}" if result.check else ""
        self.line(f"{result.id}: {result.status}{check}{f'. {result.error.message}' if result.error else ''}")

    def show(self, progress: Progress, workload: Workload) -> None:
        batch, now = progress.batch, time.time()
        done, total = batch.jobs_before + progress.ended, batch.jobs_before + batch.jobs
        ceiling = f" of {dollars(batch.max_cost)}" if batch.max_cost else ""
        counts = (
            f"{done:,}/{total:,} done, {len(workload.running):,} running, "
            f"{progress.failed + progress.failed_checks:,} failed, "
            f"{dollars(batch.cost_before + progress.cost + workload.cost)}{ceiling}"
        )
        left = self._seconds_left(progress, workload, now)
        text = counts + (", stopping" if progress.stop_reason else "" if left is None else f", {duration(left)} left")
        if self._live:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(total, done, width=BAR_WIDTH), Text(text))
            self._live.update(row, refresh=True)
        elif counts != self._printed[0] and now - self._printed[1] >= PLAIN_LINE_SECONDS:
            self._printed = (counts, now)
            note(text)

    def _seconds_left(self, progress: Progress, workload: Workload, now: float) -> float | None:
        """Estimate from the pace of the latest results, without the time spent waiting for the first worker."""
        if not self._pace or not (progress.ended or workload.running):
            self._pace.clear()
            self._pace.append((progress.batch.started_at if progress.ended else now, 0))
        if progress.ended > self._pace[-1][1]:
            self._pace.append((now, progress.ended))
        since, ended_then = self._pace[0]
        return time_left(progress.batch.jobs - progress.ended, progress.ended - ended_then, now - since)


def totals(jobs: Sequence[JobSpec], results: Mapping[str, JobResult]) -> dict[str, float]:
    statuses = Counter(result.status for result in results.values())
    checks = Counter(result.check.passed for result in results.values() if result.check)
    return {
        "jobs": len(jobs),
        "completed": statuses["completed"],
        "failed": statuses["failed"],
        "cancelled": statuses["cancelled"],
        "notStarted": len(jobs) - len(results),
        "checksPassed": checks[True],
        "checksFailed": checks[False],
        "cost": sum(result.usage.cost for result in results.values()),
        "unpriced": sum(result.usage.unpriced for result in results.values()),
    }


def print_summary(jobs: Sequence[JobSpec], results: Mapping[str, JobResult], folder: Path) -> None:
    """List the jobs that need attention first."""
    ordered = sorted(results.values(), key=lambda result: (result.is_good, result.status == "cancelled"))
    rows = [_row(result) for result in ordered[:MAX_SUMMARY_ROWS]]
    if rows:
        print_table(("JOB", "STATUS", "CHECK", "STEPS", "COST", "NOTE"), rows)
        say(f"… and {len(ordered) - len(rows):,} more.\n" if len(ordered) > len(rows) else "")
    sums = totals(jobs, results)
    labels = {"completed": "completed", "failed": "failed", "cancelled": "cancelled", "notStarted": "not started"}
    sentences = [f"{count(len(jobs), 'job')}: " + ", ".join(f"{sums[k]:,} {v}" for k, v in labels.items() if sums[k])]
    if sums["checksPassed"] or sums["checksFailed"]:
        sentences.append(f"Checks: {sums['checksPassed']:,} passed, {sums['checksFailed']:,} failed")
    unpriced = f", and {count(int(sums['unpriced']), 'request')} with no known price" if sums["unpriced"] else ""
    say(". ".join([*sentences, f"Cost: {dollars(sums['cost'])}{unpriced}", f"Results are in {folder}."]))


def _row(result: JobResult) -> tuple[str, ...]:
    cost = "?" if result.usage.unpriced and not result.usage.cost else dollars(result.usage.cost)
    why = result.error.message if result.error else ""
    if result.check and not result.check.passed:
        why = result.check.output.strip().rpartition("\n")[2]
    return result.id, result.status, _check(result), str(result.steps), cost, one_line(why, NOTE_WIDTH)


def _check(result: JobResult) -> str:
    return "-" if result.check is None else "passed" if result.check.passed else "failed"
