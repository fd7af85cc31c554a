"""Goals: after each turn the host checks a condition, and gives the agent more turns until it holds."""
