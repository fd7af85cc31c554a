import json
import subprocess
from pathlib import Path

import pytest

from tests.frontends.acp.peers import PROJECT, isolate

HARBOR = PROJECT / ".venv/harbor"


@pytest.mark.e2e
@pytest.mark.skipif(not (HARBOR / "installed").exists(), reason="needs Harbor: run .ci/install-harbor")
@pytest.mark.parametrize(("ending", "replies", "error"), [("done", 2, None), ("late", 1, "AgentTimeoutError")])
def test_harbor_installs_and_runs_us_and_reports_reward_cost_and_trajectory(tmp_path, ending, replies, error):
    words = (str(HARBOR / "bin/harbor"), str(tmp_path / "jobs"), ending)
    done = isolate(Path(__file__).with_name("trial.py"), *words, home=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (trial,) = (tmp_path / "jobs").glob("*/task*")
    result = json.loads((trial / "result.json").read_text())
    assert (result["exception_info"] or {}).get("exception_type") == error
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    used = result["agent_result"]
    assert (used["n_input_tokens"], used["n_cache_tokens"]) == (4000 * replies, 3000 * replies)

    trajectory = trial / "agent/trajectory.json"
    assert 0 < used["cost_usd"] == pytest.approx(json.loads(trajectory.read_text())["final_metrics"]["total_cost_usd"])
    subprocess.run([HARBOR / "bin/python", "-m", "harbor.utils.trajectory_validator", trajectory], check=True)
    assert "the-key-of-this-test" not in "".join(file.read_text() for file in (trial / "agent").glob("*.*"))
