"""The operations on settings, credentials and models. `environment` is where keys are looked for."""

from typing import Annotated, Any

from msgspec import Meta

from moorage.core.values import Value
from moorage.protocol.base import Command, Id, Operation

Key = Annotated[str, Meta(max_length=16_384)]


class Revision(Value, frozen=True, kw_only=True):
    revision: str


class ConfigInfo(Value, frozen=True, kw_only=True):
    path: str
    revision: str
    values: dict[str, Any]


class ConfigQuery(Operation[ConfigInfo], frozen=True):
    """The settings, connections and prices of `config.toml`, with defaults filled in."""

    operation = "config.query"
    access = "owner"


class ConfigChange(Value, frozen=True, kw_only=True):
    """`key` is the path to a setting, such as ["connections", "local", "base_url"]. A null `value` removes it."""

    key: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]
    value: Any = None


class ConfigMutate(Command[Revision], frozen=True, kw_only=True):
    """Edits `config.toml`, and keeps its comments. Against an old `revision` it fails with `stale_revision`."""

    operation = "config.mutate"
    access = "owner"
    revision: Id
    changes: tuple[ConfigChange, ...]


class ConnectionInfo(Value, frozen=True, kw_only=True):
    """`keySource` is a variable's name, or vault. A provider that is not set up is listed as not usable."""

    name: str
    label: str
    api: str
    base_url: str | None = None
    is_usable: bool = False
    needs_key: bool = False
    key_source: str | None = None
    default_model: str | None = None
    oauth_flows: tuple[str, ...] = ()
    redirect_port: int = 0


class ConnectionsInfo(Value, frozen=True, kw_only=True):
    revision: str
    connections: tuple[ConnectionInfo, ...]


class ConnectionList(Operation[ConnectionsInfo], frozen=True, kw_only=True):
    """Connections and known providers, with the credentials' `revision`. No operation returns a key."""

    operation = "connection.list"
    access = "owner"
    environment: dict[str, str] | None = None


class CredentialMutate(Command[Revision], frozen=True, kw_only=True):
    """Keeps a connection's key in the vault or, with none, forgets it. An old `revision` is `stale_revision`."""

    operation = "credential.mutate"
    access = "owner"
    revision: Id
    connection: Id
    key: Key | None = None
    environment: dict[str, str] | None = None


class SignIn(Value, frozen=True, kw_only=True):
    flow_id: str
    url: str
    user_code: str | None = None


class OAuthBegin(Operation[SignIn], frozen=True, kw_only=True):
    """Begins a sign-in: with a code sent to `redirectUri` or, with none, on another device."""

    operation = "oauth.begin"
    access = "local"
    connection: Id
    redirect_uri: str | None = None
    environment: dict[str, str] | None = None


class OAuthFinish(Operation[Revision], frozen=True, kw_only=True):
    """Exchanges the `code` and `state` that came back, or waits for the device, and keeps the tokens."""

    operation = "oauth.finish"
    access = "local"
    flow_id: Id
    code: Key | None = None
    state: Key = ""


class ModelInfo(Value, frozen=True, kw_only=True):
    """Prices are US dollars for a million tokens, and null if unknown."""

    id: str
    context_window: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    is_served: bool = True


class ConnectionProblem(Value, frozen=True, kw_only=True):
    connection: str
    code: str
    message: str


class Models(Value, frozen=True, kw_only=True):
    models: tuple[ModelInfo, ...]
    problems: tuple[ConnectionProblem, ...]


class ModelList(Operation[Models], frozen=True, kw_only=True):
    """Asks one connection, or every usable one, for its models. A `key` is tried, and not kept."""

    operation = "model.list"
    access = "read"
    connection: Id | None = None
    key: Key | None = None
    environment: dict[str, str] | None = None
