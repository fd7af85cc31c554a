"""Child agents. A child is a session of its own, and its parent's log says what it has been given and has returned."""
