"""Titles: a short title for a session, written by a cheap model."""
