"""The operations on the tools that clients offer."""
