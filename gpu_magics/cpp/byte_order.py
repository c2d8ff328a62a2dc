"""Reverses the bytes of each value."""

from typing import Any

import numpy as np

from gpu_magics.arrays.frames.convert import to_numpy
from gpu_magics.arrays.reading.dense import DeviceDense, as_dense
from gpu_magics.arrays.reading.transfer import context_of
from gpu_magics.cpp.device_vec import DeviceVec, vector_owning
from gpu_magics.errors import BadType
from gpu_magics.libraries import library_of
from gpu_magics.libraries.cupy_tools import as_cupy, import_cupy


def swap_endian(x: Any) -> Any:
    """Return a copy with the bytes of each value reversed, or of each part of a complex or structured one.

    A device array is swapped on its device. The result is of the same library for CuPy, PyTorch and JAX, a
    `DeviceVec` for a `DeviceVec` or a structured array, and otherwise CuPy's. A host array gives NumPy's.
    """
    if isinstance(x, np.ndarray | np.generic):
        return x.byteswap()
    if isinstance(x, int | float | complex | list | tuple):
        raise BadType(f"a Python {type(x).__name__} has no fixed width; give it one, as in numpy.uint32(x)")
    dense = as_dense(x)
    if not isinstance(dense, DeviceDense):
        values = to_numpy(x)
        if getattr(getattr(x, "dtype", None), "itemsize", values.itemsize) != values.itemsize:
            raise BadType(f"NumPy has no {x.dtype}; view the array as integers of the same width first")
        return values.byteswap()

    cupy, buffer = import_cupy("swap_endian on a device"), dense.buffer
    dtype = buffer.dtype
    as_bytes = buffer._replace(
        shape=(*buffer.shape, dtype.itemsize), strides=(*buffer.strides, 1), dtype=np.dtype(np.uint8)
    )
    with context_of(buffer):
        order = cupy.asarray(swapped_order(dtype))
        swapped = cupy.ascontiguousarray(as_cupy(as_bytes).take(order, axis=-1)).reshape(-1)
        if isinstance(x, DeviceVec) or dtype.names:
            return vector_owning(swapped, dtype)
        swapped = swapped.view(dtype).reshape(buffer.shape)
        library = library_of(type(x))
        return library.from_cupy(swapped, x.dtype) if library else swapped


def swapped_order(dtype: np.dtype) -> np.ndarray:
    """Return the position that each byte of a swapped element comes from."""
    # A position may not fit in one byte, so NumPy swaps each of its four bytes separately.
    digits = np.arange(dtype.itemsize, dtype=np.uint32).view(np.uint8).reshape(-1, 4).T.copy()
    digits.view(dtype).byteswap(inplace=True)
    return digits.T.copy().view(np.uint32).ravel()
