"""Diagnostics: tells the model of the errors that its edits introduce, and finds definitions and references."""
