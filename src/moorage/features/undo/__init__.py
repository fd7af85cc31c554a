"""Diff, undo and redo of a turn's file changes, and the trash."""
