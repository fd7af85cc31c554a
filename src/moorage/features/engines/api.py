"""The event and the config table of outside agents."""
