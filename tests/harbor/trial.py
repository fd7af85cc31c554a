"""Runs the task through Harbor's own command, with a scripted model. It is started in a network namespace."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from moorage.core.values import Usage
from moorage.testing import Call, Reply, ScriptedModel
from tests.frontends.acp.peers import enter

HERE = Path(__file__).parent
USED = Usage(input=1000, cache_read=3000, output=100)
SERVE = "python3 -m http.server 8123 --bind 127.0.0.1"
AWAIT = "until (: < /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.1; done"
CALLS = [
    Call("Write", {"file_path": "site/greeting.txt", "content": "hello"}),
    Call("Bash", {"command": SERVE, "workdir": "site", "run_in_background": True}),
    Call("Bash", {"command": AWAIT}),
]


def main(harbor, jobs, ending):
    enter()
    is_late = ending == "late"
    last = Reply("Done.", usage=USED, stall=threading.Event() if is_late else None)
    with ScriptedModel([Reply(calls=CALLS, usage=USED), last], key="the-key-of-this-test") as model:
        words = ["run", "-p", HERE / "task", "-o", jobs, "-e", "bubblewrap_environment:Bubblewrap"]
        words += ["-a", "moorage.harbor:Moorage", "-m", "anthropic/claude-sonnet-5-5", "--ak", "max_cost=5"]
        words += ["--ak", "reasoning_effort=low", *(["--agent-timeout-multiplier", "0.2"] if is_late else [])]
        variables = {"ANTHROPIC_API_KEY": "the-key-of-this-test", "ANTHROPIC_BASE_URL": model.url}
        variables |= {"PYTHONPATH": str(HERE), "TASK_TOOLS": sys.prefix, "HARBOR_TELEMETRY": "0"}
        variables |= {"TASK_PYTHON": f"{sys.base_prefix}/bin", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        subprocess.run([harbor, *words], env=os.environ | variables, check=True)
        assert model.requests[0].body["output_config"] == {"effort": "low"}
        assert b"ended after $5.00" in model.requests[0].raw


if __name__ == "__main__":
    main(*sys.argv[1:])
