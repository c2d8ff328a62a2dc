"""Page-locked host arrays."""

from math import prod
from typing import Any

import numpy as np

from gpu_magics.cpp.addresses import shape_of
from gpu_magics.cpp.c_types import dtype_of
from gpu_magics.errors import BadValue
from gpu_magics.host.host_memory import require_room
from gpu_magics.libraries.cupy_tools import allocate_pinned


def pinned_array(shape: Any, dtype: Any, *, flags: int = 0) -> np.ndarray:
    """Make an uninitialised NumPy array in page-locked memory, so that copies can overlap with other work.

    `flags` is cudaHostAlloc's, a sum of 1 (portable), 2 (mapped) and 4 (write-combined). The memory is freed
    with the last view of the array.
    """
    shape, dtype = shape_of(shape), dtype_of(dtype)
    if flags not in range(8):
        raise BadValue(f"flags is a sum of 1 (portable), 2 (mapped) and 4 (write-combined), not {flags!r}")
    nbytes = prod(shape) * dtype.itemsize
    require_room(nbytes, "this pinned array")
    return np.ndarray(shape, dtype, allocate_pinned(nbytes, flags))
