"""Chooses the device and prepares PyTorch for it."""

import ctypes
import os
import platform

import psutil
import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def choose_device(cuda: bool, threads: int, bf16: bool) -> tuple[torch.device, torch.dtype, str]:
    """The device to train on, the precision of its updates, and a line that tells the user both."""
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # weights and moments that decay towards 0 would slow a CPU several times over
    # oneDNN multiplies matrices twice as fast as MKL on AMD's recent processors, but compiles code for each new shape.
    # Allowing bf16 is what selects it. That lowers the precision only with AMX, so here the products stay float32.
    # With updates in bf16, only acting is left in float32, and MKL is the quicker on products that small.
    cpu = torch.cpu.get_capabilities()
    onednn = cpu.get("avx512_bf16") and not cpu.get("amx_bf16") and not bf16
    torch.backends.mkldnn.matmul.fp32_precision = "bf16" if onednn else "none"  # type: ignore[attr-defined]
    # It keeps half a megabyte for each product and shape, in two caches. These sizes hold the shapes in current use.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "320")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "128")
    if GLIBC:
        # By default glibc returns each large tensor to the kernel when it is freed, and every update faults it in anew.
        GLIBC.mallopt(M_MMAP_MAX, 0)
        GLIBC.mallopt(M_TRIM_THRESHOLD, 2**30)
    if cuda and torch.cuda.is_available():
        return torch.device("cuda"), torch.float32, f"Using the GPU ({torch.cuda.get_device_name()})."
    dtype = torch.bfloat16 if bf16 and cpu.get("avx512_bf16") else torch.float32
    how = f"{threads} thread{'s' * (threads > 1)}, {str(dtype).removeprefix('torch.')}"
    why = ", because --cuda found no GPU" if cuda else ""
    return torch.device("cpu"), dtype, f"Using the CPU ({how}){why}."


class Heap:
    """Batches of changing sizes leave gaps in the heap, which glibc is slow to refill: 1 GB of them on MMM2."""

    SLACK = 300 * 2**20

    def __init__(self) -> None:
        self.process = psutil.Process()
        self.needed = 0  # the process's size after the first update since a trim

    def trim_if_grown(self) -> None:
        """Call after each update. Pages that the next one would only have to fault in again do not count as growth."""
        size = self.process.memory_info().rss
        self.needed = self.needed or size
        if GLIBC and size > self.needed + self.SLACK:
            GLIBC.malloc_trim(0)
            self.needed = 0
