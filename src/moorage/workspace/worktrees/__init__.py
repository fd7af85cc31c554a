"""Git worktrees that the host makes in its root. Everything here blocks, so callers use a thread."""
