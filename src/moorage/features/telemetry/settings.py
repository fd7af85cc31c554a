"""The `[telemetry]` table."""

from msgspec import Struct

from moorage import plugin
from moorage.config import kinds
from moorage.config.headers import secret_variables


class TelemetrySettings(Struct, frozen=True):
    endpoint: kinds.Url
    headers: dict[str, str] = {}
    attributes: dict[str, str] = {}
    ca_file: kinds.Text | None = None
    content: kinds.Switch = False
    metrics: kinds.Switch = True


TELEMETRY: plugin.ConfigTable[TelemetrySettings | None] = plugin.ConfigTable(
    "telemetry", TelemetrySettings | None, None, lambda table: secret_variables(table.headers) if table else ()
)
