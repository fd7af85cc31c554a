"""Sessions whose engine is an outside agent."""

from moorage.core.values import BaseEvent


class EngineAttached(BaseEvent, frozen=True, kw_only=True, tag="engine.attached"):
    """The outside agent opened a session of its own, which later turns reload.

    It belongs to the session `ownerId` alone, so a fork opens another.
    """

    engine: str
    engine_session_id: str
    owner_id: str = ""
