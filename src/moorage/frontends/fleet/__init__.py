"""Runs batches of jobs on many machines. Temporal schedules them, and each worker is a client of its own host."""
