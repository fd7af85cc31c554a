"""The event that tells the user what was picked up from other agents."""

from moorage.core.values import FeatureEvent


class SetupFound(FeatureEvent, frozen=True, kw_only=True, tag="setup.found"):
    """The first session in a project found other agents' files. `text` says in one line what they set up."""

    text: str
