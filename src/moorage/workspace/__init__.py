"""Files, searches, shell syntax and the sandbox. Nothing here knows about sessions."""
