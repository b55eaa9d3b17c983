"""Lets each update reuse the last one's memory. Only glibc needs this: without it, updates take up to twice as long."""

import ctypes
import platform

import psutil

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4  # from its malloc.h
CACHED_BLOCKS = [*range(24, 1033, 16)] * 7  # the sizes of the freed blocks that it may cache for a thread
SLACK = 300 * 2**20


class Heap:
    def __init__(self) -> None:
        self.process = psutil.Process()
        self.needed = 0  # the process's size after the first update since a trim
        self.held: list[int] = []
        if GLIBC:
            # By default each large tensor goes back to the kernel when it is freed, and must be faulted in anew.
            GLIBC.mallopt(M_MMAP_MAX, 0)
            GLIBC.mallopt(M_TRIM_THRESHOLD, 2**30)
            GLIBC.mallopt(M_MXFAST, 0)  # small freed blocks merge with their neighbours
            GLIBC.malloc.restype, GLIBC.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def after_update(self) -> None:
        """An update leaves small cached blocks between its large tensors. Stored episodes would settle in those, and
        cut the space into gaps too short for the next batch. So we hold the blocks until the next update.
        """
        if GLIBC:
            self.held += map(GLIBC.malloc, CACHED_BLOCKS)
            size = self.process.memory_info().rss
            self.needed = self.needed or size
            if size > self.needed + SLACK:  # gaps have built up all the same
                GLIBC.malloc_trim(0)
                self.needed = 0

    def release(self) -> None:
        while GLIBC and self.held:
            GLIBC.free(self.held.pop())
