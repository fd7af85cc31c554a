"""The keys of `config.toml`. Features add their own tables, each a `ConfigTable`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config import kinds
from moorage.core.values import MODES, Mode

# A name or a bracketed address with an optional port, or a bare IPv6 address.
_ALLOWED_HOST = r"^(([\w*.-]+|\[[\da-fA-F:]+\])(:([1-9]\d{0,4}|\*))?|[\da-fA-F]*(:[\da-fA-F]*){2,7})$"


class Price(Struct, frozen=True):
    """The cache rates default to the input rate."""

    input: kinds.Rate
    output: kinds.Rate
    cache_read: kinds.Rate | None = None
    cache_write: kinds.Rate | None = None
    web_search: Annotated[float, Meta(ge=0, le=10**6, description="US dollars for a thousand searches")] | None = None


class ModelSettings(Struct, frozen=True):
    context_window: kinds.Tokens | None = None
    max_output_tokens: kinds.Tokens | None = None
    images: kinds.Switch = True
    effort: kinds.Effort | None = None
    price: Price | None = None
    same_as: kinds.Text | None = None


class ConnectionOAuth(Struct, frozen=True):
    client_id: kinds.Text
    token_url: kinds.Url
    authorize_url: kinds.Url | None = None
    device_url: kinds.Url | None = None
    scope: kinds.Text | None = None
    client_secret_env: kinds.Variable | None = None
    redirect_port: Annotated[int, Meta(ge=0, le=65535, description="a port number")] = 0


class ConnectionSettings(Struct, frozen=True):
    provider: kinds.Text | None = None
    api: kinds.Api | None = None
    base_url: kinds.Url | None = None
    api_key_env: kinds.Variable | None = None
    region: kinds.Text | None = None
    project: kinds.Text | None = None
    profile: kinds.Text | None = None
    headers: dict[str, str] = {}
    oauth: ConnectionOAuth | None = None
    proxy: kinds.Proxy | None = None
    ca_file: kinds.Text | None = None
    connect_timeout_seconds: kinds.Seconds = 15
    first_token_timeout_seconds: kinds.Seconds = 600
    idle_timeout_seconds: kinds.Seconds = 300
    max_retries: Annotated[int, Meta(ge=0, le=100, description="a whole number from 0 to 100")] | None = None
    overflow_errors: Annotated[
        tuple[kinds.Text, ...], Meta(description='a list of phrases from the server\'s errors, such as ["too big"]')
    ] = ()
    models: dict[str, ModelSettings] = {}


class Permissions(Struct, frozen=True):
    allow: kinds.RuleList = ()
    ask: kinds.RuleList = ()
    deny: kinds.RuleList = ()
    from_other_agents: kinds.Switch = True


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
    idle_exit_seconds: kinds.Seconds = 600
    resume_within_seconds: kinds.Seconds = 12 * 3600
    settle_after_seconds: kinds.Seconds = 24 * 3600
    checkpoint_mib: Annotated[int, Meta(ge=1, le=10**7, description="a whole number of MiB")] = 2048
    trash_mib: Annotated[int, Meta(ge=1, le=10**7, description="a whole number of MiB")] = 2048


class Gateway(Struct, frozen=True):
    """A project's own configuration cannot change this table."""

    folders: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^(/|~/|~$)[^\x00]*$")], ...] | None,
        Meta(description='a list of absolute folders, such as ["~/code"]'),
    ] = None
    label: Annotated[str, Meta(pattern=r"\S", max_length=80, description="a name of up to 80 characters")] | None = None


class Config(Struct, frozen=True):
    model: kinds.ModelName | None = None
    fallback_model: kinds.ModelName | None = None
    mode: Annotated[Mode, Meta(description=f"one of {', '.join(MODES)}")] | None = None
    effort: kinds.Effort | None = None
    vault: Annotated[Literal["file", "keyring"], Meta(description='"file" or "keyring"')] = "file"
    connections: dict[str, ConnectionSettings] = {}
    permissions: Permissions = Permissions()
    sandbox: SandboxSettings = SandboxSettings()
    host: HostSettings = HostSettings()
    gateway: Gateway = Gateway()
