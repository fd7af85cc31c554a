"""What 200 skills and 200 MCP tools add to the first request, and to a warm `moorage run`.

Two roots, one bare and one crowded, take turns, so that both meet the same load on the machine.
"""

import os
import runpy
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from moorage.testing import Call, Reply, ScriptedModel

RUNS = 41
MAX_GROWTH_BYTES = 12_000
MAX_RATIO = 1.25

crowd = runpy.run_path(str(Path(__file__).parents[1] / "tests/features/crowd.py"))["crowd"]


def moorage(folder, *words):
    environment = {"HOME": str(folder), "MOORAGE_HOME": str(folder / "root"), "PATH": os.defpath}
    began = time.monotonic()
    command = [Path(sys.executable).with_name("moorage"), *words]
    subprocess.run(command, cwd=folder / "ws", env=environment, check=True, capture_output=True)
    return time.monotonic() - began


with ExitStack() as stack:
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    model = stack.enter_context(ScriptedModel())
    bare, crowded = folders = scratch / "a", scratch / "b"
    for folder in folders:
        for name in ("root", "ws"):
            (folder / name).mkdir(parents=True)
        (folder / "root/config.toml").write_text(model.config() + (crowd(folder / "ws") if folder == crowded else ""))
        stack.callback(moorage, folder, "host", "stop")

    model.play([Reply(calls=[Call("load_tools", {"group": "crowd"})]), "Done."])
    moorage(crowded, "run", "Load the tools.")
    assert sum(name.startswith("mcp__") for name in model.requests[-1].tools) == 200

    model.play(lambda _: "Done.")
    pairs = [[moorage(folder, "run", "Go.") for folder in folders] for _ in range(RUNS + 1)][1:]
    growth = len(model.requests[-1].raw) - len(model.requests[-2].raw)
    ratio = median(second / first for first, second in pairs)
    first, second = (median(times) * 1e3 for times in zip(*pairs, strict=True))
    print(f"first request: {len(model.requests[-2].raw):,} bytes bare, {growth:+,} crowded")
    print(f"warm run: {first:.0f} ms bare, {second:.0f} ms crowded: {ratio:.2f}x, the median of {RUNS} pairs")
sys.exit(growth >= MAX_GROWTH_BYTES or ratio >= MAX_RATIO)
