"""Reviewing what a session changed: its diff by file, reverting, comments on lines, and a second opinion."""
