"""Outside agents, such as Claude Code or Codex, that run a session's turns over the Agent Client Protocol."""
