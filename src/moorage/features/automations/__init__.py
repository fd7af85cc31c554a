"""Automations: prompts that the host sends on a schedule."""
