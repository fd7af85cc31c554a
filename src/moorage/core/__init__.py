"""What a session is and what it does next, as pure functions over its events."""
