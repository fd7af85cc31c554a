"""Instructions: the personalisation settings, and files such as AGENTS.md."""
