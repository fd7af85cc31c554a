"""From a model's name to everything that a request to it needs."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.config.schema import Config, Connection, Model
from moorage.core.errors import MoorageError
from moorage.core.text import suggestion


class Endpoint(Struct, frozen=True):
    connection_name: str
    model_name: str
    connection: Connection
    model: Model
    effort: str | None
    key: str | None

    @property
    def name(self) -> str:
        return f"{self.connection_name}/{self.model_name}"

    def __repr__(self) -> str:
        return f"Endpoint({self.name})"  # never the key


def resolve_endpoint(config: Config, file: Path, name: str | None, environment: Mapping[str, str]) -> Endpoint:
    """`name` is `connection/model`, or None for the configured model."""
    name = name or config.model
    if name is None:
        raise MoorageError(
            "no_model",
            f'No model is configured: put model = "local/NAME" and a [connections.local] table '
            f"with your server's base_url in {file}.",
        )
    written, _, model_name = name.partition("/")
    if not model_name:
        raise MoorageError("invalid_config", f"The model {name!r} names no connection. Write it as connection/model.")
    found = [key for key in config.connections if key.lower() == written.lower()]
    if not found:
        close = suggestion(written, config.connections)
        fix = f"Did you mean {close}/{model_name}?" if close else f"Add [connections.{written}] with a base_url."
        raise MoorageError("invalid_config", f"{file}: the `model` {name} needs a connection `{written}`. {fix}")
    connection_name = written if written in found else found[0]
    connection = config.connections[connection_name]
    key = None
    if variable := connection.api_key_env:
        key = environment.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            fault = "holds characters that no key has" if key else "is not set"
            raise MoorageError(
                "invalid_config",
                f"{variable} {fault}: export the key there, "
                f"or change `connections.{connection_name}.api_key_env` in {file}.",
            )
    model = connection.models.get(model_name, Model())
    return Endpoint(connection_name, model_name, connection, model, config.effort and config.effort.lower(), key)
