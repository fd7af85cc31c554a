"""A session's events, its state and its next action, as pure functions with no I/O."""
