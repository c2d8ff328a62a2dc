"""Arrays that we know only by a protocol: the CUDA array interface, DLPack or NumPy's own."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpu_magics.cuda.driver import pointers
from gpu_magics.cuda.presence import require_cuda
from gpu_magics.errors import BadType
from gpu_magics.libraries import dlpack
from gpu_magics.libraries.base import DeviceBuffer
from gpu_magics.libraries.layout import byte_range, contiguous_steps, value_dtype


def read(array: Any) -> DeviceBuffer | np.ndarray | None:
    """Return the array's device buffer, or its host values (perhaps a view), or None if it is no array."""
    if isinstance(array, type):
        return None
    interface = getattr(array, "__cuda_array_interface__", None)
    shares = hasattr(array, "__dlpack__")
    if interface is not None:
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and "descr" in interface and any(field[0] for field in interface["descr"]):
            dtype = np.lib.format.descr_to_dtype(interface["descr"])
        if dtype.kind != "V" or dtype.names:
            return _checked(_from_interface(array, interface, dtype))
        if not shares:
            raise BadType(
                f"the array interface gives only raw bytes ({dtype.str}), as it does for bfloat16 and "
                "float8; pass the library's own array"
            )
    if shares:
        buffer, on_device = dlpack.read(array)
        return _checked(buffer) if on_device else _host_view(buffer)
    if hasattr(array, "__array_interface__") or hasattr(array, "__array__"):
        return np.asarray(array)
    return None


def _from_interface(array: object, interface: Mapping[str, Any], dtype: np.dtype) -> DeviceBuffer:
    if interface.get("mask") is not None:
        raise BadType("the array has a mask, so some of its values mean nothing; fill them in first")
    if dtype.hasobject:
        raise BadType("device memory cannot hold Python objects")
    shape = tuple(map(int, interface["shape"]))
    strides = interface.get("strides") or [step * dtype.itemsize for step in contiguous_steps(shape)]
    return DeviceBuffer(int(interface["data"][0] or 0), shape, tuple(map(int, strides)), dtype, 0, array)


def _checked(buffer: DeviceBuffer) -> DeviceBuffer | np.ndarray:
    """Check that the buffer is valid device memory. Reading a stale one in a kernel would be fatal."""
    if 0 in buffer.shape:
        return np.empty(buffer.shape, value_dtype(buffer))
    require_cuda("Reading this kind of array")
    return buffer._replace(device=pointers.locate(*byte_range(buffer)).device)


def _host_view(buffer: DeviceBuffer) -> np.ndarray:
    if 0 in buffer.shape:
        return np.empty(buffer.shape, value_dtype(buffer))
    lowest, nbytes = byte_range(buffer)
    memory: Any = (ctypes.c_char * nbytes).from_address(lowest)
    memory.owner = buffer.owner
    stored = np.ndarray(buffer.shape, buffer.dtype, memory, buffer.address - lowest, buffer.strides)
    return stored if buffer.values is None else np.asarray(buffer.values[stored])
