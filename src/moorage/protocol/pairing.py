"""The operations on pairing and credentials."""
