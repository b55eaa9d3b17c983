"""What the numba simulators share: cached compilation, and one random stream per episode."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np


def compiled[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """`numba.njit`, cached on disk.

    numba renews a cached function when its own file changes, but not when a function or constant that it takes
    from another file does. After editing one of those, delete the `__pycache__` folders under `envs`.
    """
    # numba names a cache entry after the function's file and __qualname__, and imports the entry's module to load
    # it. These files are imported as both `envs` and `relmarl.envs`, so each name needs an entry of its own.
    function.__qualname__ = f"{function.__module__}.{function.__qualname__}"
    return cast(Function, numba.njit(cache=True, error_model="numpy", **options)(function))


@compiled
def uniform(streams: np.ndarray, episode: int) -> float:
    """The next number in [0, 1) from one episode's SplitMix64 stream. streams: [E] uint64, starting as the seeds."""
    streams[episode] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[episode]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
