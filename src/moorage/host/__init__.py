"""The process that owns a root and serves the protocol."""
