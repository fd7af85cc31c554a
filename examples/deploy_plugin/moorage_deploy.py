"""Lets the agent ask another system for a deployment, exactly once, even if the host dies meanwhile.

The two meet in a folder. The tool makes `ID/VERSION` there, and the other system answers with `ID.result`.
"""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from moorage import plugin
from moorage import protocol as p

POLL_SECONDS = 0.2


class Settings(Struct, frozen=True):
    folder: Annotated[str, Meta(description="the folder that the deployer watches")] = "~/deploys"


SETTINGS = plugin.ConfigTable("deploy", Settings, Settings())


class DeployFinished(plugin.FeatureEvent, frozen=True, kw_only=True, tag="deploy.finished"):
    version: str
    result: str


class DeployHistory(plugin.Slice, frozen=True):
    reads = (DeployFinished,)
    finished: tuple[DeployFinished, ...] = ()

    def apply(self, event: plugin.Event, state: plugin.State) -> Self:
        assert isinstance(event, DeployFinished)
        return type(self)((*self.finished, event))


class Arguments(Struct, frozen=True):
    version: Annotated[str, Meta(pattern=r"^\w[\w.-]{0,50}\Z")]


class Intent(plugin.Value, frozen=True):
    request: str


class Deploy(plugin.Tool[Arguments, Intent]):
    name = "Deploy"
    description = "Deploy a version, and wait for the result."
    only_waits = True

    async def prepare(self, arguments: Arguments, call: plugin.CallContext) -> plugin.Plan[Intent]:
        """Changes nothing. The host stores the intent, with its random id, before `run` begins."""
        folder = Path((await call.config(SETTINGS)).folder)
        request = await asyncio.to_thread(folder.expanduser) / secrets.token_hex(8)
        access = plugin.Access("call", beyond="It deploys, which is outside the sandbox.")
        return plugin.Plan(title=arguments.version, intent=Intent(str(request)), access=access)

    async def run(self, arguments: Arguments, intent: Intent, call: plugin.CallContext) -> plugin.Result:
        """After a crash this runs again with the same intent, and so finds the request that it made."""
        request = Path(intent.request)
        await asyncio.to_thread((request / arguments.version).mkdir, parents=True, exist_ok=True)
        answer = request.with_suffix(".result")
        while not await asyncio.to_thread(answer.exists):  # noqa: ASYNC110 (another process writes it)
            await asyncio.sleep(POLL_SECONDS)
        result = (await asyncio.to_thread(answer.read_text)).strip()
        return plugin.Result(result, events=[DeployFinished(version=arguments.version, result=result)])


async def list_deploys(context: plugin.SlashContext) -> p.SlashResult:
    rows = [row.text for panel in await context.panels() if panel.id == "deploys" for row in panel.rows]
    return plugin.say("\n".join(rows) or "This session has deployed nothing.")


class DeployView(plugin.FeatureView):
    commands = (plugin.SlashCommand("deploys", "", "List this session's deployments", list_deploys),)

    def items(self, event: plugin.Event, before: plugin.State) -> Iterable[p.NoticeItem]:
        if isinstance(event, DeployFinished):
            yield p.NoticeItem(text=f"The deployment of {event.version} has ended.", topic="deploy")

    def panel(self, state: plugin.State) -> p.Panel | None:
        finished = state.slice(DeployHistory).finished
        rows = tuple(
            p.PanelRow(id=str(each.seq), text=f"{each.version}: {each.result}", state="done") for each in finished
        )
        return p.Panel(id="deploys", title="Deployments", rows=rows) if rows else None


class Deploys(plugin.Feature):
    events = (DeployFinished,)
    slice = DeployHistory
    config_tables = (SETTINGS,)

    def tools(self) -> Sequence[plugin.Tool[Any, Any]]:
        return [Deploy()]

    def view(self) -> plugin.FeatureView:
        return DeployView()
