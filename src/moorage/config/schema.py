"""The keys of `config.toml`. Features add their own tables, each a `ConfigTable`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.gateway import Gateway
from moorage.config.kinds import (
    Api,
    Effort,
    ModelName,
    Proxy,
    Rate,
    RuleList,
    Seconds,
    Switch,
    Text,
    Tokens,
    Url,
    Variable,
)
from moorage.core.values import MODES, Mode

# A name or a bracketed address with an optional port, or a bare IPv6 address.
_ALLOWED_HOST = r"^(([\w*.-]+|\[[\da-fA-F:]+\])(:([1-9]\d{0,4}|\*))?|[\da-fA-F]*(:[\da-fA-F]*){2,7})$"


class Price(Struct, frozen=True):
    """The cache rates default to the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class ModelSettings(Struct, frozen=True):
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    images: Switch = True
    effort: Effort | None = None
    price: Price | None = None
    same_as: Text | None = None


class ConnectionOAuth(Struct, frozen=True):
    client_id: Text
    token_url: Url
    authorize_url: Url | None = None
    device_url: Url | None = None
    scope: Text | None = None
    client_secret_env: Variable | None = None
    redirect_port: Annotated[int, Meta(ge=0, le=65535, description="a port number")] = 0


class ConnectionSettings(Struct, frozen=True):
    provider: Text | None = None
    api: Api | None = None
    base_url: Url | None = None
    api_key_env: Variable | None = None
    headers: dict[str, str] = {}
    oauth: ConnectionOAuth | None = None
    proxy: Proxy | None = None
    ca_file: Text | None = None
    connect_timeout_seconds: Seconds = 15
    first_token_timeout_seconds: Seconds = 600
    idle_timeout_seconds: Seconds = 300
    max_retries: Annotated[int, Meta(ge=0, le=100, description="a whole number from 0 to 100")] | None = None
    overflow_errors: Annotated[
        tuple[Text, ...], Meta(description='a list of phrases from the server\'s errors, such as ["too big"]')
    ] = ()
    models: dict[str, ModelSettings] = {}


class Permissions(Struct, frozen=True):
    allow: RuleList = ()
    ask: RuleList = ()
    deny: RuleList = ()
    from_other_agents: Switch = True


class SandboxSettings(Struct, frozen=True):
    allow_hosts: Annotated[
        tuple[Annotated[str, Meta(pattern=_ALLOWED_HOST)], ...],
        Meta(description='a list of hosts with no scheme, such as ["example.org", "*.example.com", "a.test:8081"]'),
    ] = ()
    allow_ports: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(description="a list of port numbers, such as [5432]")
    ] = ()
    writable_roots: Annotated[tuple[str, ...], Meta(description='a list of folders, such as ["~/.cache/uv"]')] = ()
    pass_env: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^[A-Za-z_*][\w*]*$")], ...],
        Meta(description='a list of names of variables, such as ["STRIPE_TEST_KEY"]'),
    ] = ()
    max_processes: Annotated[int, Meta(ge=8, le=10**6, description="a whole number from 8 to 1000000")] = 4096
    max_memory_mib: Annotated[int, Meta(ge=16, le=10**8, description="a whole number of MiB, from 16")] | None = None


class HostSettings(Struct, frozen=True):
    idle_exit_seconds: Seconds = 600
    resume_within_seconds: Seconds = 12 * 3600
    settle_after_seconds: Seconds = 24 * 3600
    checkpoint_mib: Annotated[int, Meta(ge=1, le=10**7, description="a whole number of MiB")] = 2048
    trash_mib: Annotated[int, Meta(ge=1, le=10**7, description="a whole number of MiB")] = 2048


class Config(Struct, frozen=True):
    model: ModelName | None = None
    fallback_model: ModelName | None = None
    mode: Annotated[Mode, Meta(description=f"one of {', '.join(MODES)}")] = "auto"
    effort: Effort | None = None
    vault: Annotated[Literal["file", "keyring"], Meta(description='"file" or "keyring"')] = "file"
    connections: dict[str, ConnectionSettings] = {}
    permissions: Permissions = Permissions()
    sandbox: SandboxSettings = SandboxSettings()
    host: HostSettings = HostSettings()
    gateway: Gateway = Gateway()
