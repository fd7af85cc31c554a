"""The task list. It lies in the log and not in the conversation, so compaction cannot lose it."""
