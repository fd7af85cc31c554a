"""The Agent Client Protocol, version 1, as both `moorage acp` and the outside engines speak it."""
