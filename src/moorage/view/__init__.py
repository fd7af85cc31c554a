"""Turns events into the items that interfaces draw, and defines the slash commands. Nothing here does I/O."""
