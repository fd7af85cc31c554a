"""Runs sessions: their journal, the loop, model requests and recovery."""
