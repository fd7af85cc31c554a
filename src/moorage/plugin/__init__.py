"""What a package needs to add a feature. It names its `Feature` in the entry-point group `moorage.features`."""

from moorage.checkpoints.written import WrittenFile
from moorage.config.endpoint import Endpoint, Provider
from moorage.config.table import ConfigTable
from moorage.core.errors import MoorageError
from moorage.core.events import Event
from moorage.core.permissions import Access
from moorage.core.state import Slice
from moorage.core.values import FeatureEvent, Value
from moorage.plugin.metering import SideQuestion, ask_model, metered, model_of
from moorage.plugin.session import Session, State
from moorage.protocol.base import Command, Needs, Operation, SessionCommand
from moorage.providers.errors import ProviderError
from moorage.providers.formats import FORMATS
from moorage.providers.wire import ModelReply, ReplyReader, RequestOptions, WireFormat
from moorage.runtime.callbacks import PromptParts
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.tools.base import CallContext, Plan, Result, Tool
from moorage.tools.programs import Program
from moorage.view.calls import CallStyle
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, say
from moorage.workspace.errors import ToolError

__all__ = [
    "FORMATS",
    "Access",
    "CallContext",
    "CallStyle",
    "Command",
    "ConfigTable",
    "Endpoint",
    "Event",
    "Feature",
    "FeatureEvent",
    "FeatureView",
    "IdempotencyKey",
    "ModelReply",
    "MoorageError",
    "Needs",
    "Operation",
    "Plan",
    "Program",
    "PromptParts",
    "Provider",
    "ProviderError",
    "ReplyReader",
    "RequestOptions",
    "Result",
    "Session",
    "SessionCommand",
    "SideQuestion",
    "SlashCommand",
    "SlashContext",
    "Slice",
    "State",
    "Tool",
    "ToolError",
    "Value",
    "WireFormat",
    "WrittenFile",
    "ask_model",
    "handles",
    "metered",
    "model_of",
    "say",
]
