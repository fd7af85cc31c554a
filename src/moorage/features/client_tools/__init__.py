"""Client tools: tools that a connected client offers to a session."""
