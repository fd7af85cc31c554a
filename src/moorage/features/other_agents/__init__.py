"""Asks for trust in what other agents' settings grant, and tells the user what was found in their files."""
