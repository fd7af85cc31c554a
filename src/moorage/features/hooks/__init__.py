"""Hooks: the user's commands, run around tool calls, at the end of a turn, and when a person is needed."""
