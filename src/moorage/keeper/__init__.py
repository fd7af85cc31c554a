"""The keeper: a small process that runs commands, and keeps them running when the host dies."""
