"""A provider, and an endpoint: everything that a request to one model needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from msgspec import Struct

from moorage.config.schema import ConnectionSettings, ModelSettings
from moorage.core.addresses import is_loopback
from moorage.core.values import Quirks

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Provider(Struct, frozen=True):
    """`url_env` overrides `base_url`. `prices` is the provider's id in genai-prices, or None for a local server."""

    id: str
    label: str
    api: str
    base_url: str | None
    key_env: tuple[str, ...] = ()
    default_model: str | None = None
    prices: str | None = None
    url_env: str | None = None

    settings: ClassVar[tuple[str, ...]] = ()  # which of a connection's `region`, `project` and `profile` it takes
    sign_in_advice: ClassVar[str] = ""  # set if its format finds credentials itself. It says how to mend those
    reads_anthropic_headers: ClassVar[bool] = False

    def is_chosen(self, environment: Mapping[str, str]) -> bool:
        """Whether the environment makes this the default provider, ahead of those that only have a key."""
        return False

    def model_for(self, environment: Mapping[str, str]) -> str | None:
        return self.default_model

    def complete(self, endpoint: "Endpoint") -> "Endpoint":
        """Fill in what depends on the model or the environment, or raise `MoorageError`."""
        return endpoint


class Endpoint(Struct, frozen=True, kw_only=True):
    """`key` comes from the variable `key_env`, until `Credentials.authorise` fills it in from the vault.

    `credentials` are those that the wire format found. `workspace` has the folders that the session's agent can change.
    """

    connection_name: str
    model_name: str
    connection: ConnectionSettings
    provider: Provider | None
    api: str
    base_url: str
    model: ModelSettings
    effort: str | None
    key_env: str | None
    key: str | None
    environment: Mapping[str, str]
    headers: Mapping[str, str] = {}
    quirks: Quirks = Quirks()
    credentials: Mapping[str, str] = {}
    workspace: tuple[Path, ...] = ()

    def __repr__(self) -> str:
        return f"Endpoint({self.name})"  # never the key

    @property
    def name(self) -> str:
        return f"{self.connection_name}/{self.model_name}"

    @property
    def known_as(self) -> str:
        """The maker's name for the model, which a gateway or a deployment may have renamed."""
        return self.model.same_as or self.model_name

    @property
    def provider_id(self) -> str:
        return self.provider.id if self.provider else self.api

    @property
    def sign_in_advice(self) -> str:
        return self.provider.sign_in_advice if self.provider else ""

    @property
    def ca_file(self) -> str | None:
        return self.connection.ca_file or next(filter(None, map(self.environment.get, _CA_VARIABLES)), None)

    def proxy_for(self, url: str) -> str | None:
        return self.connection.proxy or environment_proxy(self.environment, url)


def environment_proxy(environment: Mapping[str, str], url: str) -> str | None:
    """Return the proxy that the environment sets for this URL. Loopback addresses never use one."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    def variable(name: str) -> str:
        return environment.get(name) or environment.get(name.upper(), "")

    address = urlsplit(url)
    proxy = variable(f"{address.scheme}_proxy") or variable("all_proxy")
    if not proxy or is_loopback(address.hostname or ""):
        return None
    if proxy_bypass_environment(address.netloc, {"no": variable("no_proxy")}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
