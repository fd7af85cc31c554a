"""Keeps glibc's heap near the size of what is in use. With another C library, all of this does nothing."""

import contextlib

BLOCK_BYTES = 1 << 20
M_ARENA_MAX = -8  # from malloc.h


def tune() -> None:
    bytes(BLOCK_BYTES)  # after freeing a large block, glibc serves smaller ones from its heap, with no page faults
    _call("mallopt", M_ARENA_MAX, 1)  # else each thread has a heap, and keeps what it has freed


def release_free_pages() -> None:
    """Returns free pages to the system. Model requests keep growing, so one seldom fits where the last one was."""
    _call("malloc_trim", 0)


def _call(function: str, *arguments: int) -> None:
    with contextlib.suppress(ImportError, AttributeError):  # a Python built without ctypes, or no such function
        import ctypes

        getattr(ctypes.pythonapi, function)(*arguments)
