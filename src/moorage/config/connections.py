"""Resolves a model's name to everything that a request to it needs."""

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct, field

from moorage.config.agent_settings import AgentSettings
from moorage.config.endpoint import Endpoint, Provider
from moorage.config.headers import ANTHROPIC_VARIABLE, carry_a_key, extra_headers, secret_variables
from moorage.config.providers import BEARER_VARIABLE, PROVIDERS, provider_named
from moorage.config.schema import Config, ConnectionSettings, ModelSettings
from moorage.config.table import FEATURE_TABLES
from moorage.core.errors import MoorageError
from moorage.core.text import suggestion
from moorage.core.values import Mode


class Connections(Struct, frozen=True):
    """The connections that a configuration, an environment and a vault offer together."""

    config: Config
    file: Path
    environment: Mapping[str, str]
    signed_in: Container[str]
    untrusted: Path | None = None  # a project's file that was skipped, since it is not trusted
    others: AgentSettings = field(default_factory=AgentSettings)  # what other agents' settings add in this folder

    @property
    def mode(self) -> Mode:
        """The mode of a new session. Another agent's setting counts only if the configuration names none."""
        return self.config.mode or self.others.mode or "auto"

    def usable(self) -> list[str]:
        """List the configured connections, and the providers that have a key."""
        keyed = [p.id for p in PROVIDERS.values() if self._has_key(p) or p.is_chosen(self.environment)]
        chosen = [name.partition("/")[0] for name in (self.config.model, self.config.fallback_model) if name]
        providers = [*keyed, *(p.id for p in map(provider_named, chosen) if p)]
        taken = {provider_named(name) for name in self.config.connections}
        return [*self.config.connections, *(key for key in dict.fromkeys(providers) if PROVIDERS[key] not in taken)]

    def key_variables(self) -> set[str]:
        names: set[str | None] = {name for provider in PROVIDERS.values() for name in provider.key_env}
        names.add(ANTHROPIC_VARIABLE)
        for connection in self.config.connections.values():
            names |= {connection.api_key_env, connection.oauth.client_secret_env if connection.oauth else None}
            names |= secret_variables(connection.headers)
        names.update(name for table in FEATURE_TABLES for name in table.key_variables(table.of(self.config)))
        return set(filter(None, names))

    def endpoint(self, name: str | None) -> Endpoint:
        """Resolve `connection/model`, or the default model for None. Raise if a needed key is missing."""
        written, _, model_name = (name or self.config.model or self._default_model()).partition("/")
        if not model_name:
            raise MoorageError("invalid_config", f"{name!r} names no connection. Write it as connection/model.")
        endpoint = self.connection(written, model_name)
        if endpoint.key or endpoint.connection_name in self.signed_in or carry_a_key(endpoint.headers):
            return endpoint
        login = f"run `moorage login {endpoint.connection_name}`"
        if endpoint.connection.oauth:
            raise MoorageError("invalid_config", f"You are not signed in to {endpoint.connection_name}: {login}.")
        if endpoint.key_env and (endpoint.connection.api_key_env or not endpoint.sign_in_advice):
            source = f" It is named by `connections.{endpoint.connection_name}.api_key_env` in {self.file}."
            message = f"{endpoint.key_env} is not set: export the key there, or {login}."
            raise MoorageError("invalid_config", message + (source if endpoint.connection.api_key_env else ""))
        return endpoint

    def connection(self, written: str, model_name: str = "") -> Endpoint:
        name, connection = self._find(written, model_name)
        table = f"connections.{name}"
        provider = self._provider_of(name, connection)
        base_url = connection.base_url or (provider and self._address_of(provider))
        if not base_url:
            fix = 'Set it to an address such as "http://127.0.0.1:8080/v1"'
            raise self._config_error(f"`{table}.base_url` is missing. {fix}")
        if provider and provider.id == "azure" and "/openai" not in urlsplit(base_url).path:
            base_url = f"{base_url.rstrip('/')}/openai/v1"
        variables = _key_variables(name, connection, provider)
        if BEARER_VARIABLE in variables and _provider_at(base_url) is not provider:  # the address is a gateway's
            variables = (BEARER_VARIABLE, *variables) if self.environment.get(BEARER_VARIABLE) else variables
        key_env = next((v for v in variables if self.environment.get(v, "").strip()), next(iter(variables), None))
        key = self.environment.get(key_env or "", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise MoorageError("invalid_config", f"{key_env} holds characters that no key has. Export it again.")
        model = connection.models.get(model_name, ModelSettings())
        effort = model.effort or self.config.effort
        is_anthropic = BEARER_VARIABLE in variables or bool(provider and provider.reads_anthropic_headers)
        endpoint = Endpoint(
            connection_name=name,
            model_name=model_name,
            connection=connection,
            provider=provider,
            api=connection.api or (provider.api if provider else "openai-chat"),
            base_url=base_url,
            model=model,
            effort=None if effort == "default" else effort,
            key_env=key_env,
            key=key or None,
            environment=self.environment,
            headers=extra_headers(table, connection, self.environment, is_anthropic=is_anthropic),
        )
        return provider.complete(endpoint) if provider else endpoint

    def _provider_of(self, name: str, connection: ConnectionSettings) -> Provider | None:
        table, provider = f"connections.{name}", provider_named(connection.provider or name)
        if connection.provider and provider is None:
            known = ", ".join(PROVIDERS)
            raise self._config_error(f"`{table}.provider` cannot be {connection.provider!r}. Use one of {known}")
        if provider and provider.sign_in_advice and connection.base_url and not connection.provider:
            provider = None  # a name alone must not send the user's login to another address
        provider = provider or _provider_at(connection.base_url)
        given = {"region": connection.region, "project": connection.project, "profile": connection.profile}
        for setting, value in given.items():
            if value and not (provider and setting in provider.settings):
                takers = " or ".join(f'"{each.id}"' for each in PROVIDERS.values() if setting in each.settings)
                raise self._config_error(f"`{table}.{setting}` needs `provider` to be {takers}. Set that, or remove it")
        return provider

    def _find(self, written: str, model_name: str) -> tuple[str, ConnectionSettings]:
        configured, provider = self.config.connections, provider_named(written)
        for name in sorted(configured, key=lambda name: name != written):
            if name.lower() == written.lower() or (provider and provider_named(name) is provider):
                return name, configured[name]
        if provider:
            return provider.id, ConnectionSettings()
        close = suggestion(written, [*configured, *PROVIDERS])
        fix = f"Did you mean {f'{close}/{model_name}'.rstrip('/')}?" if close else f"Add [connections.{written}]."
        if f"{written}/{model_name}" != self.config.model:
            raise MoorageError("invalid_config", f"There is no connection `{written}` in {self.file}. {fix}")
        raise MoorageError("invalid_config", f"{self.file}: no connection `{written}` serves the `model`. {fix}")

    def _address_of(self, provider: Provider) -> str | None:
        address = self.environment.get(provider.url_env or "", "").strip()
        if address and not re.match(r"(?i)https?://[\w\[]", address):
            raise MoorageError("invalid_config", f"{provider.url_env} must be an address that begins with https://.")
        return address or provider.base_url

    def _has_key(self, provider: Provider) -> bool:
        return provider.id in self.signed_in or any(self.environment.get(name, "").strip() for name in provider.key_env)

    def _default_model(self) -> str:
        chosen = [provider for provider in PROVIDERS.values() if provider.is_chosen(self.environment)]
        for provider in (*chosen, *filter(self._has_key, PROVIDERS.values())):
            if model := provider.model_for(self.environment):
                return f"{provider.id}/{model}"
        raise MoorageError(
            "no_model",
            f"No model is configured: run `moorage login`, export a key such as ANTHROPIC_API_KEY, "
            f"or set `model` in {self.file}.",
        )

    def _config_error(self, what: str) -> MoorageError:
        return MoorageError("invalid_config", f"{self.file}: {what}.")


def _key_variables(name: str, connection: ConnectionSettings, provider: Provider | None) -> tuple[str, ...]:
    """A provider's key is sent to another name or address only if the connection's table names its variable."""
    if connection.api_key_env:
        return (connection.api_key_env,)
    if provider and provider.sign_in_advice:
        return () if connection.base_url or connection.profile else provider.key_env
    is_moved = connection.base_url is not None and _provider_at(connection.base_url) is not provider
    return provider.key_env if provider and provider_named(name) and not (is_moved or connection.oauth) else ()


@lru_cache(maxsize=64)
def _provider_at(url: str | None) -> Provider | None:
    """Return the hosted provider that this address belongs to."""
    try:
        host = urlsplit(url or "").hostname or ""
    except ValueError:
        return None
    if host.endswith((".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")):
        return PROVIDERS["azure"]
    hosted = (p for p in PROVIDERS.values() if p.prices and not p.sign_in_advice)
    return next((p for p in hosted if urlsplit(p.base_url or "").hostname == host), None)
