"""Files, searches and shell syntax, with no knowledge of sessions."""
