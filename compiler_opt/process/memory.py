"""Keeps a long run from holding cores and memory that it does not use."""

import ctypes

import threadpoolctl

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK_BYTES = 1024 * 1024


def make_room_for_clang() -> None:
    # The arrays here are small: BLAS threads would only spin on cores that clang needs.
    threadpoolctl.threadpool_limits(1)
    # By default glibc keeps freed arrays of up to 32 MB, in a heap per thread.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK_BYTES)
    libc.mallopt(_M_ARENA_MAX, 1)
