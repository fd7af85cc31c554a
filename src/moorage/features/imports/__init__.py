"""Imports the sessions that Claude Code and Codex have saved."""
