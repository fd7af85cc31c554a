"""Moorage as an agent of Harbor, the runner of Terminal-Bench: `harbor run -a moorage.harbor:Moorage`.

This runs in Harbor's process. It installs this very copy of Moorage into the task's container, which is the sandbox.
"""

import asyncio
import json
import shlex
import tempfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import tomlkit
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage
from pydantic import Field

from moorage.config.headers import ANTHROPIC_VARIABLE
from moorage.config.providers import provider_named
from moorage.core.values import Effort
from moorage.version import VERSION

INSTALLED = "/installed-agent"
PROGRAM = f"{INSTALLED}/venv/bin/moorage"
ROOT = "/tmp/moorage-root"
REPORT_SECONDS = 120
LIMIT_REACHED = 4  # an exit status. The verifier still judges the work

_GET_UV = f"curl -LsSf https://astral.sh/uv/install.sh | env UV_UNMANAGED_INSTALL={INSTALLED}/uv sh"


class HarborOptions(InstalledAgentOptions):  # type: ignore[misc]
    reasoning_effort: Effort | None = Field(default=None, description="The model's effort.")
    max_cost: float | None = Field(default=None, gt=0, description="US dollars for one task.")
    max_steps: int | None = Field(default=None, ge=1, description="Replies of the model for one task.")
    timeout: int | None = Field(default=None, ge=1, description="Seconds for one task. The model is told of them.")


class Moorage(BaseInstalledAgent):  # type: ignore[misc]
    capabilities = AgentCapabilities(
        atif=True, native_config=True, native_web_tools=True, reasoning_effort=True, skills=True, mcp_servers=True
    )
    options_model = HarborOptions

    @staticmethod
    def name() -> str:
        return "moorage"

    def version(self) -> str:
        return VERSION

    async def install(self, environment: BaseEnvironment) -> None:
        """Installs Moorage in a virtual environment, so that the task's Python stays as it is."""
        if (await environment.exec(command="command -v uv", user="root")).return_code:
            await self.ensure_system_dependencies(environment, ("curl",))
            await self.exec_as_root(environment, _GET_UV)
        with tempfile.TemporaryDirectory() as folder:
            wheel = await asyncio.to_thread(pack_wheel, Path(folder))
            await environment.upload_file(wheel, f"{INSTALLED}/{wheel.name}")
        await self.exec_as_root(
            environment,
            f'export PATH="$PATH:{INSTALLED}/uv" UV_PYTHON_INSTALL_DIR={INSTALLED}/python && cd {INSTALLED} && '
            f"uv venv -q --python '>=3.11' venv && uv pip install -q --compile-bytecode --python venv {wheel.name}",
        )

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self.model_name:
            raise ValueError("Moorage needs a model, such as -m anthropic/claude-sonnet-5-5.")
        await self._configure(environment, self.render_instruction(instruction))
        options, logs = self.options, shlex.quote(str(self.environment_logs_dir))
        limits = {"--max-cost": options.max_cost, "--max-steps": options.max_steps, "--timeout": options.timeout}
        words = [PROGRAM, "run", "--mode", "full", "--on-approval", "deny", "-m", self.model_name]
        words += [word for flag, value in limits.items() if value for word in (flag, str(value))]
        # `wait` covers child agents that are still at work when the turn ends.
        work = f"{shlex.join(words)} - < {ROOT}/task.md && {PROGRAM} wait >/dev/null"
        command = f"{{ {work} || [ $? = {LIMIT_REACHED} ]; }} 2>&1 | tee {logs}/moorage.txt"
        try:
            await self.exec_as_agent(environment, command, env=self._variables())
        finally:  # also when Harbor's own time limit cancels this
            await asyncio.shield(self._report(environment, logs))

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Reports the usage of the whole root, which includes child agents and summaries."""
        try:
            rows = json.loads((self.logs_dir / "usage.json").read_bytes())
        except (OSError, ValueError):
            return
        used = {
            row["key"]: ModelUsage(
                n_input_tokens=row["input"] + row["cacheRead"] + row["cacheWrite"],
                n_cache_tokens=row["cacheRead"],
                n_output_tokens=row["output"],
                cost_usd=row["cost"],
            )
            for row in rows
        }
        context.model_usage = used
        context.n_input_tokens = sum(usage.n_input_tokens for usage in used.values())
        context.n_cache_tokens = sum(usage.n_cache_tokens for usage in used.values())
        context.n_output_tokens = sum(usage.n_output_tokens for usage in used.values())
        costs = [usage.cost_usd for usage in used.values() if usage.cost_usd is not None]
        context.cost_usd = sum(costs) if costs else None
        context.metadata = {"requests_of_unknown_cost": sum(row["unpriced"] for row in rows)}

    async def _configure(self, environment: BaseEnvironment, instruction: str) -> None:
        await self.exec_as_agent(environment, f"mkdir -p -m 700 {ROOT}")
        for name, content in (("task.md", instruction), ("config.toml", tomlkit.dumps(self._settings()))):
            await self._upload_config_text(environment, content=content, remote_path=f"{ROOT}/{name}", filename=name)
        if self.skills_dir:
            await self.exec_as_agent(environment, f"cp -R {shlex.quote(self.skills_dir)}/. {ROOT}/skills")

    def _settings(self) -> dict[str, Any]:
        source = self.config_source
        is_a_file = isinstance(source, Path)
        settings: dict[str, Any] = tomlkit.parse(source.read_text("utf-8-sig")).unwrap() if is_a_file else source or {}
        if self.options.reasoning_effort:
            settings["effort"] = self.options.reasoning_effort
        if self.options.disable_web_search:
            settings.setdefault("permissions", {}).setdefault("deny", []).extend(["WebFetch", "WebSearch"])
        for server in self.mcp_servers:
            where = {"command": server.command, "args": server.args} if server.command else {"url": server.url}
            settings.setdefault("mcp", {})[server.name] = where | {"type": server.transport}
        return settings

    def _variables(self) -> dict[str, str]:
        """Returns the variables for the container: only those of the chosen provider."""
        provider = provider_named(self.model_name.partition("/")[0])
        names = [*provider.key_env, provider.url_env] if provider else []
        names += [ANTHROPIC_VARIABLE] if provider and provider.id == "anthropic" else []
        return {name: value for name in names if name and (value := self._get_env(name))} | {"MOORAGE_HOME": ROOT}

    async def _report(self, environment: BaseEnvironment, logs: str) -> None:
        """Stopping the host ends the agent's work, and leaves the servers that it started running for the verifier."""
        commands = (
            f"sessions export --format atif -o {logs}/trajectory.json",
            f"sessions export -o {logs}/session.jsonl",
            f"usage --by model --json > {logs}/usage.json",
            "host stop",
        )
        script = "; ".join(f"{PROGRAM} {command}" for command in commands)
        await environment.exec(command=script, env=self._variables(), timeout_sec=REPORT_SECONDS)


def pack_wheel(folder: Path) -> Path:
    """Packs the installed package as a wheel, so that this copy is measured, whether it was released or not."""
    package, about = Path(__file__).parent, distribution("moorage")
    wheel, info = folder / f"moorage-{VERSION}-py3-none-any.whl", f"moorage-{VERSION}.dist-info"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted(package.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(package.parent))
        for name in ("METADATA", "WHEEL", "entry_points.txt"):
            archive.writestr(f"{info}/{name}", about.read_text(name) or "")
        archive.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in (*archive.namelist(), f"{info}/RECORD")))
    return wheel
