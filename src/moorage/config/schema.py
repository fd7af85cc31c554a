"""The keys of `config.toml`. Each description completes the sentence "Set it to …" in an error."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.core.values import MODES, Mode

Seconds = Annotated[float, Meta(gt=0, le=10**9, description="a number of seconds above 0")]
Tokens = Annotated[int, Meta(ge=1, description="a whole number of tokens, such as 8192")]


class Model(Struct, frozen=True):
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    images: Annotated[bool, Meta(description="true or false")] = True


class Connection(Struct, frozen=True):
    base_url: Annotated[
        str,
        Meta(
            pattern=r"(?i)^https?://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d{1,5})?([/?]\S*)?$",
            description='an address such as "http://127.0.0.1:8080/v1"',
        ),
    ]
    api: Annotated[Literal["openai-chat"], Meta(description='"openai-chat"')] = "openai-chat"
    api_key_env: (
        Annotated[
            str,
            Meta(pattern=r"^[A-Za-z_]\w*$", description="the name of the variable that holds the key, not the key"),
        ]
        | None
    ) = None
    connect_timeout_seconds: Seconds = 15
    first_token_timeout_seconds: Seconds = 600
    idle_timeout_seconds: Seconds = 300
    max_retries: Annotated[int, Meta(ge=0, le=100, description="a whole number from 0 to 100")] = 5
    models: dict[str, Model] = {}


class Host(Struct, frozen=True):
    idle_exit_seconds: Seconds = 600
    resume_within_seconds: Seconds = 12 * 3600


class Config(Struct, frozen=True):
    model: Annotated[str, Meta(pattern=r"^[^/]+/.", description='"connection/model"')] | None = None
    mode: Annotated[Mode, Meta(description=f"one of {', '.join(MODES)}")] = "auto"
    effort: Annotated[str, Meta(pattern=r"^\w+$", description='a level such as "low" or "high"')] | None = None
    connections: dict[str, Connection] = {}
    host: Host = Host()
