"""The keys of `config.toml`. Each description completes the sentence "Set it to …" in an error."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.core.rules import FAMILIES
from moorage.core.values import MODES, Mode

_HOST = r"(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?"

Seconds = Annotated[float, Meta(gt=0, le=10**9, description="a number of seconds above 0")]
Tokens = Annotated[int, Meta(ge=1, le=10**9, description="a whole number of tokens, such as 8192")]
Rate = Annotated[float, Meta(ge=0, le=10**9, description="US dollars for a million tokens")]
Text = Annotated[str, Meta(min_length=1, description="some text in quotes")]
Url = Annotated[
    str, Meta(pattern=rf"(?i)^https?://{_HOST}([/?]\S*)?$", description='an address such as "http://127.0.0.1:8080/v1"')
]
Proxy = Annotated[
    str,
    Meta(pattern=rf"(?i)^(https?|socks(4|5h?))://(\S+@)?{_HOST}/?$", description='"http://HOST:PORT" or "socks5://…"'),
]
Variable = Annotated[
    str, Meta(pattern=r"^[A-Za-z_]\w*$", description="the name of the variable that holds the key, not the key")
]
ModelName = Annotated[str, Meta(pattern=r"^[^/]+/.", description='"connection/model"')]
Api = Annotated[
    Literal["openai-chat", "openai-responses", "anthropic", "gemini"],
    Meta(description="one of openai-chat, openai-responses, anthropic, gemini"),
]
Effort = Annotated[
    Literal["default", "none", "minimal", "low", "medium", "high", "xhigh", "max"],
    Meta(description="one of default, none, minimal, low, medium, high, xhigh, max"),
]
RuleList = Annotated[
    tuple[Annotated[str, Meta(pattern=rf"(?is)^\s*({'|'.join(FAMILIES)})\s*(\(.+\))?\s*$")], ...],
    Meta(description='a list of rules such as "Bash(git status*)", "Read(.env)", "Edit(docs/**)" or "WebFetch(HOST)"'),
]


class Price(Struct, frozen=True):
    """The cache rates default to the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Model(Struct, frozen=True):
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    images: Annotated[bool, Meta(description="true or false")] = True
    effort: Effort | None = None
    price: Price | None = None


class OAuth(Struct, frozen=True):
    client_id: Text
    token_url: Url
    authorize_url: Url | None = None
    device_url: Url | None = None
    scope: Text | None = None
    client_secret_env: Variable | None = None
    redirect_port: Annotated[int, Meta(ge=0, le=65535, description="a port number")] = 0


class Connection(Struct, frozen=True):
    provider: Text | None = None
    api: Api | None = None
    base_url: Url | None = None
    api_key_env: Variable | None = None
    oauth: OAuth | None = None
    proxy: Proxy | None = None
    ca_file: Text | None = None
    connect_timeout_seconds: Seconds = 15
    first_token_timeout_seconds: Seconds = 600
    idle_timeout_seconds: Seconds = 300
    max_retries: Annotated[int, Meta(ge=0, le=100, description="a whole number from 0 to 100")] = 5
    models: dict[str, Model] = {}


class Permissions(Struct, frozen=True):
    allow: RuleList = ()
    deny: RuleList = ()


class Sandbox(Struct, frozen=True):
    allow_hosts: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^([\w*.-]+|[\da-fA-F:]+)$")], ...],
        Meta(description='a list of host names with no scheme or port, such as ["pypi.org", "*.example.com"]'),
    ] = ()
    allow_ports: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=65535)], ...], Meta(description="a list of port numbers, such as [5432]")
    ] = ()
    writable_roots: Annotated[tuple[str, ...], Meta(description='a list of folders, such as ["~/.cache/uv"]')] = ()


class Host(Struct, frozen=True):
    idle_exit_seconds: Seconds = 600
    resume_within_seconds: Seconds = 12 * 3600
    checkpoint_mib: Annotated[int, Meta(ge=1, le=10**7, description="a whole number of MiB")] = 2048


class Config(Struct, frozen=True):
    model: ModelName | None = None
    fallback_model: ModelName | None = None
    mode: Annotated[Mode, Meta(description=f"one of {', '.join(MODES)}")] = "auto"
    effort: Effort | None = None
    vault: Annotated[Literal["file", "keyring"], Meta(description='"file" or "keyring"')] = "file"
    connections: dict[str, Connection] = {}
    permissions: Permissions = Permissions()
    sandbox: Sandbox = Sandbox()
    host: Host = Host()
