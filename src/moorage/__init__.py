"""A durable host for AI coding agents.

The public API is `moorage.client`, `moorage.protocol` and `moorage.testing`. The rest is internal.
"""
