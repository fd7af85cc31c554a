"""Commands that run in the background, with or without a terminal."""
