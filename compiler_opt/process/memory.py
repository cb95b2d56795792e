"""Keeps a long run's memory near what it really uses."""

import ctypes

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK_BYTES = 1024 * 1024


def return_freed_memory() -> None:
    """By default glibc keeps freed arrays of up to 32 MB, in a heap per thread."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    libc.mallopt(_M_ARENA_MAX, 1)
