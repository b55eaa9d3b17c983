"""Chooses the device and prepares PyTorch for it."""

import os

import torch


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
    if cuda and torch.cuda.is_available():
        return torch.device("cuda"), torch.float32, f"Using the GPU ({torch.cuda.get_device_name()})."
    dtype = torch.bfloat16 if bf16 and cpu.get("avx512_bf16") else torch.float32
    how = f"{threads} thread{'s' * (threads > 1)}, {str(dtype).removeprefix('torch.')}"
    why = ", because --cuda found no GPU" if cuda else ""
    return torch.device("cpu"), dtype, f"Using the CPU ({how}){why}."
