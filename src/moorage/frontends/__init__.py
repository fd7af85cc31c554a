"""Programs that people use. Each is only a client of the host."""
