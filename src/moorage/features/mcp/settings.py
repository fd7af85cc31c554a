"""An `[mcp.NAME]` table, or an entry of `.mcp.json`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Seconds, Switch, Text

_Words = Annotated[tuple[str, ...], Meta(description='a list of texts, such as ["a", "b"]')]


class OAuthSettings(Struct, frozen=True):
    """For a server whose OAuth clients are registered by hand."""

    client_id: Text | None = None
    client_secret: Text | None = None
    issuer: Text | None = None
    scope: Text | None = None
    redirect_port: Annotated[int, Meta(ge=0, le=65535, description="a port number")] = 0
    redirect_host: Annotated[Literal["127.0.0.1", "localhost"], Meta(description="127.0.0.1 or localhost")] = (
        "127.0.0.1"
    )


class ServerDefinition(Struct, frozen=True):
    command: Annotated[str | tuple[str, ...], Meta(description='a program, as "prog" or ["prog", "--flag"]')] = ()
    args: _Words = ()
    env: dict[str, str] = {}
    cwd: Text | None = None
    url: Text | None = None
    headers: dict[str, str] = {}
    type: Annotated[
        Literal["stdio", "local", "http", "streamable-http", "streamablehttp", "remote", "sse"],
        Meta(description="stdio, http or sse"),
    ] = "http"
    oauth: OAuthSettings = OAuthSettings()
    description: Annotated[str, Meta(description="some text in quotes")] = ""
    tools: _Words = ("*",)
    enabled: Switch = True
    sandbox: Switch | None = None
    startup_timeout_seconds: Seconds = 60
    timeout_seconds: Seconds = 600
    idle_seconds: Seconds = 600
