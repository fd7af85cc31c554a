"""Turning text into styled lines of a given width. Nothing here knows of Textual or of the host."""
