"""The small process that runs commands and outlives the host."""
