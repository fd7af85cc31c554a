"""The terminal UI. It is only a client: closing it changes nothing in the host."""
