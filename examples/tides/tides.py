"""When a boat can enter the harbour."""


def safe_hours(depths, draught, clearance=0.5):
    """The hours at which the water is deep enough to leave `clearance` metres under the keel."""
    return [hour for hour, depth in enumerate(depths) if depth >= draught - clearance]
