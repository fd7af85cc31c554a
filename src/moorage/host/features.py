"""Loads the built-in features and the installed plug-ins, in the same way, when the host starts.

Importing this module registers their events, slices and tables with the kernel. A plug-in that cannot be loaded is left
out, and `FAILURES` says why.
"""

from importlib.metadata import EntryPoint, entry_points

from msgspec.structs import fields

from moorage.config.schema import Config
from moorage.config.table import FEATURE_TABLES
from moorage.core.codec import LOG_DECODER
from moorage.core.fold import add_slice
from moorage.core.values import FeatureEvent
from moorage.registry import BUILT_INS
from moorage.runtime.feature import Feature
from moorage.store.migrations import FEATURE_MIGRATIONS

ENTRY_POINT_GROUP = "moorage.features"

FEATURES: list[type[Feature]] = []
FAILURES: dict[str, str] = {}  # by the plug-in's name


def _check(feature: object) -> None:
    if not (isinstance(feature, type) and issubclass(feature, Feature)):
        raise TypeError("its entry point is not a subclass of moorage.plugin.Feature")
    for kind in feature.events:
        if not issubclass(kind, FeatureEvent):
            raise TypeError(f"{kind.__name__} is not a subclass of moorage.plugin.FeatureEvent")
        if (tag := kind.__struct_config__.tag) in LOG_DECODER.types:
            raise ValueError(f"the event type {tag} is taken")
    taken = {setting.name for setting in fields(Config)} | {table.name for table in FEATURE_TABLES}
    if clashes := taken & {table.name for table in feature.config_tables}:
        raise ValueError(f"the setting {min(clashes)} is taken")


def _load(entry: EntryPoint, name: str) -> None:
    feature: type[Feature] = entry.load()
    _check(feature)
    if feature.slice:
        add_slice(feature.slice)
    LOG_DECODER.add(feature.events)
    FEATURE_TABLES.extend(feature.config_tables)
    if feature.migrations:
        FEATURE_MIGRATIONS[name] = feature.migrations
    FEATURES.append(feature)


for _built_in in BUILT_INS:
    _load(EntryPoint("", _built_in.path, ENTRY_POINT_GROUP), _built_in.path.partition(":")[2])
for _plugin in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
    try:
        _load(_plugin, f"plug-in {_plugin.name}")
    except Exception as error:
        FAILURES[_plugin.name] = f"{type(error).__name__}: {error}"
