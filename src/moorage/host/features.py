"""Loads the built-in features and the installed plug-ins, in the same way, when the host starts.

Importing this module registers their events, slices and tables with the kernel. A plug-in that cannot be loaded is left
out, and so is its tool or operation whose name is taken. `FAILURES` says why.
"""

import contextlib
import re
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points

from moorage.config.providers import PROVIDERS
from moorage.config.schema import Config
from moorage.config.table import FEATURE_TABLES
from moorage.core.codec import LOG_DECODER
from moorage.core.fold import add_slice
from moorage.core.values import FeatureEvent
from moorage.host.build import build_of
from moorage.protocol.schema import OPERATIONS
from moorage.providers.formats import FEATURE_FORMATS, FORMATS
from moorage.registry import BUILT_INS
from moorage.runtime.feature import Feature
from moorage.runtime.services import Services
from moorage.runtime.sessions import LoadedSessions
from moorage.store.migrations import FEATURE_MIGRATIONS

ENTRY_POINT_GROUP = "moorage.features"

FEATURES: list[type[Feature]] = []
FAILURES: dict[str, list[str]] = {}  # by the plug-in's name
_PLUGIN_NAMES: dict[type[Feature], str] = {}


def _check(feature: object) -> None:
    if not (isinstance(feature, type) and issubclass(feature, Feature)):
        raise TypeError("its entry point is not a subclass of moorage.plugin.Feature")
    for kind in feature.events:
        if not issubclass(kind, FeatureEvent):
            raise TypeError(f"{kind.__name__} is not a subclass of moorage.plugin.FeatureEvent")
        if (tag := kind.__struct_config__.tag) in LOG_DECODER.types:
            raise ValueError(f"the event type {tag} is taken")
    taken = {*Config.__struct_fields__, *(table.name for table in FEATURE_TABLES)}
    if clashes := taken & {table.name for table in feature.config_tables}:
        raise ValueError(f"the setting {min(clashes)} is taken")
    formats = FORMATS | FEATURE_FORMATS
    if clashes := (PROVIDERS.keys() & {p.id for p in feature.providers}) | (formats.keys() & feature.wire_formats):
        raise ValueError(f"the name of the provider or wire format {min(clashes)} is taken")
    for provider in feature.providers:
        if not re.fullmatch(r"[a-z\d]+", provider.id) or provider.api not in {*formats, *feature.wire_formats}:
            raise ValueError(f"the provider {provider.id} needs an id of small letters and digits, and a known `api`")


def _load(entry: EntryPoint, name: str) -> type[Feature]:
    feature: type[Feature] = entry.load()
    _check(feature)
    if feature.slice:
        add_slice(feature.slice)
    LOG_DECODER.add(feature.events)
    FEATURE_TABLES.extend(feature.config_tables)
    PROVIDERS.update({provider.id: provider for provider in feature.providers})
    FEATURE_FORMATS.update(feature.wire_formats)
    if feature.migrations:
        FEATURE_MIGRATIONS[name] = feature.migrations
    FEATURES.append(feature)
    return feature


def add_features(services: Services, sessions: LoadedSessions) -> None:
    """Makes each feature, and adds its tools and handlers. The built-in ones come first, so they keep their names."""
    services.features.extend(kind(services, sessions) for kind in FEATURES if kind not in _PLUGIN_NAMES)
    for feature in services.providers(Feature):
        services.toolbox.add(feature.tools())
        services.handlers.update({handler.operation.operation: handler for handler in feature.handlers()})
    for kind, name in _PLUGIN_NAMES.items():
        try:
            FAILURES[name] = _add_plugin(services, kind(services, sessions))
        except Exception as error:
            FAILURES[name] = [_not_loaded(error)]


@contextlib.contextmanager
def starting(feature: Feature) -> Iterator[None]:
    """A plug-in that fails as the host starts is reported, and does not stop the host."""
    try:
        yield
    except Exception as error:
        if (name := _PLUGIN_NAMES.get(type(feature))) is None:
            raise
        FAILURES[name].append(f"It could not start. {type(error).__name__}: {error}")


def _add_plugin(services: Services, feature: Feature) -> list[str]:
    """Returns a sentence for each tool or operation that was refused."""
    tools, handlers = list(feature.tools()), list(feature.handlers())
    feature.view()  # whatever raises must do so before anything is added
    for tool in tools:
        tool.spec()
    taken = []
    for tool in tools:
        if services.toolbox.is_taken(tool.name):
            taken.append(f"tool {tool.name}")
        else:
            services.toolbox.add([tool])
    for handler in handlers:
        if (name := handler.operation.operation) in OPERATIONS or name in services.handlers:
            taken.append(f"operation {name}")
        else:
            services.handlers[name] = handler
    services.features.append(feature)
    return [f"Its {what} was left out, because that name is taken." for what in taken]


def _not_loaded(error: Exception) -> str:
    return f"It was not loaded. {type(error).__name__}: {error}"


for _built_in in BUILT_INS:
    _load(EntryPoint("", _built_in.path, ENTRY_POINT_GROUP), _built_in.path.split(".")[2])  # by its folder
for _plugin in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
    try:
        _PLUGIN_NAMES[_load(_plugin, f"plug-in {_plugin.name}")] = _plugin.name
    except Exception as error:
        FAILURES[_plugin.name] = [_not_loaded(error)]
BUILD = build_of(FEATURES)  # now, since the files may be replaced while this host runs
