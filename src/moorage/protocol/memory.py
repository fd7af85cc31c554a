"""The operations on memory."""
