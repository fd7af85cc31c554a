import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from benchmarks.compare.report import ROWS, report
from benchmarks.compare.worker import namespace_failure
from benchmarks.compare.workloads import FULL

PROJECT = Path(__file__).parents[2]


def compare(*options):
    if failure := namespace_failure():
        pytest.skip(failure)
    command = [sys.executable, "-m", "benchmarks.compare", "--agents", "moorage", "--small", *options]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)


def whole_table(text):
    lines = [line for line in text.partition("For docs/")[2].splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines[1:]]


@pytest.mark.e2e
def test_every_workload_gives_a_figure_for_moorage():
    done = compare()
    assert done.returncode == 0, done.stderr
    *figures, recovers = (cells[0] for cells in whole_table(done.stdout))
    assert [float(cell.split()[0].replace(",", "")) > 0 for cell in figures] == [True] * (len(ROWS) - 1)
    assert recovers == "yes"


@pytest.mark.e2e
def test_an_agent_that_only_litters_gets_no_figure_and_leaves_nothing_in_tmp(tmp_path):
    litter, program = Path("/tmp", uuid.uuid4().hex), tmp_path / "agent"
    program.write_text(f"#!/bin/sh\ntouch {litter} && echo It made a file. >&2\n")
    program.chmod(0o700)
    done = compare("--work", "stream", "--baseline", str(program))
    assert done.returncode == 1 and not litter.exists()
    assert "Baseline failed in check: The run did not end with the model's answer. It made a file." in done.stderr
    ((ours, theirs, ratio, _),) = whole_table(done.stdout)
    assert ours.endswith(" ms") and (theirs, ratio) == ("-", "")


def test_times_are_medians_memory_is_the_peak_and_each_ratio_is_held_to_its_aim():
    results = {
        "moorage": {"step": [9, 10, 500], "memory": [60, 100, 70]},
        "claude": {"memory": [200]},
        "pi": {"step": [20]},
    }
    assert whole_table(report(results, FULL)) == [
        ["10.0 ms", "-", "20.0 ms", "0.50 of pi", "0.6, met"],
        ["100 MB", "200 MB", "-", "0.50 of Claude Code", "0.45, **missed**"],
    ]
