"""Sessions whose engine is an outside agent."""

from moorage.core.values import BaseEvent


class EngineAttached(BaseEvent, frozen=True, kw_only=True, tag="engine.attached"):
    """The outside agent opened a session of its own, which later turns reload."""

    engine: str
    engine_session_id: str
