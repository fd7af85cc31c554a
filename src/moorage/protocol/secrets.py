"""The operations on secret requests."""
