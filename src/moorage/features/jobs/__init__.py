"""Commands that run in the background, with or without a terminal."""

from moorage.features.jobs.feature import Jobs

__all__ = ["Jobs"]
