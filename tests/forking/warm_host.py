"""Fills the pure caches that every host fills in its first turn, so that forked hosts need not."""

from moorage.host import features  # noqa: F401 (it defines the features' tools)
from moorage.providers.models import traits_named
from moorage.tools.arguments import schema_of
from moorage.tools.base import Tool


def fill_schemas(kind):
    for tool in kind.__subclasses__():
        if isinstance(arguments := getattr(tool, "arguments", None), type):
            schema_of(arguments)
        fill_schemas(tool)


traits_named("model")
fill_schemas(Tool)
