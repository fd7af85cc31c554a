"""Git worktrees for sessions: making one, setting it up, applying its work to the repository, and removing it."""
