"""The command `/mcp`, and the servers' prompts as slash commands."""

from collections.abc import Sequence

from moorage import protocol as p
from moorage.core.text import count, one_line
from moorage.features.mcp.api import McpList, McpPromptList, McpServerInfo
from moorage.view.feature import FeatureView
from moorage.view.slash import Perform, SlashCommand, SlashContext, say

DESCRIPTION_WIDTH = 100


async def _command(context: SlashContext) -> p.SlashResult:
    name, environment = context.text or None, context.request.environment
    wanted = McpList(cwd=await context.cwd(), name=name, check=name is not None, environment=environment)
    servers = (await context.call(wanted)).servers
    if not servers:
        return say("There are no MCP servers. `moorage mcp add` adds one.")
    if name is None:
        options = tuple(
            p.SlashAction(label=each.name, line=f"/mcp {each.name}", detail=f"{_state(each)} · {each.target}")
            for each in servers
        )
        return context.pick(
            p.Picker(title="MCP servers", about="Choose one to start it and see its tools.", options=options)
        )
    server = servers[0]
    advice = {
        "untrusted": "Read that file, and run `moorage trust` to use it.",
        "needs_login": f"Sign in with `moorage mcp login {server.name}`.",
    }.get(server.status, server.problem and f"The cause: {server.problem.rstrip('.')}.")
    tools = "\n".join(f"{tool.name}  {one_line(tool.description, DESCRIPTION_WIDTH)}" for tool in server.tools)
    text = f"{server.name} is {_state(server)}. It comes from {server.source}. {advice}".rstrip()
    return say(text, "warning" if advice else "info", detail=tools)


def _state(server: McpServerInfo) -> str:
    return server.status.replace("_", " ") + (f", with {count(len(server.tools), 'tool')}" if server.tools else "")


class McpView(FeatureView):
    commands = (SlashCommand("mcp", "[SERVER]", "List the MCP servers, or check one", _command),)

    async def prompts(self, perform: Perform, cwd: str, environment: dict[str, str] | None) -> Sequence[p.SlashInfo]:
        return [
            p.SlashInfo(
                name=prompt.name,
                arguments=" ".join(name if name in prompt.required else f"[{name}]" for name in prompt.arguments),
                help=prompt.description,
                is_prompt=True,
            )
            for prompt in (await perform(McpPromptList(cwd=cwd, environment=environment))).prompts
        ]
