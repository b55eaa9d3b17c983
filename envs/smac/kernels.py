"""How the simulator is compiled: a few cached entry points, with every other function inlined into them."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

from ..compiled import compiled

NO_REFERENCE_COUNTS = {"_nrt": False}  # counting references to the arrays would halve the speed
SOURCE_CHECKSUM = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that allocates no arrays."""
    options: dict[str, Any] = NO_REFERENCE_COUNTS | {"fastmath": {"contract", "nnan", "nsz", "arcp"}}
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, **options)(function))


def entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache such a function for Python to call. An edit to any file in this folder renews the cache."""
    function.__qualname__ += f"_{SOURCE_CHECKSUM:08x}"
    return compiled(function, **NO_REFERENCE_COUNTS)
