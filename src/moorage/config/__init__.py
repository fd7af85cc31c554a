"""Reads and edits the user's and the project's configuration."""
